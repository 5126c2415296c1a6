/*
 * The benchmarks' target. For each line "KIND COUNT" it makes that many calls, and prints the
 * nanoseconds of CPU time that they took, which includes a probe's trap and its program.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define APART __attribute__((noipa))
#define NO_TAIL_CALL(value) ({ long kept = (value); asm volatile("" : "+r"(kept)); kept; })

static volatile long sink;

APART long leaf(long n) { return n + 1; }

/* Saves a register first, so it starts with a push, which the kernel emulates. */
APART long pushes(long n, long m) { return leaf(n) + n * m; }

/* Starts with endbr64 and a test, which the kernel steps, and then branches. */
__attribute__((noipa, cf_check)) long tests(long n) { return n ? NO_TAIL_CALL(leaf(n)) : 0; }

/* Each level is a function of its own, with a frame of its own size. */
#define LEVEL(name, next, words) \
	APART long name(long n) { volatile long pad[words]; pad[0] = n; return next + pad[0]; }
LEVEL(d16, pushes(n, 3), 2) LEVEL(d15, d16(n), 6) LEVEL(d14, d15(n), 1) LEVEL(d13, d14(n), 12)
LEVEL(d12, d13(n), 4) LEVEL(d11, d12(n), 30) LEVEL(d10, d11(n), 2) LEVEL(d9, d10(n), 8)
LEVEL(d8, d9(n), 1) LEVEL(d7, d8(n), 16) LEVEL(d6, d7(n), 3) LEVEL(d5, d6(n), 5)
LEVEL(d4, d5(n), 40) LEVEL(d3, d4(n), 2) LEVEL(d2, d3(n), 7)

/* Each n below 2^19 gives another stack. */
APART long branch(long n, int depth)
{
	if (!depth)
		return NO_TAIL_CALL(pushes(n, 3));
	if (n & 1)
		return NO_TAIL_CALL(branch(n >> 1, depth - 1)) + 1;
	sink = n;
	return NO_TAIL_CALL(branch(n >> 1, depth - 1)) * 3;
}

/* many_100 to many_299, to attach to. */
#define ONE(n) APART long many_##n(long x) { return leaf(x) * x + n; }
#define TEN(n) ONE(n##0) ONE(n##1) ONE(n##2) ONE(n##3) ONE(n##4) \
	ONE(n##5) ONE(n##6) ONE(n##7) ONE(n##8) ONE(n##9)
#define HUNDRED(n) TEN(n##0) TEN(n##1) TEN(n##2) TEN(n##3) TEN(n##4) \
	TEN(n##5) TEN(n##6) TEN(n##7) TEN(n##8) TEN(n##9)
HUNDRED(1) HUNDRED(2)

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

#define TIMED(name, call) \
	if (!strcmp(kind, name)) \
		for (long n = 0; n < count; n++) \
			sink = call;

int main(int argc, char **argv)
{
	char kind[16];
	long count;

	if (argc > 1) { /* the trivial program */
		sink = (long)malloc(1) + many_100(1) + many_299(1);
		return 0;
	}
	setlinebuf(stdout);
	while (scanf("%15s %ld", kind, &count) == 2) {
		long started = now();

		TIMED("pushes", pushes(n, 3))
		TIMED("tests", tests(n + 1))
		TIMED("deep", d2(n)) /* with main and the C library's three, 20 frames */
		TIMED("distinct", branch(n, 19))
		printf("%ld\n", now() - started);
	}
	return 0;
}
