/* Calls of each shape that differs between architectures. It prints what each caller got. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sdt.h>

#define APART __attribute__((noipa))
#define GOT(function, ...) printf("got " #function " %ld\n", (long)function(__VA_ARGS__))

static volatile long sink;

APART long ten(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j)
{
	return a + b + c + d + e + f + g + h + i + j;
}

APART long leaf(long n) { return 3 * n + sink; }
APART long jumper(long n) { return leaf(n + 1); }
APART long nonleaf(long n) { return leaf(n) + leaf(n + 1); }

APART long exits(long n)
{
	switch (n) {
	case 0: return 10;
	case 1: return nonleaf(n) + 1;
	case 2: return leaf(n);
	case 3: sink = 0; return -4;
	case 4: return atol("44");
	case 5: return jumper(n) * 2;
	default: return -1;
	}
}

APART void in_handler(void) { sink = 0; }

APART void handler(int number)
{
	in_handler();
	fflush(stdout);
	_Exit(number != SIGSEGV);
}

APART long faults(volatile long *nowhere) { return *nowhere + 1; }
APART long before_fault(void) { return faults(NULL) + 1; }

int main(void)
{
	GOT(ten, 1, -2, 3, 4, 5, 6, 7, 8, 9, 1L << 40);
	GOT(jumper, 100);
	for (long n = 0; n < 7; n++) {
		DTRACE_PROBE2(tour, turn, n, "lap");
		GOT(exits, n);
	}
	signal(SIGSEGV, handler);
	return before_fault() + 1;
}
