#include <stdbool.h>
#include <stdio.h>

#define KEPT __attribute__((noinline))

enum colour { RED, GREEN = 5, BLUE = -2 };
typedef struct { short x, y; } point;
struct big { long words[5]; };
struct pair { long whole; double part; };

struct node {
	const char *name;
	struct node *next;
	unsigned low : 3;
	int middle : 7;
	union { int number; char letter; };
	point corners[2][2];
	enum colour colour;
	char tag[8];
};

int counter = 41;
struct node origin = { .name = "origin", .number = 9 };
volatile long sink;

KEPT int visit(struct node *node, short depth, bool last)
{
	sink += (long)node + depth + last;
	counter++;
	return -7 + (sink == -1000);
}

KEPT struct big mixed(double real, int a, struct pair pair, struct big big, long b, long c, long d, long e, signed char f, int g)
{
	big.words[0] += real + a + pair.whole + pair.part + b + c + d + e + f + g;
	return big;
}

KEPT long ten(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j)
{
	return a + b + c + d + e + f + g + h + i + j + sink;
}

static inline __attribute__((always_inline)) void note(long value, int weight)
{
	sink = value;
	sink += weight;
}

void both(long value) { sink ^= value; }
void (*volatile out_of_line)(long) = both;

KEPT void notes(long value)
{
	note(value, 2);
	both(value);
	out_of_line(value);
	note(value, 3);
}

int main(int count, char **words)
{
	struct node node = { "first", &origin, 5, -9, { 65 }, { { { 1, 2 } }, { { 3, 4 }, { 5, -6 } } }, BLUE, "tag" };

	asm volatile("" : : "r"(&node) : "memory"); /* or the unread members are never stored */
	sink += visit(&node, -3 * count, count);
	sink += mixed(count, count, (struct pair){ 2, count }, (struct big){ { count, 2, 3, 4, 55 } }, 3, 4, 5, 6, -7 * count, -8 * count).words[0];
	sink += ten(count, 2, 3, 4, 5, 6, 7, 8, 9, -10);
	notes(count + 99);
	return !words;
}
