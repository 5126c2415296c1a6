/*
 * Calls work() from THREADS threads. Each line of input is a command:
 *   N      every thread calls it N times; then the total is printed
 *   spin   the threads call it until the next line; then the total is printed
 *   fork   a child is made, which prints its pid and waits for its parent to end
 * Every call also makes the system call getppid.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static long total, rounds;
static volatile int spinning;

__attribute__((noipa)) long work(long n) { return n + (getppid() > 0); }

static void *run(void *unused)
{
	long n = 0;

	while (n < rounds || spinning)
		n = work(n);
	__sync_fetch_and_add(&total, n);
	return unused;
}

int main(int argc, char **argv)
{
	int count = argc > 1 ? atoi(argv[1]) : 1;
	pthread_t threads[count];
	char line[32];

	setlinebuf(stdout);
	printf("ready %p\n", work);
	while (fgets(line, sizeof(line), stdin)) {
		if (!strcmp(line, "fork\n")) {
			if (fork())
				continue;
			prctl(PR_SET_PDEATHSIG, 9);
			printf("%d\n", getpid());
			pause();
		}
		rounds = atol(line);
		spinning = !strcmp(line, "spin\n");
		for (int n = 0; n < count; n++)
			pthread_create(&threads[n], NULL, run, NULL);
		if (spinning && !fgets(line, sizeof(line), stdin))
			return 0;
		spinning = 0;
		for (int n = 0; n < count; n++)
			pthread_join(threads[n], NULL);
		printf("%ld\n", total);
	}
	return 0;
}
