/* Names the addresses of a library that come on standard input; prints the time and the count. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <time.h>

static unsigned long addresses[1 << 20];

int main(int argc, char **argv)
{
	struct link_map *library = dlopen(argv[1], RTLD_LAZY);
	struct timespec started, ended;
	long count = 0, named = 0;
	Dl_info found;

	while (scanf("%lu", &addresses[count]) == 1)
		count++;
	clock_gettime(CLOCK_MONOTONIC, &started);
	for (long n = 0; n < count; n++)
		named += dladdr((void *)(library->l_addr + addresses[n]), &found) && found.dli_sname;
	clock_gettime(CLOCK_MONOTONIC, &ended);
	printf("%f %ld\n", ended.tv_sec - started.tv_sec + (ended.tv_nsec - started.tv_nsec) / 1e9, named);
	return 0;
}
