/* `exchanges KIND COUNT` does something COUNT times, and prints its nanoseconds of CPU time. */
#include <net/if.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static long cpu_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* It is run in a network namespace of its own. */
static void datagrams(long count)
{
	struct sockaddr_in address = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}};
	struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
	int own = socket(AF_INET, SOCK_DGRAM, 0);
	char data[100] = "";

	if (ioctl(own, SIOCSIFFLAGS, &loopback) || bind(own, (void *)&address, sizeof(address)))
		exit(1);
	while (count--) {
		sendto(own, data, sizeof(data), 0, (void *)&address, sizeof(address));
		recv(own, data, sizeof(data), 0);
	}
}

static void locks(long count)
{
	while (count--) {
		pthread_mutex_lock(&lock);
		pthread_mutex_unlock(&lock);
	}
}

int main(int argc, char **argv)
{
	long start = cpu_time();

	(strcmp(argv[1], "locks") ? datagrams : locks)(atol(argv[2]));
	printf("took %ld ns\n", cpu_time() - start);
	return 0;
}
