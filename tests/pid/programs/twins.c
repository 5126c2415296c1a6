/* Pairs of identical functions, which tools can merge, and an alias, which is one function. */
#include <stdio.h>

#define BODY(step) { for (int n = 0; n < x; n++) printf("%d %d\n", total += x, n * step); return total; }
#define KEPT __attribute__((noinline))

volatile int total;

KEPT int add_apple(int x) BODY(5)
KEPT int add_pear(int x) BODY(5)
static KEPT int cut_elm(short x) BODY(3)
static KEPT int cut_oak(short x) BODY(3)

KEPT long alone(long x) BODY(7)
long nickname(long) __attribute__((alias("alone")));

int main(int count, char **words)
{
	puts("ready");
	fflush(stdout);
	count += getchar() > 0;
	return add_apple(count) + add_pear(count + 1) + cut_elm(count) + cut_oak(count + 2) +
	       alone(count) + nickname(count + 1);
}
