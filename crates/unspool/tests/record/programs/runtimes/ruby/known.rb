# Reaches `spin` in many ways, and prints Ruby's own backtrace of each, from the root.
# It requires nothing, so that it runs in a guest that has no library.
SECONDS = ENV.fetch("BURN_SECONDS", "0.4").to_f / 10

def cpu = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID)

def spin
  frames = caller_locations(1).reverse.map { |at| "#{at.label}@#{File.basename(at.path || "")}:#{at.lineno}" }
  puts frames.join(";")
  finish = cpu + SECONDS
  total = 0
  while cpu < finish
    count = 0
    total += count while (count += 1) < 20_000
  end
  total
end

module Shop
  module Taxed
    def tax = spin
    def self.rate = spin
  end

  class Cart
    include Taxed
    @label = "Basket"

    def self.load = new.total

    def total
      [1].each do
        [2].map { spin }
      end
    end

    def matched(text)
      text =~ /(.)/
      [$1].sort_by { spin }
    end

    def <=>(_other) = spin
    def method_missing(_name) = spin
    define_method(:made) { spin }
    def a_name_that_is_too_long_to_lie_in_its_own_object_in_any_release_é = spin
  end
end

# Its lines are in every part of their table.
long = "def long(which)\n#{(0...300).map { |n| "  spin if which == #{n}\n" }.join}end"
eval(long, nil, "long.rb")

cart = Shop::Cart.new
Shop::Cart.load
cart.tax
Shop::Taxed.rate
cart.matched("x")
[cart, cart.dup].sort
cart.unknown
cart.made
cart.a_name_that_is_too_long_to_lie_in_its_own_object_in_any_release_é
[2, 20, 290].each { |which| long(which) }
Class.new { def nameless = spin }.new.nameless
-> { eval("spin", nil, "typed.rb", 7) }.call
Thread.new { cart.tax }.join
Fiber.new { Fiber.new { cart.tax }.resume }.resume
Enumerator.new { |out| out << spin }.next
$stdout.flush
Process.wait(fork { cart.tax }) if ARGV.empty?
