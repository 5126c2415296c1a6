/* For each number on its input, it runs a loop that many times, and prints the nanoseconds. */
#include <stdio.h>
#include <time.h>

volatile long sink;

__attribute__((noinline)) void post(long amount)
{
	long subtotal = amount + sink % 100;

	sink = subtotal; /* probed */
}

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(void)
{
	long turns;

	while (scanf("%ld", &turns) == 1) {
		long started = now();

		for (long turn = 1; turn <= turns; turn++)
			post(turn == turns ? -1000 : turn);
		printf("%ld\n", now() - started);
		fflush(stdout);
	}
	return 0;
}
