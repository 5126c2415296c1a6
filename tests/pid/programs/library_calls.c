/* Known numbers of calls to libc. Build it with -fno-builtin. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

char one[64] = "a string of words", other[64] = "a string of sorts", copy[64];
volatile size_t seven = 7;
volatile long sink;

__attribute__((noinline)) void begin(void) { sink++; }

int main(void)
{
	void *volatile nothing = NULL;
	pthread_spinlock_t lock;

	pthread_spin_init(&lock, 0);
	printf("start\n");
	begin();
	for (int n = 0; n < 1000; n++) {
		sink += memcmp(one, other, seven);
		sink += strlen(one);
		sink += strcmp(one, other);
		sink += (long)strchr(one, 'w');
		sink += (long)strstr(one, "of");
		memset(copy, 0, seven);
		memcpy(copy, one, seven);
		sink += (long)mempcpy(copy + 1, one, seven + 1);
		pthread_spin_lock(&lock);
		pthread_spin_unlock(&lock);
	}
	sink += time(NULL);
	printf("got fopen %ld\n", (long)fopen("/dev/null", "r"));
	printf("got strdup %ld\n", (long)strdup(one));
	printf("got realloc %ld\n", (long)realloc(nothing, 100));
	return 0;
}
