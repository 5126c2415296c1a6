/* Prints the seconds that dlopen takes for a library, and then calls one of its functions. */
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
	double started = now();
	void *library = dlopen(argv[1], RTLD_LAZY);

	if (!library)
		return 1;
	printf("took %f\n", now() - started);
	((void (*)(void))dlsym(library, argv[2]))();
	return 0;
}
