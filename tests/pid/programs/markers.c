#define _SDT_HAS_SEMAPHORES 1
#include <stdio.h>
#include <sys/sdt.h>

#define SEMAPHORE(name) volatile unsigned short demo_##name##_semaphore __attribute__((section(".probes")))
SEMAPHORE(sizes);
SEMAPHORE(places);
SEMAPHORE(is__watched);
SEMAPHORE(twelve);

long global = -123456789012;
struct { int first, second; } fields = { 1, -2 };
int table[4] = { 10, 20, 30, 40 };

__attribute__((noinline)) void fire(signed char a, unsigned char b, short c, unsigned d, int *row, long index)
{
	DTRACE_PROBE5(demo, sizes, a, b, c, d, -5);
	DTRACE_PROBE5(demo, places, global, fields.second, row[index], table[index], &table[1] - table + row[1]);
	DTRACE_PROBE12(demo, twelve, 1, 2, 3, 4, 5, 6, 7, 8, 9, index, c, "text" + index);
	if (demo_is__watched_semaphore)
		DTRACE_PROBE(demo, is__watched);
}

int main(int count, char **words)
{
	fire(-count, 254 + count, -300 * count, 4000000000u * count, table, count + 1);
	do
		printf("%d\n", demo_is__watched_semaphore), fflush(stdout);
	while (getchar() != EOF);
	return !words;
}
