/* paths COUNT: reaches leaf() by that many different stacks, once each. */
#include <stdlib.h>

volatile long sink;

__attribute__((noipa)) void leaf(void)
{
	sink++;
}

void step(long path, int depth);

__attribute__((noipa)) void left(long path, int depth)
{
	step(path, depth);
	sink++;
}

__attribute__((noipa)) void right(long path, int depth)
{
	step(path, depth);
	sink--;
}

__attribute__((always_inline)) inline void step(long path, int depth)
{
	if (!depth)
		leaf();
	else if (path & 1)
		left(path >> 1, depth - 1);
	else
		right(path >> 1, depth - 1);
}

int main(int argc, char **argv)
{
	for (long path = 0, count = atol(argv[1]); path < count; path++)
		step(path, 17);
	return 0;
}
