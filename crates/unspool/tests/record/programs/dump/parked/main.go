// Parks goroutines in known places, prints the runtime's own account of them, and waits for its input to end.
package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"
)

//go:noinline
func receive(channel chan int) {
	<-channel
}

func consumer(channel chan int) {
	receive(channel)
}

//go:noinline
func locker(lock *sync.Mutex) {
	lock.Lock()
}

func main() {
	var lock sync.Mutex
	lock.Lock()
	channel := make(chan int)
	for i := 0; i < 300; i++ {
		go consumer(channel)
	}
	go locker(&lock)
	go func() {}()
	text := ""
	for buffer := make([]byte, 1<<20); strings.Count(text, "[chan receive]") < 300 || strings.Contains(text, "[runnable]"); {
		time.Sleep(10 * time.Millisecond)
		text = string(buffer[:runtime.Stack(buffer, true)])
	}
	fmt.Println(text + "\nready")
	os.Stdin.Read(make([]byte, 1))
}
