/*
 * Calls `work` until its standard input closes, and looks for the breakpoint before each call.
 * It says when that comes back, and at the end how many calls it made and how many met one.
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile long sink;

__attribute__((noipa)) long work(long n)
{
	sink += n;
	return n;
}

/* It lasts long enough for most gaps to begin and end inside it. */
__attribute__((noipa)) long outer(long n, const char *clean, long *counts)
{
	static int was_probed = 1;

	for (int i = 0; i < 100; i++) {
		int is_probed = memcmp(clean, (const void *)work, 4) != 0;

		counts[1] += is_probed;
		if (is_probed && !was_probed) {
			puts("back");
			fflush(stdout);
		}
		was_probed = is_probed;
		work(++counts[0]);
	}
	return n;
}

int main(int argc, char **argv)
{
	struct pollfd input = {0, POLLIN};
	long counts[2] = {0}, n = 0;
	char clean[4];

	memcpy(clean, (const void *)work, sizeof(clean));
	puts("ready");
	fflush(stdout);
	if (read(0, &n, 1) != 1)
		return 1;
	for (n = 1; !poll(&input, 1, argc > 1 ? atoi(argv[1]) : 0); n++)
		outer(n, clean, counts);
	printf("%ld %ld\n", counts[0], counts[1]);
	return 0;
}
