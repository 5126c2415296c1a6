/*
 * Two threads that spin on one CPU, and one that naps there. Each prints the kernel's account of its
 * switches. Then come signals and faults.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SCENE __attribute__((noinline)) static void

struct account {
	struct rusage usage;
	long waited;
};

static void take(struct account *account)
{
	FILE *file = fopen("/proc/thread-self/schedstat", "r");

	if (fscanf(file, "%*d %ld", &account->waited) != 1)
		account->waited = -1;
	fclose(file);
	getrusage(RUSAGE_THREAD, &account->usage);
}

SCENE spin(void)
{
	struct timespec used;

	do
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	while (used.tv_nsec < 60000000);
}

SCENE nap(void)
{
	for (int n = 0; n < 20; n++)
		usleep(2000);
}

/* The script counts between the calls of getppid, which lie between the readings. */
static void *work(void *name)
{
	struct account readings[4];

	prctl(PR_SET_NAME, name);
	take(&readings[0]);
	getppid();
	take(&readings[1]);
	*(char *)name == 's' ? spin() : nap();
	take(&readings[2]);
	getppid();
	take(&readings[3]);
	for (int n = 0; n < 4; n++)
		fprintf(stderr, "account %s %d %ld %ld %ld\n", (char *)name, n, readings[n].usage.ru_nvcsw,
			readings[n].usage.ru_nivcsw, readings[n].waited);
	return NULL;
}

static sigjmp_buf recovery;

static void recover(int signal)
{
	siglongjmp(recovery, 1);
}

static void signals(void)
{
	volatile char *sealed = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	sigset_t set;
	int taken;

	signal(SIGUSR1, SIG_IGN);
	raise(SIGUSR1);
	sigemptyset(&set);
	sigaddset(&set, SIGUSR2);
	sigprocmask(SIG_BLOCK, &set, NULL);
	raise(SIGUSR2);
	sigwait(&set, &taken);
	signal(SIGSEGV, recover);
	if (!sigsetjmp(recovery, 1))
		raise(SIGSEGV);
	if (!sigsetjmp(recovery, 1))
		*(volatile char *)4660 = 1;
	if (!sigsetjmp(recovery, 1))
		*sealed = 1;
}

int main(void)
{
	char *names[] = {"spinner1", "spinner2", "napper"};
	pthread_t threads[3];
	cpu_set_t one = {};

	CPU_SET(sched_getcpu(), &one);
	sched_setaffinity(0, sizeof(one), &one);
	for (int n = 0; n < 3; n++)
		pthread_create(&threads[n], NULL, work, names[n]);
	for (int n = 0; n < 3; n++)
		pthread_join(threads[n], NULL);
	signals();
	if (!fork())
		_exit(0);
	return wait(NULL) < 0;
}
