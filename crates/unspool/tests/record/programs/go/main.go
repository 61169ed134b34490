// Spends its time in the workload that its argument names.
package main

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"
	"unsafe"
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

// The two clocks of a process's CPU time. burn.h says why the guests use the one that counts ticks.
const (
	exactClock = 2
	tickClock  = -8
)

func cpuSeconds() float64 {
	clock := exactClock
	if os.Getenv("BURN_IN_TICKS") != "" {
		clock = tickClock
	}
	var used syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, uintptr(clock), uintptr(unsafe.Pointer(&used)), 0)
	return float64(used.Nano()) / 1e9
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Getenv("BURN_SECONDS"), 64)
	// The runtime's start does not count: under an emulator it can take most of that time.
	for end := cpuSeconds() + seconds; cpuSeconds() < end; {
		workloads[os.Args[1]]()
	}
}
