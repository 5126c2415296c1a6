/* Spends CPU time in user space and in the kernel, sleeps, and says what its own clock read. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static long cpu_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

__attribute__((noipa)) void spin(long nanoseconds)
{
	for (long end = cpu_time() + nanoseconds; cpu_time() < end;)
		for (volatile int n = 0; n < 20000; n++)
			;
}

__attribute__((noipa)) void copy_zeros(long nanoseconds)
{
	static char buffer[1 << 20];
	int fd = open("/dev/zero", O_RDONLY);

	for (long end = cpu_time() + nanoseconds; cpu_time() < end;)
		(void)!read(fd, buffer, sizeof(buffer));
}

__attribute__((noipa)) int nap(void)
{
	return usleep(2000) + 1;
}

/* The tracer reads its clock in getppid, between two readings of this one. */
static void mark(void)
{
	long before = cpu_time();

	getppid();
	fprintf(stderr, "clock %ld %ld\n", before, cpu_time());
}

static int ends[2];

static void *listen_once(void *unused)
{
	char byte;

	return (void *)read(ends[0], &byte, 1);
}

int main(void)
{
	pthread_t listener;

	(void)!pipe(ends);
	pthread_create(&listener, NULL, listen_once, NULL);
	spin(200000000);
	copy_zeros(200000000);
	for (int n = 0; n < 20; n++) {
		nap();
		spin(300000);
		mark();
	}
	(void)!write(ends[1], "x", 1);
	pthread_join(listener, NULL);
	return 0;
}
