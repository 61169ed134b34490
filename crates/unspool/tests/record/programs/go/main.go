// Spends its time in the workload that its argument names.
package main

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

var (
	sink      int
	workloads = map[string]func(){"chain": outer, "clock": readClock, "grow": growStacks, "collect": collect}
)

//go:noinline
func outer() { inner() }

//go:noinline
func inner() {
	for i := 0; i < 1000000; i++ {
		sink += i
	}
}

// The runtime calls the vDSO on the system stack.
//
//go:noinline
func readClock() {
	for i := 0; i < 20000; i++ {
		sink += time.Now().Nanosecond()
	}
}

// Each new goroutine outgrows its stack several times.
//
//go:noinline
func growStacks() {
	done := make(chan int)
	for i := 0; i < 20; i++ {
		go grower(done)
		sink += <-done
	}
}

//go:noinline
func grower(done chan int) { done <- descend(300) }

//go:noinline
func descend(levels int) int {
	var local [32]int
	if levels > 0 {
		local[levels%32] = descend(levels - 1)
	}
	return local[sink&31]
}

type node struct{ next *node }

var list *node

// The collector marks the list on the system stack.
//
//go:noinline
func collect() {
	for i := 0; i < 20000; i++ {
		list = &node{list}
	}
	runtime.GC()
}

func cpuSeconds() float64 {
	var used syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &used)
	return float64(used.Utime.Nano()+used.Stime.Nano()) / 1e9
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Getenv("BURN_SECONDS"), 64)
	// The runtime's start does not count: under an emulator it can take most of that time.
	for end := cpuSeconds() + seconds; cpuSeconds() < end; {
		workloads[os.Args[1]]()
	}
}
