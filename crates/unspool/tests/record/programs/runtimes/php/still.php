<?php
function hoard() { return array_map(fn () => str_repeat('x', 4 << 20), range(1, 16)); }
function rest() { array_map(fn () => fgets(STDIN), [1]); }

$kept = hoard();
echo "ready\n";
rest();
