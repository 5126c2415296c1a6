/*
 * Each line of input is "FUNCTION FIRST COUNT": that function is called by so many routes, each
 * with its number as the argument. A route's stack spells the number in calls of left and right.
 * Another thread calls juggle() all the while.
 */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
#define STAY() __asm__ volatile("" : : : "memory")
#define LEVELS 30 /* more than one chunk of frames */

typedef void (*goal)(long);

KEEP void mark(long route) { STAY(); }
KEEP void keep(long route) { STAY(); }
KEEP void recall(long route) { STAY(); }
KEEP void left(goal end, long route, int level);
KEEP void right(goal end, long route, int level);

static inline __attribute__((always_inline)) void descend(goal end, long route, int level)
{
	if (level == LEVELS)
		end(route);
	else
		(route >> level & 1 ? left : right)(end, route, level + 1);
	STAY();
}

KEEP void left(goal end, long route, int level) { descend(end, route, level); }
KEEP void right(goal end, long route, int level) { descend(end, route, level); }
KEEP void juggle(void) { STAY(); }

static void *juggler(void *unused)
{
	for (;; usleep(50))
		juggle();
}

int main(void)
{
	long first, count;
	pthread_t thread;
	char name[16];

	pthread_create(&thread, NULL, juggler, NULL);
	while (scanf("%15s %ld %ld", name, &first, &count) == 3)
		for (long route = first; route < first + count; route++)
			descend(!strcmp(name, "mark") ? mark : !strcmp(name, "keep") ? keep : recall, route, 0);
	return 0;
}
