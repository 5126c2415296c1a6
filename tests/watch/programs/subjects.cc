// Variables to watch. The first argument says what to do to them.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#define APART __attribute__((noipa))

namespace shop {
struct Limits {
	int least, most;
	short steps[4];
	unsigned flag : 1;
	int level : 5;
};
volatile Limits limits = {1, 10, {}, 0, 0};
}

struct __attribute__((packed, aligned(8))) Odd {
	char first[6];
	int value;
};
struct Small {
	short x, y;
};

volatile long counter = 5;
volatile Odd odd;
volatile double ratio = 0.5;
Small small = {1, 2};
char large[100];
volatile int a, b, c, d, e;
int (*volatile hook)(int);
Small *pointer = &small;

static inline __attribute__((always_inline)) void raise_limit(int to)
{
	shop::limits.most = to; // LINE: inlined
}

APART int twice(int n) { return 2 * n; }

extern "C" APART void change()
{
	raise_limit(-20);
	shop::limits.least = 3;
	shop::limits.steps[1] = 8;
	shop::limits.steps[2] = 9; // LINE: element
	shop::limits.level = -3;
	odd.value = 0x01020304;
	ratio = 2.25;
	*(volatile short *)&small.y = 7;
	hook = twice;
	a = hook(1); // LINE: call
#ifdef __x86_64__
	asm volatile("push %0\n.cfi_adjust_cfa_offset 8\npop %%rax\n.cfi_adjust_cfa_offset -8" // LINE: push
		     : : "m"(counter) : "rax");
#endif
}

static long rounds, made;
static volatile bool ending;

extern "C" APART void *add(void *)
{
	for (long n = 0; n < rounds; n++)
		__sync_fetch_and_add(&counter, 1);
	return nullptr;
}

static void *add_when_told(void *barrier)
{
	pthread_barrier_wait((pthread_barrier_t *)barrier);
	return add(nullptr);
}

// Four threads are there before the line of input, and four start after it.
static void threads(bool waits)
{
	pthread_t all[8];
	pthread_barrier_t barrier;

	pthread_barrier_init(&barrier, nullptr, 5);
	for (int n = 0; n < 4; n++)
		pthread_create(&all[n], nullptr, add_when_told, &barrier);
	if (waits)
		puts("ready"), fflush(stdout), getchar();
	pthread_barrier_wait(&barrier);
	for (int n = 4; n < 8; n++)
		pthread_create(&all[n], nullptr, add, nullptr);
	for (pthread_t each : all)
		pthread_join(each, nullptr);
	printf("made %ld\n", counter - 5);
}

// Each thread starts the next, so any thread that misses a watchpoint loses it for good.
static void *relay(void *)
{
	pthread_t next;

	pthread_detach(pthread_self());
	if (ending)
		add(nullptr), __sync_fetch_and_add(&made, 1);
	else
		usleep(50), pthread_create(&next, nullptr, relay, nullptr);
	return nullptr;
}

static void churn()
{
	pthread_t first;

	for (int n = 0; n < 8; n++)
		pthread_create(&first, nullptr, relay, nullptr);
	puts("ready"), fflush(stdout), getchar();
	ending = true;
	while (__sync_fetch_and_add(&made, 0) < 8)
		usleep(1000);
}

static void plug(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);
	auto *calls = (volatile int *)dlsym(library, "calls");

	((void (*)())dlsym(library, "run"))();
	dlclose(library);
	mmap((void *)((long)calls & -4096), 4096, PROT_READ | PROT_WRITE,
	     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	*calls = 99;
}

int main(int count, char **words)
{
	std::string what = words[1];

	rounds = count > 2 ? atol(words[2]) : 0;
	if (what == "change")
		change();
	if (what == "threads" || what == "wait")
		threads(what == "wait");
	if (what == "churn")
		churn();
	if (what == "plug")
		plug(words[2]);
	if (what == "spin")
		for (puts("ready"), fflush(stdout); getchar() == '\n'; puts("done"), fflush(stdout))
			add(nullptr);
	if (what == "family") {
		counter = 6;
		if (!fork())
			counter = 7, _exit(0);
		wait(nullptr);
		execl(words[0], words[0], "spin", "1", nullptr);
	}
}
