/* Starts COUNT threads, which each wake once a second. It answers a line once all have started. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_barrier_t started;

__attribute__((noinline)) void descend(long depth, long number)
{
	if (depth) {
		descend(depth - 1, number);
	} else {
		usleep(number * 1000000 / COUNT);
		for (;;)
			usleep(1000000);
	}
	asm volatile("");
}

void *doze(void *number)
{
	pthread_barrier_wait(&started);
	descend(8 + (long)number % 8, (long)number);
	return NULL;
}

int main(void)
{
	pthread_attr_t small;
	pthread_t thread;
	char line[8];

	pthread_barrier_init(&started, NULL, COUNT + 1);
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 256 << 10);
	for (long n = 0; n < COUNT; n++)
		if (pthread_create(&thread, &small, doze, (void *)n))
			abort();
	pthread_barrier_wait(&started);
	while (fgets(line, sizeof(line), stdin)) {
		puts("started");
		fflush(stdout);
	}
	return 0;
}
