/* Answers "getppid COUNT" with the CPU time that so many calls took, in nanoseconds. */
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

int main(void)
{
	long count;

	while (scanf(" getppid %ld", &count) == 1) {
		long started = now();

		while (count--)
			syscall(SYS_getppid);
		printf("%ld\n", now() - started);
		fflush(stdout);
	}
	return 0;
}
