// Makes every switch between a goroutine's stack and the system's. With an argument, it keeps on.
package main

/*
#include <pthread.h>
#include <stdint.h>

extern void back(int);
static volatile int sink;

static __attribute__((noinline)) void in_c(int n) { back(n); sink++; }
static __attribute__((noinline)) void *in_thread(void *n) { in_c((intptr_t)n); return (void *)&sink; }
static __attribute__((noinline)) void start_c_thread(void)
{
	pthread_t thread;

	pthread_create(&thread, 0, in_thread, (void *)1);
	pthread_join(thread, 0);
}
*/
import "C"

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

//go:noinline
func mark() {}

//go:noinline
func deep(n int) int {
	var pad [500]int
	pad[n] = n
	if n == 0 {
		return 0
	}
	return deep(n-1) + pad[n/2]
}

//export back
func back(n C.int) {
	if n == 0 {
		deep(10) // moves the goroutine's stack while C's frames refer to it
		mark()
	} else {
		C.in_c(n - 1)
	}
}

//go:noinline
func yields() { runtime.Gosched() }

//go:noinline
func measures() { runtime.ReadMemStats(new(runtime.MemStats)) }

//go:noinline
func signals(caught chan os.Signal) {
	syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGUSR1)
	<-caught
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

//go:noinline
func grows(done chan int) { done <- deep(20) }

func main() {
	runtime.LockOSThread()
	caught, done := make(chan os.Signal, 1), make(chan int)
	signal.Notify(caught, syscall.SIGUSR1)
	C.in_c(2)
	C.start_c_thread()
	go grows(done)
	<-done
	yields()
	measures()
	signals(caught)
	runtime.UnlockOSThread()
	for len(os.Args) > 1 && cpuTime() < 1500*time.Millisecond {
		go grows(done)
		<-done
		for n := 0; n < 20; n++ {
			C.in_c(1)
			yields()
			time.Now()
		}
	}
}
