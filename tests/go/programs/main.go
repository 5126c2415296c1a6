// A program that knows its own calls and goroutines. Its first argument chooses what it does.
package main

import (
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"
)

var leaves, middles int

//go:noinline
func leaf(x int) int { leaves++; return x*3 + 1 }

//go:noinline
func middle(x int) int {
	var wide [20]int
	middles++
	wide[x%20] = leaf(x) + leaf(x+1)
	return wide[x%20] + foreign(x)
}

func count() {
	sum := 0
	for i := 0; i < 7; i++ {
		sum += middle(i)
	}
	say("sum", sum)
	say("own main.leaf", leaves)
	say("own main.middle", middles)
}

func say(word string, number int) { os.Stdout.WriteString(word + " " + strconv.Itoa(number) + "\n") }

// The runtime's own answer: a trace starts with "goroutine 7 [running]".
func goid() (id int) {
	var trace [32]byte
	for _, digit := range trace[len("goroutine "):runtime.Stack(trace[:], false)] {
		if digit == ' ' {
			break
		}
		id = id*10 + int(digit-'0')
	}
	return id
}

//go:noinline
func grow(depth int) int {
	var frame [128]int
	if frame[depth%128] = depth; depth > 0 {
		return grow(depth-1) + frame[depth/2%128]
	}
	return 0
}

// It moves its stack, lets other goroutines have its thread, and then shows its token to the kernel.
//
//go:noinline
func handler(token, id int) int {
	grow(token % 100)
	time.Sleep(20 * time.Millisecond)
	syscall.Seek(-1, int64(token), id)
	foreign(token)
	return token
}

func together(goroutines int, work func(n int)) {
	var all sync.WaitGroup
	all.Add(goroutines)
	for n := 0; n < goroutines; n++ {
		go func(n int) { work(n); all.Done() }(n)
	}
	all.Wait()
}

func serve() {
	together(20, func(n int) {
		time.Sleep(time.Duration(n) * time.Millisecond)
		for call := 1; call <= 10; call++ {
			handler(1000*(n+1)+call*call, goid())
		}
	})
}

//go:noinline
func step(fails bool) {
	if fails {
		panic("planned")
	}
}

// The step is quick, and never returns. Its caller is slow.
//
//go:noinline
func stepSlowly() {
	defer func() { recover() }()
	time.Sleep(20 * time.Millisecond)
	step(true)
}

//go:noinline
func visit(n int) int { return n }

// Waves of goroutines, so that each g serves many. It waits for a line before and after.
func churn(waves int) {
	var line [1]byte
	say("ready", 0)
	os.Stdin.Read(line[:])
	for wave := 0; wave < waves; wave++ {
		together(50, func(n int) { visit(n + 1); runtime.Gosched(); visit(0) })
	}
	visit(-1)
	say("done", 0)
	os.Stdin.Read(line[:])
	visit(0)
}

//go:noinline
func replace(token int) { syscall.Exec(os.Args[2], os.Args[2:], nil) }

func main() {
	switch os.Args[1] {
	case "count":
		count()
	case "serve":
		serve()
	case "panic":
		together(10, func(int) { stepSlowly() })
	case "churn":
		waves, _ := strconv.Atoi(os.Args[2])
		churn(waves)
	case "exec":
		replace(42)
	case "thread":
		foreignThread()
	}
}
