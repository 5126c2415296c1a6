/* Functions that leave in every way that a compiler has. Each call prints what its caller got. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#ifdef __clang__
#define KEPT __attribute__((noinline))
#else
#define KEPT __attribute__((noipa))
#endif
#define SHOW(function, ...) printf("got " #function " %ld\n", (long)function(__VA_ARGS__))

volatile long sink;
jmp_buf escape;

KEPT long leaf(long n) { return n * 3 + sink; }
KEPT long middle(long n) { return leaf(n + 1); }
KEPT long chain(long n) { return middle(n * 2); }
KEPT long sometimes(long n) { return n > 2 ? leaf(n) : -n; }
KEPT long measure(const char *text) { return strlen(text); }
KEPT long parse(const char *text) { return atol(text); }

KEPT long cases(long n)
{
	switch (n) {
	case 0: return leaf(7);
	case 1: return sink + 11;
	case 2: return middle(5) + 1;
	case 3: return sink * 5 - 1;
	case 4: return chain(2);
	case 5: return sink ^ 77;
	case 9: abort();
	default: return -1;
	}
}

KEPT long labels(long n)
{
	static void *const table[] = { &&one, &&two, &&three };

	goto *table[n % 3];
one:	return sink + 1;
two:	return sink * 2 + 20;
three:	return leaf(n);
}

__attribute__((cold)) KEPT void complain(long n) { sink = n - n; }

KEPT long rarely(long n)
{
	if (n == 3) {
		complain(n);
		complain(n + 1);
		return leaf(n) + 100;
	}
	if (n == 4) {
		complain(n);
		return leaf(n);
	}
	return n + sink;
}

KEPT long spins(volatile long *left)
{
	while (--*left > 0)
		;
	return 5;
}

KEPT long is_even(long n);
KEPT long is_odd(long n) { return n ? is_even(n - 1) : sink; }
KEPT long is_even(long n) { return n ? is_odd(n - 1) : sink + 1; }

KEPT long pointee(long n) { return n + 1000 + sink; }
long (*volatile pointer)(long) = pointee;
KEPT long by_pointer(long n) { return pointer(n); }

KEPT long jumper(long n)
{
	if (n & 1)
		longjmp(escape, 1);
	return n + 40;
}
KEPT long may_jump(long n) { return jumper(n + sink); }
long (*volatile either[])(long) = { may_jump, jumper };

/* One call site reaches may_jump, which is abandoned, and then jumper directly. */
KEPT void abandon(int which, long n)
{
	if (!setjmp(escape)) {
		long got = either[which](n);

		if (!which)
			printf("got may_jump %ld\n", got);
	}
}

ucontext_t home, away;
KEPT long pauses(long n)
{
	swapcontext(&away, &home);
	return n + 60;
}
KEPT long pauser(long n) { return pauses(n + sink); }
static void coroutine(void) { SHOW(pauser, 1); }

int main(void)
{
	static char stack[65536];

	for (long n = 0; n < 7; n++) {
		volatile long left = n;

		SHOW(chain, n);
		SHOW(sometimes, n);
		SHOW(cases, n);
		SHOW(labels, n);
		SHOW(rarely, n);
		SHOW(spins, &left);
		SHOW(by_pointer, n);
		SHOW(measure, "abcdefg" + n);
		SHOW(parse, "1234567" + n);
		abandon(0, n);
		abandon(1, 2);
	}
	printf("even %ld\n", is_even(41));

	getcontext(&away);
	away.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	away.uc_link = &home;
	makecontext(&away, coroutine, 0);
	swapcontext(&home, &away);
	SHOW(chain, 50);
	swapcontext(&home, &away);
	return 0;
}
