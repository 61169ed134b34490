// Writes Go's own CPU, heap and mutex profiles of itself.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"sync"
	"time"
)

var kept [48][]byte
var sink int

//go:noinline
func allocate() {
	for i := range kept {
		kept[i] = make([]byte, 1<<20)
	}
}

//go:noinline
func spin() {
	// All the work is on one line, so that it is surely the hottest.
	for i := 0; i < 300_000_000; i, sink = i+1, sink+i*sink {
	}
}

func contend() {
	var lock sync.Mutex
	lock.Lock()
	go func() { time.Sleep(100 * time.Millisecond); lock.Unlock() }()
	lock.Lock()
}

func create(name string) *os.File {
	file, err := os.Create(name + ".pprof")
	if err != nil {
		panic(err)
	}
	return file
}

func main() {
	runtime.MemProfileRate = 1
	runtime.SetMutexProfileFraction(1)
	pprof.StartCPUProfile(create("cpu"))
	spin()
	pprof.StopCPUProfile()
	allocate()
	contend()
	runtime.GC()
	for _, name := range []string{"heap", "allocs", "mutex"} {
		pprof.Lookup(name).WriteTo(create(name), 0)
	}
}
