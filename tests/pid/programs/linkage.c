/* Returns and calls that go by a PLT or a thunk. It prints what each function gave it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif
#define SHOW(function, argument) printf("got " #function " %ld\n", (long)function(argument))

volatile long sink;

KEEP long leaf(long n) { sink = n; return n * 3; }
KEEP long jumps(long n) { return leaf(n + 1); }

long (*volatile pointer)(long) = leaf;

KEEP long calls_pointer(long n) { return pointer(n) + 5; }
KEEP long jumps_by_pointer(long n) { return pointer(n + 2); }

/* strlen is an IFUNC, so it has a stub in a static program too. */
KEEP size_t measure(const char *text) { return strlen(text); }

KEEP long labels(long n)
{
	static void *const places[] = { &&one, &&two };
	long value = pointer(n);

	goto *places[n & 1];
one:
	sink = 1;
	return value + 100;
two:
	return value + sink * 0 + 200;
}

KEEP long asks(long n) { return getppid() * 0 + n + sink * 0; }

int main(void)
{
	static char text[] = "eleven long";

	for (long n = 0; n < 3; n++) {
		SHOW(jumps, n);
		SHOW(calls_pointer, n);
		SHOW(jumps_by_pointer, n);
		SHOW(labels, n);
		SHOW(measure, text + n);
		SHOW(asks, n);
	}
}
