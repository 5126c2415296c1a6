/* Every shape of call that leaves a frame out. Each ends in leaf(). */
#include <signal.h>
#include <stdlib.h>

#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif
#define INLINE static inline __attribute__((always_inline))

volatile int sink;

APART int leaf(int x) { return sink += x; }

APART int tailer(int x) { return leaf(x + sink); }
APART int outer_tailer(int x) { return tailer(x * 3); }
INLINE int parse_item(int x) { return tailer(x) + sink; }
INLINE int parse_list(int x) { return parse_item(x + 1) * 5; }
APART int top(int x) { return parse_list(x) + 1; }

INLINE int inlined_tailer(int x) { return leaf(x ^ sink); }
APART int holds_inlined_tailer(int x) { return inlined_tailer(x + 2); }

APART int conditional(int x) { return x ? leaf(x) : 0; }

APART int other(int x) { return sink -= x; }
APART int switcher(int x)
{
	switch (x) {
	case 0: return sink + 7;
	case 1: return other(sink);
	case 2: return sink * 9;
	case 3: return leaf(sink);
	case 4: return sink ^ 5;
	case 5: return sink << 3;
	case 6: return sink / 3;
	}
	return 0;
}

APART __attribute__((cold)) int complain(int x) { return leaf(x) + 1; }
APART int has_cold_part(int x)
{
	if (x == 42) {
		sink = complain(x);
		sink = complain(sink);
	}
	return other(x) + sink;
}

APART int left(int x) { return leaf(x + 11); }
APART int right(int x) { return leaf(x + 13); }
APART int fork_in_road(int x) { return x & 1 ? left(x + 1) : right(x - 1); }

int (*volatile pointer)(int) = tailer;
APART int through_pointer(int x) { return pointer(x); }

APART static int compare(const void *a, const void *b) { return leaf(*(int *)a - *(int *)b); }
APART void sort(int *items) { qsort(items, 2, sizeof *items, compare); }

APART static void handler(int number) { sink = leaf(number) + 1; }

APART __attribute__((noreturn)) void finish(void) { exit(leaf(0) & 0); }
APART void ends_in_a_call(void) { sink++; finish(); }

int main(int argc, char **argv)
{
	int items[] = {2, 1};

	(void)argv;
	sink = top(argc);
	sink = outer_tailer(argc);
	sink = holds_inlined_tailer(argc);
	sink = conditional(argc);
	sink = switcher(argc + 2);
	sink = has_cold_part(argc + 41);
	sink = fork_in_road(argc);
	sink = through_pointer(argc);
	sort(items);
	signal(SIGUSR1, handler);
	raise(SIGUSR1);
	ends_in_a_call();
}
