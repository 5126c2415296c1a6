/* Spends some milliseconds at the ends of call paths that its second argument chooses. */
#include <stdlib.h>
#include <time.h>

static volatile long sink;

__attribute__((noipa)) static void leaf(void)
{
	for (int n = 0; n < 20000; n++)
		sink++;
}

static void right(long path, int depth);

#define FORK(name) \
	__attribute__((noipa)) static void name(long path, int depth) \
	{ \
		if (!depth) \
			leaf(); \
		else \
			(path & 1 ? left : right)(path >> 1, depth - 1); \
		sink++; \
	}

FORK(left)
FORK(right)

int main(int count, char **words)
{
	srandom(atol(words[2]));
	while (clock() < atol(words[1]) * (CLOCKS_PER_SEC / 1000))
		left(random(), 24);
	return 0;
}
