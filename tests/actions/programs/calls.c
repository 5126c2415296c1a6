/*
 * calls THREADS COUNT [TEXT]: each thread calls hit(thread, n, text) for n from 0 to COUNT - 1,
 * and then done(thread). With a COUNT below zero, it first waits for a line on its input.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static long count;
static const char *text = "text";
volatile long sink;

__attribute__((noipa)) void hit(long thread, long n, const char *words)
{
	sink = thread + n + *words;
}

__attribute__((noipa)) void done(long thread)
{
	sink = thread;
}

__attribute__((noipa)) static void *work(void *thread)
{
	for (long n = 0; n < count; n++)
		hit((long)thread, n, text);
	done((long)thread);
	return NULL;
}

int main(int argc, char **argv)
{
	long threads = atol(argv[1]);
	pthread_t ids[threads];

	count = atol(argv[2]);
	if (argc > 3)
		text = argv[3];
	if (count < 0) {
		count = -count;
		getchar();
	}
	for (long n = 0; n < threads; n++)
		pthread_create(&ids[n], NULL, work, (void *)n);
	for (long n = 0; n < threads; n++)
		pthread_join(ids[n], NULL);
	return 0;
}
