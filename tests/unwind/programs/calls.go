package main

import "sync"

//go:noinline
func mark() {}

//go:noinline
func descend(n int) {
	var space [200]int
	if n > 0 {
		descend(n - 1 + space[n])
	} else {
		mark()
	}
}

func worker(done *sync.WaitGroup) {
	descend(40)
	done.Done()
}

func main() {
	var done sync.WaitGroup
	descend(2)
	done.Add(1)
	go worker(&done)
	done.Wait()
}
