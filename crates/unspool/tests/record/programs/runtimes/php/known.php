<?php
// Reaches `spin` in many ways, and prints PHP's own backtrace of each, from the root.
namespace {
    function cpu(): float
    {
        $used = getrusage();
        return $used['ru_utime.tv_sec'] + $used['ru_stime.tv_sec'] + ($used['ru_utime.tv_usec'] + $used['ru_stime.tv_usec']) / 1e6;
    }

    function spin(): int
    {
        // Each entry has a function, and the place of the call in the function of the next entry.
        $calls = debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS);
        $frames = [];
        foreach ($calls as $index => $call) {
            $caller = $calls[$index + 1] ?? ['function' => 'include'];
            $class = isset($caller['class']) ? explode("\0", $caller['class'])[0] . '::' : '';
            $name = in_array($caller['function'], ['include', 'eval']) ? '{main}' : $class . $caller['function'];
            $frames[] = $name . '@' . (isset($call['file']) ? basename($call['file']) . ':' . $call['line'] : '');
        }
        echo implode(';', array_reverse($frames)), "\n";
        $total = 0;
        for ($end = cpu() + (getenv('BURN_SECONDS') ?: 0.4) / 10; cpu() < $end;) {
            for ($count = 0; $count < 50000; $count++) {
                $total = ($total + $count) % 65521;
            }
        }
        return $total;
    }
}

namespace Shop {
    class Cart
    {
        public static function load(): int
        {
            return (new self())->total() + 1;
        }

        public function total(): int
        {
            return array_sum(array_map(function ($item) {
                return $item + spin();
            }, [1]));
        }

        public function __call($name, $arguments)
        {
            return spin() + 1;
        }

        public function __get($name)
        {
            return spin() + 1;
        }

        public function __destruct()
        {
            isset($GLOBALS['ending']) && spin();
        }
    }

    function inner()
    {
        yield spin();
        yield spin();
    }

    function middle()
    {
        yield from inner();
    }

    function outer()
    {
        yield from middle();
    }

    Cart::load();
    $cart = new Cart();
    $cart->unknown();
    $cart->missing;
    $pair = [2, 1];
    usort($pair, fn ($a, $b) => spin());
    preg_replace_callback('/a+/', fn ($match) => spin(), 'baab');
    foreach (inner() as $value) {
    }
    foreach (outer() as $value) {
    }
    (new class () {
        public function nameless()
        {
            return spin() + 1;
        }
    })->nameless();
    include __DIR__ . '/included.php';
    eval('spin();');
    if (class_exists('Fiber')) {
        $fiber = new \Fiber(function () {
            \Fiber::suspend(spin());
            (new \Fiber(fn () => spin() + 1))->start();
        });
        $fiber->start();
        $fiber->resume();
    }
    $ending = true;
    unset($cart);
}
