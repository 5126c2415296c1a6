package main

/*
#include <pthread.h>

void called_back(long);

__attribute__((weak, noinline)) long twice(long x) { return 2 * x; }
__attribute__((weak, noinline)) long call_go(long token) { called_back(token); return token; }

static void *in_thread(void *unused)
{
	for (long token = 1; token <= 5; token++)
		call_go(token);
	return unused;
}

static void run_thread(void)
{
	pthread_t thread;

	pthread_create(&thread, 0, in_thread, 0);
	pthread_join(thread, 0);
}
*/
import "C"

func foreign(x int) int { return int(C.twice(C.long(x))) }
func foreignThread()    { C.run_thread() }

//export called_back
func called_back(token C.long) { visit(int(token)) }

//export serve_from_c
func serve_from_c() { serve() }
