/*
 * With no argument: for each line "COUNT" it runs itself that many times, one after another, and
 * prints the nanoseconds that this took. With an argument, it calls work() and exits.
 */
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

__attribute__((noipa)) int work(void) { return 0; }

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(int argc, char **argv)
{
	int count;

	if (argc > 1)
		return work();
	setlinebuf(stdout);
	while (scanf("%d", &count) == 1) {
		long began = now();

		while (count--) {
			if (!fork())
				_exit(execl(argv[0], argv[0], "once", NULL));
			wait(NULL);
		}
		printf("%ld\n", now() - began);
	}
	return 0;
}
