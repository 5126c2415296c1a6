/* Answers "touch COUNT" with the CPU time that so many minor faults took, in nanoseconds. */
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define PAGES 100

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

int main(void)
{
	long page = getpagesize(), count;
	char *area = mmap(NULL, PAGES * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	while (scanf(" touch %ld", &count) == 1) {
		long started = now();

		/* A read is given the page of zeros, which makes it the cheapest fault. */
		for (long n = 0; n < count; n++) {
			if (n % PAGES == 0)
				madvise(area, PAGES * page, MADV_DONTNEED);
			*(volatile char *)(area + n % PAGES * page);
		}
		printf("%ld\n", now() - started);
		fflush(stdout);
	}
	return 0;
}
