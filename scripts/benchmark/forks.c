/*
 * Forks again and again. For each line of input, it prints the nanoseconds that the slowest
 * fork took since the line before. It runs at real-time priority, so that its figure is the wait
 * for the kernel's locks and not for a CPU.
 */
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(void)
{
	struct sched_param lowest = { .sched_priority = 1 };
	struct pollfd input = { .fd = 0, .events = POLLIN };
	long slowest = 0;
	char line[64];

	if (sched_setscheduler(0, SCHED_FIFO, &lowest)) {
		perror("forks: cannot run at real-time priority");
		return 1;
	}
	for (;;) {
		long started = now(), taken;
		pid_t child = fork();

		if (child == 0)
			_exit(0);
		taken = now() - started;
		if (child < 0 || waitpid(child, NULL, 0) < 0) {
			perror("forks");
			return 1;
		}
		if (taken > slowest)
			slowest = taken;
		/* Where forking is slow, the pause is longer, so that this never takes a whole CPU. */
		if (poll(&input, 1, taken > 250000 ? 10 : 1) == 0)
			continue;
		if (read(0, line, sizeof line) <= 0)
			return 0;
		dprintf(1, "%ld\n", slowest);
		slowest = 0;
	}
}
