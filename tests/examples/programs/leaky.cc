// Each leak_* function loses a known number of bytes. Everything else is freed.
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <unistd.h>
#include <stdlib.h>
#include <string.h>

#define STEP extern "C" __attribute__((noinline)) void

static void *volatile kept;
static volatile size_t too_much = SIZE_MAX / 2;
static void *handed_over[100];
static pthread_barrier_t turn;

STEP leak_malloc() { for (int i = 0; i < 10; i++) kept = malloc(100); }
STEP leak_calloc() { kept = calloc(7, 300); }
STEP leak_grown() { kept = malloc(10); kept = realloc(kept, 300000); }
STEP leak_realloc_null() { kept = nullptr; kept = realloc(kept, 444); }
STEP leak_not_grown() { kept = malloc(55); kept = realloc(kept, too_much); }
STEP leak_posix_memalign() { void *block; if (!posix_memalign(&block, 256, 6000)) kept = block; }
STEP leak_aligned_alloc() { kept = aligned_alloc(8, 64); }
STEP leak_new() { kept = new int[200]; }

STEP tidy()
{
	for (int i = 1; i <= 100; i++) {
		kept = malloc(i), kept = realloc(kept, 5000 * i), free(kept);
		kept = calloc(i, 3), kept = realloc(kept, 0);
		kept = memalign(64, i), free(kept);
		kept = strdup("text"), free(kept);
		kept = new char[i], delete[] static_cast<char *>(kept);
		kept = malloc(too_much), free(kept);
		handed_over[i - 1] = malloc(1000);
	}
}

static void *free_them(void *)
{
	pthread_barrier_wait(&turn);
	for (void *block : handed_over)
		free(block);
	return nullptr;
}

int main()
{
	pthread_t other;
	pthread_barrier_init(&turn, nullptr, 2);
	pthread_create(&other, nullptr, free_them, nullptr);
	char go;
	if (write(1, "ready\n", 6) != 6 || read(0, &go, 1) != 1)
		return 1;

	leak_malloc(), leak_calloc(), leak_grown(), leak_realloc_null(), leak_not_grown();
	leak_posix_memalign(), leak_aligned_alloc(), leak_new(), tidy();
	pthread_barrier_wait(&turn);
	pthread_join(other, nullptr);
}
