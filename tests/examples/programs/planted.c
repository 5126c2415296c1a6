/* One planted fault or known figure for each example. The argument picks it. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void *volatile kept;
static pthread_mutex_t contended = PTHREAD_MUTEX_INITIALIZER;

void small_blocks(void) { for (int i = 0; i < 500; i++) free(kept = malloc(24)); }
void big_blocks(void) { for (int i = 0; i < 3; i++) free(kept = calloc(1000, 1000)); }
void allocate(void) { small_blocks(); big_blocks(); }

void nap(int milliseconds) { usleep(1000 * milliseconds); }
void short_nap(void) { nap(1); }
void long_nap(void) { nap(400); }
void sleep_twice(void) { short_nap(); long_nap(); }

int request(int number)
{
	if (number == 13)
		long_nap();
	else
		getppid();
	return number;
}
void serve(void) { for (int i = 0; i < 20; i++) request(i); }

void leaf(void) {}
void branch(void) { leaf(); leaf(); }
void trunk(void) { branch(); leaf(); }
void call(void) { leaf(); for (int i = 0; i < 5; i++) trunk(); }

static inline __attribute__((always_inline)) void burn(long milliseconds)
{
	for (clock_t end = clock() + milliseconds * CLOCKS_PER_SEC / 1000; clock() < end;)
		for (volatile int i = 0; i < 100000; i++)
			;
}
void hot(void) { burn(450); }
void warm(void) { burn(150); }
void compute(void) { hot(); warm(); }

void *starved(void *about_to_lock)
{
	*(volatile int *)about_to_lock = 1;
	pthread_mutex_lock(&contended);
	return NULL;
}
void contend(void)
{
	pthread_t other;
	volatile int about_to_lock = 0;
	pthread_mutex_lock(&contended);
	pthread_create(&other, NULL, starved, (void *)&about_to_lock);
	while (!about_to_lock)
		nap(1);
	long_nap();
	pthread_mutex_unlock(&contended);
	pthread_join(other, NULL);
}

void load_settings(void) { for (int i = 0; i < 3; i++) open("/no/such/settings", O_RDONLY); }
void chatter(int fd) { for (int i = 0; i < 100; i++) write(fd, "0123456789", 10); }
void use_files(void)
{
	load_settings();
	chatter(dup2(open("/dev/null", O_WRONLY), 9));
	chatter(99);
}

/* Four instructions, on every architecture. */
void four(void);
__asm__(".text\n.globl four\n.type four, %function\nfour: nop\nnop\nnop\nret\n.size four, . - four");
void step(void) { for (int i = 0; i < 250; i++) four(); }

int main(int argc, char **argv)
{
#define PICK(function) if (argc > 1 && !strcmp(argv[1], #function)) function()
	PICK(allocate);
	PICK(sleep_twice);
	PICK(serve);
	PICK(call);
	PICK(compute);
	PICK(contend);
	PICK(use_files);
	PICK(step);
}
