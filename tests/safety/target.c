/*
 * Computes without pause on two threads, loading a library and forking now and then, and checks
 * every result. Each line of input is answered with "rounds failures semaphore" once both threads
 * have made progress.
 */
#define _SDT_HAS_SEMAPHORES 1
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sdt.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((section(".probes"))) volatile unsigned short shop_round_semaphore;
static volatile long rounds[2], failures;

__attribute__((noipa)) long triangle(long n) { return n ? n + triangle(n - 1) : 0; }

static void *compute(void *unused)
{
	for (;; rounds[0]++) {
		long n = rounds[0] % 20, *kept = malloc(sizeof(long));

		if (shop_round_semaphore)
			DTRACE_PROBE1(shop, round, n);
		*kept = triangle(n);
		failures += *(volatile long *)kept != n * (n + 1) / 2;
		free(kept);
		usleep(200);
	}
}

static void *change(void *unused)
{
	for (;; rounds[1]++) {
		void *library = dlopen("libm.so.6", RTLD_NOW);
		double (*root)(double) = dlsym(library, "cbrt");
		int status = 0;

		failures += root(8) != 2;
		dlclose(library);
		if (!fork())
			_exit(triangle(5));
		failures += wait(&status) < 0 || status != 15 << 8;
		usleep(10000);
	}
}

int main(void)
{
	pthread_t thread;
	char line[8];

	setlinebuf(stdout);
	pthread_create(&thread, NULL, compute, NULL);
	pthread_create(&thread, NULL, change, NULL);
	while (fgets(line, sizeof(line), stdin)) {
		long computed = rounds[0], changed = rounds[1];

		while (rounds[0] < computed + 2 || rounds[1] < changed + 2)
			usleep(500);
		printf("%ld %ld %d\n", rounds[0], failures, shop_round_semaphore);
	}
	return 0;
}
