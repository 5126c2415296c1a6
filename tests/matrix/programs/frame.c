/* The fixed part of each random program, as C and as C++. random_programs.py fills the holes. */
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#ifdef __cplusplus
#include <new>
#endif

typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef struct { u64 low, high; } pair;

#ifdef __clang__
#define FIXED __attribute__((noinline, used))
#else
#define FIXED __attribute__((noipa))
#endif
#define FREE static __attribute__((noinline))
#define INLINE static inline __attribute__((always_inline))

/* Noting an event makes no call, so it leaves leaf functions and tail calls as they are. */
static volatile struct { const char *text; u64 word; } notes[1 << 16];
static volatile int noted;
#define NOTE(field, value) do { int n = noted; notes[n].field = (value); noted = n + 1; } while (0)
#define SAY(line) NOTE(text, line)
#define WORD(value) NOTE(word, (u64)(value))

/* Pointers that are passed lead into memory at a fixed address, so that every run prints alike. */
#define ARENA ((u64 *)0x200000000000)
#define OBJECT(n) (ARENA + 64 + (n))

static volatile u64 state = 1;
static volatile int fuel; /* how many more calls may be made; it bounds the journal */
static volatile int handlers;
static volatile u64 next_size = 20001;
static void *volatile kept;

#define ALLOCATE() do { \
	u64 size = next_size; \
	next_size = size + 2; \
	SAY("allocate"); WORD(size); \
	kept = malloc(size); \
	free(kept); \
} while (0)

#ifdef __cplusplus
#define TRY(...) do { \
	SAY("try"); handlers = handlers + 1; \
	try { __VA_ARGS__; SAY("tried"); } catch (int) { SAY("caught"); } \
	handlers = handlers - 1; \
} while (0)
#define THROW() throw 1
struct Cleanup {
	__attribute__((always_inline)) ~Cleanup() { state = state + 1; }
};
#else
static jmp_buf landings[64];
#define TRY(...) do { \
	SAY("try"); handlers = handlers + 1; \
	if (setjmp(landings[handlers])) SAY("caught"); else { __VA_ARGS__; SAY("tried"); } \
	handlers = handlers - 1; \
} while (0)
#define THROW() longjmp(landings[handlers], 1)
#endif

@FUNCTIONS@

FIXED int own_compare(const void *left, const void *right)
{
	u64 x = state;
	SAY("callback own_compare"); WORD(left); WORD(right);
	@SOME_CALLS@
	SAY("return"); WORD(-1);
	return -1;
}

FIXED void own_handler(int number)
{
	u64 x = state;
	SAY("callback own_handler"); WORD(number);
	@SOME_CALLS@
	SAY("return");
}

FIXED void *own_thread(void *argument)
{
	u64 x = state;
	SAY("thread start_thread _*clone3?");
	SAY("callback own_thread"); WORD(argument);
	@SOME_CALLS@
	SAY("return"); WORD(argument);
	SAY("joined");
	return argument;
}

/* See LAST_COUNTED in witnesses.py. */
FIXED void own_mark(void)
{
	kept = NULL;
}

FIXED void own_run(void)
{
	u64 x = state;
	pthread_t thread;
	for (int round = 0; round < 2; round++) {
		@ALL_CALLS@
	}
	qsort(ARENA, 2, sizeof *ARENA, own_compare);
	signal(SIGUSR1, own_handler);
	raise(SIGUSR1);
	own_mark();
	pthread_create(&thread, NULL, own_thread, ARENA);
	pthread_join(thread, NULL);
	ALLOCATE();
}

/* Few calls of libc, since each is a probe's hit when libc is linked statically. */
static void print_journal(void)
{
	static char text[1 << 21];
	char *end = text;
	for (int n = 0; n < noted; n++) {
		const char *volatile line = notes[n].text;
		*end++ = line ? '\n' : ' ';
		if (line)
			while (*line)
				*end++ = *line, line = line + 1;
		else
			for (int shift = 60; shift >= 0; shift -= 4)
				*end++ = "0123456789abcdef"[notes[n].word >> shift & 15];
	}
	puts(text);
}

int main(void)
{
	if (mmap(ARENA, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != ARENA)
		return 1;
	for (int n = 0; n < 64; n++)
		ARENA[n] = n * 1000003;
	@SETUP@
	SAY("function own_compare fixed u64,u64 i32");
	SAY("function own_handler fixed i32 -");
	SAY("function own_thread fixed u64 u64");
	SAY("function own_run fixed - -");
	SAY("thread main(\\.cold\\S*)? \\w*libc_start_call_main \\w*libc_start_main\\w* _start");
	SAY("call own_run");
	own_run();
	SAY("return");
	SAY("joined");
	SAY("end");
	print_journal();
	return 0;
}
