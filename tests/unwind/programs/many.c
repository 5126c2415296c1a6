/* many STACKS THREADS CALLS: each thread calls mark() so many times by each of so many routes. */
#include <pthread.h>
#include <stdlib.h>

#define KEEP __attribute__((noipa))
#define STAY() __asm__ volatile("" : : : "memory")
#define LEVELS 17

static long stacks, calls;

KEEP void mark(void) { STAY(); }
KEEP void left(long route, int level);
KEEP void right(long route, int level);

static inline __attribute__((always_inline)) void descend(long route, int level)
{
	if (level == LEVELS)
		for (long n = 0; n < calls; n++)
			mark();
	else
		(route >> level & 1 ? left : right)(route, level + 1);
	STAY();
}

KEEP void left(long route, int level) { descend(route, level); }
KEEP void right(long route, int level) { descend(route, level); }

KEEP void *work(void *unused)
{
	for (long route = 0; route < stacks; route++)
		descend(route, 0);
	return unused;
}

int main(int count, char **words)
{
	pthread_t threads[64];
	int thread_count = atoi(words[2]);

	stacks = atol(words[1]);
	calls = atol(words[3]);
	for (int n = 0; n < thread_count; n++)
		pthread_create(&threads[n], NULL, work, NULL);
	for (int n = 0; n < thread_count; n++)
		pthread_join(threads[n], NULL);
	return 0;
}
