<?php
// Compiles, runs and frees files. Those with an even number call `even`, and the others `odd`.
function even() { for ($count = 0; $count < 20000; $count++); }
function odd() { for ($count = 0; $count < 20000; $count++); }

for ($number = 1000; $number < 1100; $number++) {
    file_put_contents("made$number", '<?php ' . ($number % 2 ? 'odd' : 'even') . '();');
}
for ($number = 0; getrusage()['ru_utime.tv_sec'] < 1; $number++) {
    include 'made' . (1000 + $number % 100);
}
