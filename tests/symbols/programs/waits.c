/* Says that it is ready, waits for a line, and calls leaf() through a tail call. */
#include <stdio.h>

volatile int sink;

__attribute__((noipa)) static int leaf(int x) { return sink += x; }
__attribute__((noipa)) static int tailer(int x) { return leaf(x + sink); }

int main(void)
{
	puts("ready");
	fflush(stdout);
	sink = tailer(getchar());
	return 0;
}
