// Works under known pprof labels, in goroutines that share their threads.
package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/pprof"
	"sync"
)

var sink int

//go:noinline
func spin() {
	for round := 0; round < 20; round++ {
		for i := 0; i < 2_000_000; i++ {
			sink += i
		}
		runtime.Gosched()
	}
}

//go:noinline
func one(context.Context) { spin() }

//go:noinline
func two(context.Context) { spin() }

//go:noinline
func many(context.Context) { spin() }

//go:noinline
func none() { spin() }

func main() {
	none()
	var group sync.WaitGroup
	start := func(work func(context.Context), labels ...string) {
		group.Add(1)
		go func() {
			pprof.Do(context.Background(), pprof.Labels(labels...), work)
			group.Done()
		}()
	}
	start(one, "route", "/cart")
	start(two, "state", "waiting", "exported_state", "own", "user", fmt.Sprint("user", 7))
	// A map of these has just grown, and has entries in its old buckets.
	var numbered []string
	for i := 0; i < 14; i++ {
		numbered = append(numbered, fmt.Sprint("k", i), fmt.Sprint(i))
	}
	start(many, numbered...)
	group.Wait()
}
