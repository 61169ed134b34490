<?php
// Spins below a chain of 30 distinct PHP frames, until it is stopped.
$methods = 'function link1() { while (true); }';
for ($n = 2; $n <= 29; $n++) {
    $methods .= "function link$n() { \$this->link" . ($n - 1) . '(); }';
}
eval("class Chain { $methods }");
(new Chain())->link29();
