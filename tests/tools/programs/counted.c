/* classify() runs 1,000 times, and takes its rare branch in 100 of them. */
#include <string.h>
#include <time.h>
#include <unistd.h>

static volatile long rare_calls, sum;
static long shared;

__attribute__((noinline)) void rare(void)
{
	rare_calls++;
}

__attribute__((noinline)) void classify(int number)
{
	if (number % 10 == 0)
		rare();
	__atomic_fetch_add(&shared, 1, __ATOMIC_SEQ_CST);
	getppid();
	sum += number;
}

__attribute__((noinline)) void spin(void)
{
	for (int i = 0; i < 1000000; i++)
		sum += i;
}

int main(int argc, char **argv)
{
	struct timespec now;

	for (int i = 0; i < 1000; i++)
		classify(i);
	while (argc > 1 && clock() < CLOCKS_PER_SEC / 2) {
		if (!strcmp(argv[1], "spin"))
			spin();
		else
			for (int i = 0; i < 100000; i++)
				clock_gettime(CLOCK_MONOTONIC, &now);
	}
}
