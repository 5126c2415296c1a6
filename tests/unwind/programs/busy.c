/* Spends half a second of CPU in the vDSO, in system calls and asleep, under known callers. */
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
#define STAY() __asm__ volatile("" : : : "memory")

KEEP void reads_the_clock(void)
{
	struct timespec now;
	for (int n = 0; n < 2000; n++)
		clock_gettime(CLOCK_MONOTONIC, &now);
}

KEEP void calls_the_kernel(void)
{
	for (int n = 0; n < 300; n++)
		getppid();
}

KEEP void sleeps(void) { usleep(2000); STAY(); }

KEEP void work(void)
{
	while (clock() < CLOCKS_PER_SEC / 2) {
		reads_the_clock();
		calls_the_kernel();
	}
	sleeps();
	STAY();
}

int main(void)
{
	work();
	return 0;
}
