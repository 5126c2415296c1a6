/* Functions with frames of many shapes. Each is reached as main -> outer -> middle -> it. */
#include <alloca.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noinline, used))
#define USE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

volatile long sink;

KEEP long leaf(long n)
{
	long sum = 0;
	for (long i = 0; i < n; i++)
		sum += i * sink;
	return sum;
}

KEEP long nonleaf(long n)
{
	if (n == 1)
		return sink;
	long a = leaf(n), b = leaf(a + 1), c = leaf(b + 2);
	return a * b + c + n;
}

KEEP long cases(long n)
{
	long first = leaf(1);
	switch (n) {
	case 0: return leaf(2) + first;
	case 1: return leaf(3) * first + 1;
	case 2: return leaf(4) - first;
	case 3: return leaf(5) ^ n;
	case 4: return (leaf(6) << 2) + first;
	case 5: return 7 + first;
	case 99: abort();
	}
	return 0;
}

KEEP long grows(long n)
{
	char *space = alloca(16 * n + 16);
	USE(space);
	return leaf(n) + n;
}

KEEP long realigned(long n)
{
	char space[64] __attribute__((aligned(64)));
	USE(space);
	return leaf(n) + n;
}

KEEP long large(long n)
{
	char space[3000];
	USE(space);
	return leaf(n) + n;
}

/* gcc keeps this frame's address in another register, and then in memory. */
KEEP long realigned_and_grows(long n)
{
	char space[64] __attribute__((aligned(64)));
	char more[n + 1];
	USE(space);
	USE(more);
	return leaf(n) + n;
}

long (*volatile shapes[])(long) = {nonleaf, cases, grows, realigned, large, realigned_and_grows};

KEEP long middle(long n)
{
	long sum = 0;
	for (unsigned i = 0; i < sizeof(shapes) / sizeof(*shapes); i++)
		sum += shapes[i](n);
	return sum;
}

/* It has a frame pointer in every build, so a wrong one from below would show. */
KEEP long outer(long n)
{
	char *space = alloca(n + 1);
	USE(space);
	return middle(n) + 1;
}

int main(void)
{
	for (long n = 0; n < 6; n++)
		outer(n);
	return 0;
}
