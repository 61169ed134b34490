# Defines, runs and frees classes. Those with an even number call `even`, and the others `odd`.
def even = (count = 0; count += 1 while count < 20_000)
def odd = (count = 0; count += 1 while count < 20_000)

finish = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) + 1
number = 100_000
while Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) < finish
  number += 1
  callee = number.even? ? :even : :odd
  eval("class N#{number}; def run#{number} = #{callee}; end; N#{number}.new.run#{number}", nil, "made")
  Object.send(:remove_const, "N#{number}")
  GC.start(full_mark: false) if number % 3 == 0
end
