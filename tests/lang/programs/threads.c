/* threads ROUNDS THREADS CALLS: in each round, that many new threads each call work(0..CALLS-1). */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static long calls;

__attribute__((noinline)) void work(long n)
{
	__asm__ volatile("" : : "r"(n) : "memory");
}

__attribute__((noinline)) void round_over(void)
{
	__asm__ volatile("" : : : "memory");
}

static void *run(void *unused)
{
	for (long n = 0; n < calls; n++)
		work(n);
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t threads[64];
	int count = atoi(argv[2]);
	char byte;

	calls = atol(argv[3]);
	for (int round = atoi(argv[1]); round > 0; round--) {
		/* With a fourth argument, each round waits for a byte of input. */
		if (argc > 4 && read(0, &byte, 1) != 1)
			break;
		for (int n = 0; n < count; n++)
			pthread_create(&threads[n], NULL, run, NULL);
		for (int n = 0; n < count; n++)
			pthread_join(threads[n], NULL);
		round_over();
	}
	return 0;
}
