// Goroutines in known places. It prints "ready", and at each line of input the runtime's own trace
// of them all, as one line of JSON.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"
)

var never, nor = make(chan int), make(chan int)
var held sync.Mutex
var turns int

//go:noinline
func receive(depth int) {
	if depth > 0 {
		receive(depth - 1)
	}
	<-never
}

//go:noinline
func choose() {
	select {
	case <-never:
	case <-nor:
	}
}

//go:noinline
func lock() { held.Lock() }

//go:noinline
func doze() { time.Sleep(time.Hour) }

//go:noinline
func block() {
	var ends [2]int
	syscall.Pipe(ends[:])
	syscall.Read(ends[0], make([]byte, 1))
}

//go:noinline
func spin() {
	for {
		turns++
	}
}

//go:noinline
func relay(from, to chan int) {
	for {
		to <- <-from
	}
}

func main() {
	count, _ := strconv.Atoi(os.Args[1])
	held.Lock()
	for n := 0; n < count; n++ {
		go receive(n % 3)
	}
	go choose()
	go lock()
	go doze()
	go block()
	if len(os.Args) > 2 {
		there, back := make(chan int), make(chan int)
		go spin()
		go relay(there, back)
		go relay(back, there)
		there <- 1
	}
	done := make(chan int)
	go close(done)
	<-done
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		trace := make([]byte, 16<<20)
		json.NewEncoder(os.Stdout).Encode(string(trace[:runtime.Stack(trace, true)]))
	}
}
