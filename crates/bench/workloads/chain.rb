# Spins below a chain of 30 distinct Ruby frames, until it is stopped.
class Chain
  def link1
    nil while true
  end

  (2..29).each { |n| class_eval("def link#{n} = link#{n - 1}") }
end

Chain.new.link29
