/* Functions for return probes and a USDT probe with a long nop. Each line of input is a round. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/sdt.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))

long total;

APART long leaf(long n) { return n + 1; }
APART long closed(long n) { return leaf(n) + n * 3; }
APART long outer(long n) { return closed(n) + n; }
APART long asks_kernel(long n) { return (getppid() > 0) + n * 5; }

asm(".macro two_nops; .byte 0x90, 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0; .endm");
#undef _SDT_NOP
#define _SDT_NOP two_nops

/* It keeps a value in the red zone across the probe. */
APART long marked(long n)
{
	volatile long kept = n;

	DTRACE_PROBE3(demo, wide, n, total, kept);
	return kept;
}

int main(void)
{
	int status;

	setlinebuf(stdout);
	puts("ready");
	while (getchar() != EOF) {
		for (long n = 0; n < 100; n++)
			total += outer(n) + closed(-n) + asks_kernel(n) + marked(n);
		if (!fork())
			_exit(marked(7));
		wait(&status);
		printf("%ld %d\n", total, WEXITSTATUS(status));
	}
	return 0;
}
