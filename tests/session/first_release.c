/* Calls work() as often as its argument says; with none, once for each byte that it is sent. */
#include <stdlib.h>
#include <unistd.h>
__attribute__((noipa)) void work(long n) {}
__attribute__((noipa)) void jumps(long n) { work(n); }
__attribute__((always_inline)) inline void inlined(long n) { jumps(n); }
extern void inlined(long n);

int main(int argc, char **argv)
{
	char byte = '.';
	for (long n = 0; argc > 1 ? n < atol(argv[1]) : write(1, &byte, 1) && read(0, &byte, 1); n++)
		inlined(n);
}
