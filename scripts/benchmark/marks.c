/* Answers lines like calls.c. One USDT probe is a plain nop, and the other has a long one too. */
#include <stdio.h>
#include <string.h>
#include <sys/sdt.h>
#include <time.h>

__attribute__((noipa)) void narrow(long n) { DTRACE_PROBE1(bench, narrow, n); }

#ifdef __x86_64__
asm(".macro two_nops; .byte 0x90, 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0; .endm");
#undef _SDT_NOP
#define _SDT_NOP two_nops
#endif

__attribute__((noipa)) void wide(long n) { DTRACE_PROBE1(bench, wide, n); }

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(void)
{
	char kind[16];
	long count;

	setlinebuf(stdout);
	while (scanf("%15s %ld", kind, &count) == 2) {
		void (*fire)(long) = strcmp(kind, "wide") ? narrow : wide;
		long started = now();

		for (long n = 0; n < count; n++)
			fire(n);
		printf("%ld\n", now() - started);
	}
	return 0;
}
