/* Reaches mark() by routes that defeat simple unwinders. Each route has a function of its own. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
#define STAY() __asm__ volatile("" : : : "memory") /* after a call, keeps it from being a jump */

KEEP void mark(void) { STAY(); }

KEEP void handler(int signal) { mark(); STAY(); }
KEEP void nesting_handler(int signal) { raise(SIGUSR1); STAY(); }

static void on(int signal, void (*function)(int), int flags)
{
	struct sigaction action = {.sa_handler = function, .sa_flags = flags};
	sigaction(signal, &action, NULL);
}

KEEP void plain_signal(void) { on(SIGUSR1, handler, 0); raise(SIGUSR1); STAY(); }
KEEP void nested_signals(void) { on(SIGUSR2, nesting_handler, 0); raise(SIGUSR2); STAY(); }

KEEP void alternate_stack(void)
{
	stack_t stack = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
	sigaltstack(&stack, NULL);
	on(SIGUSR1, handler, SA_ONSTACK);
	raise(SIGUSR1);
	STAY();
}

/* The fault is at a function's first byte, which is not to be looked up at minus one. */
static int *page;
KEEP void fault_handler(int signal) { mark(); mprotect(page, 4096, PROT_WRITE); STAY(); }
KEEP void faults(int *at) { *at = 1; }

KEEP void first_instruction(void)
{
	page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	on(SIGSEGV, fault_handler, 0);
	faults(page);
	STAY();
}

KEEP void *thread_main(void *unused) { mark(); return unused; }
KEEP void coroutine(void) { mark(); STAY(); }

KEEP void run_coroutine(void)
{
	static ucontext_t here, there;
	getcontext(&there);
	there.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
	there.uc_link = &here;
	makecontext(&there, coroutine, 0);
	swapcontext(&here, &there);
}

KEEP int compare(const void *a, const void *b) { mark(); return 0; }
KEEP void callback(void) { int pair[2] = {0}; qsort(pair, 2, sizeof(int), compare); STAY(); }

KEEP void deep(int n) { n ? deep(n - 1) : mark(); STAY(); }

__attribute__((constructor)) KEEP void constructor(void) { mark(); STAY(); }
__attribute__((destructor)) KEEP void destructor(void) { mark(); STAY(); }
__attribute__((noreturn)) KEEP void leaves(void) { mark(); exit(0); }
KEEP void ends_with_a_call(void) { leaves(); }

int main(void)
{
	pthread_t thread;

	plain_signal();
	nested_signals();
	alternate_stack();
	first_instruction();
	pthread_create(&thread, NULL, thread_main, NULL);
	pthread_join(thread, NULL);
	run_coroutine();
	callback();
	deep(150);
	ends_with_a_call();
}
