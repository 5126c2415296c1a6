/*
 * Each thread gives the variables values of its own, and passes those to check().
 * -DLIBRARY builds the part that has `theirs`; without it, argv[1] can name that part for dlopen.
 */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <unistd.h>

struct pair {
	short low;
	long high;
};

#ifdef LIBRARY
__thread struct pair theirs = {1, 2};
static __thread int hidden;

__attribute__((noinline)) void stored(long value) { asm volatile("" : : "r"(value) : "memory"); }

int store(long value)
{
	theirs.high = value + 1;
	hidden = value + 2;
	stored(value);
	return hidden;
}
#else
__thread char first = 7;
static __thread struct pair ours __attribute__((aligned(64)));
int store(long value) __attribute__((weak));
static int (*call)(long);

__attribute__((noinline)) void check(long value, int error, void *address)
{
	asm volatile("" : : "r"(value), "r"(error), "r"(address) : "memory");
}

static void *work(void *number)
{
	long value = 100 * (long)number;

	ours.high = value;
	if (call)
		call(value);
	if ((long)number % 2)
		close(-1);
	else
		chdir("/no such place");
	check(value, errno, &ours);
	return NULL;
}

int main(int count, char **words)
{
	pthread_t threads[4];

	call = store;
#ifndef STATIC
	if (count > 1)
		call = dlsym(dlopen(words[1], RTLD_NOW), "store");
#endif
	for (long n = 0; n < 4; n++)
		pthread_create(&threads[n], NULL, work, (void *)n + 1);
	for (int n = 0; n < 4; n++)
		pthread_join(threads[n], NULL);
	work((void *)5);
}
#endif
