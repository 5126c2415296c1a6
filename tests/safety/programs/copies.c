/*
 * Copies its own code, in the ways that real programs do. Each line of input is a command, and is
 * answered with one line.
 *
 * The copied functions refer to nothing outside themselves, so they run at any address.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#define HOT __attribute__((noipa, section("hot")))
#define RW (PROT_READ | PROT_WRITE)
#define RX (PROT_READ | PROT_EXEC)
#define RWX (RW | PROT_EXEC)

HOT __attribute__((aligned(4096))) long mix(long x)
{
	for (int n = 0; n < 3; n++)
		x = (x * 0x2545f491 + 0x1b873593) ^ (x >> 7) ^ 0x5bd1e995;
	return x & 0xffff;
}
HOT long tiny(long x) { return x * 3 + 1; }
HOT void empty(void) {}
__asm__(".section hot,\"ax\",@progbits\n.subsection 1\n.balign 4096\n.text");
extern char __start_hot[], __stop_hot[];

#define HOME __start_hot
#define SIZE (size_t)(__stop_hot - __start_hot)

static char *code = HOME, *pending;
static volatile sig_atomic_t traps, conts;

static void on_signal(int number) { number == SIGTRAP ? traps++ : conts++; }

static char *map(void *at, int protection, int flags, int file)
{
	char *memory = mmap(at, SIZE, protection, flags | (at ? MAP_FIXED : 0), file, 0);

	if (memory == MAP_FAILED)
		exit(2);
	return memory;
}

static char *anonymous(void *at, int protection)
{
	return map(at, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

static char *fill(char *memory) { return memcpy(memory, HOME, SIZE); }

static char *seal(char *memory)
{
	if (mprotect(memory, SIZE, RX))
		exit(3);
	return memory;
}

static int filled_file(int file)
{
	if (write(file, HOME, SIZE) != (ssize_t)SIZE)
		exit(4);
	return file;
}

static int memfd(void) { return filled_file(memfd_create("code", MFD_ALLOW_SEALING)); }

static void *run(void *unused)
{
	long (*first)(long) = (void *)(code + ((char *)mix - HOME));
	long (*second)(long) = (void *)(code + ((char *)tiny - HOME));
	void (*third)(void) = (void *)(code + ((char *)empty - HOME));
	long sum = 0;

	for (int n = 0; n < 100; n++)
		third(), sum += first(n) + second(n);
	return (void *)sum;
}

static long run_in_threads(void)
{
	pthread_t threads[8];
	void *sum;

	for (int n = 0; n < 8; n++)
		pthread_create(&threads[n], NULL, run, NULL);
	for (int n = 0; n < 8; n++)
		pthread_join(threads[n], &sum);
	return (long)sum;
}

/* What a JIT compiler makes: breakpoints as padding, and one that is meant. */
static long own_breakpoints(void)
{
	char *memory = memset(anonymous(NULL, RW), 0xcc, SIZE);
	long changed = 0;

	memory[1] = 0xc3;
	memcpy(memory + 2048, tiny, 6);
	((void (*)(void))seal(memory))();
	for (size_t n = 2; n < SIZE; n++)
		changed += memory[n] != (char)0xcc && (n < 2048 || n >= 2054);
	return 100 * changed + traps;
}

static long obey(char *word)
{
#define IS(name) (!strcmp(word, name))
	if (IS("run"))
		return (long)run(NULL);
	if (IS("threads"))
		return run_in_threads();
	if (IS("mremap"))
		mremap(seal(fill(anonymous(NULL, RW))), SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, HOME);
	else if (IS("refill")) {
		char *saved = fill(malloc(SIZE));

		seal(memcpy(anonymous(HOME, RW), saved, SIZE));
	} else if (IS("refill-writable")) {
		char *saved = fill(malloc(SIZE));

		memcpy(anonymous(HOME, RWX), saved, SIZE);
	} else if (IS("memfd"))
		map(HOME, RX, MAP_PRIVATE, memfd());
	else if (IS("memfd-shared"))
		map(HOME, RX, MAP_SHARED, memfd());
	else if (IS("elsewhere"))
		code = seal(fill(anonymous(NULL, RW)));
	else if (IS("elsewhere-writable"))
		code = fill(anonymous(NULL, RWX));
	else if (IS("elsewhere-memfd"))
		code = map(NULL, RX, MAP_SHARED, memfd());
	else if (IS("elsewhere-file"))
		code = map(NULL, RX, MAP_PRIVATE, filled_file(open("copy", O_RDWR | O_CREAT, 0600)));
	else if (IS("elsewhere-shm")) {
		int id = shmget(IPC_PRIVATE, SIZE, 0700);

		fill(shmat(id, NULL, 0));
		code = shmat(id, NULL, SHM_EXEC | SHM_RDONLY);
		shmctl(id, IPC_RMID, NULL);
	} else if (IS("elsewhere-sealed")) {
		int file = memfd();

		fcntl(file, F_ADD_SEALS, F_SEAL_WRITE);
		code = map(NULL, RX, MAP_SHARED, file);
	} else if (IS("one-function")) /* of six bytes, at an odd address */
		return ((long (*)(long))memcpy(anonymous(NULL, RWX) + 77, tiny, 6))(5);
	else if (IS("reserve"))
		pending = anonymous(NULL, RWX);
	else if (IS("use-reserved"))
		code = fill(pending);
	else if (IS("buffer"))
		pending = fill(anonymous(NULL, RW));
	else if (IS("use-buffer"))
		code = seal(pending);
	else if (IS("own-breakpoints"))
		return own_breakpoints();
	else if (IS("conts"))
		return conts;
	else if (IS("signals"))
		for (int n = 0; n < 5000; n++)
			raise(SIGURG);
	else
		exit(5);
	return 0;
}

/* Words on one line follow each other at once. Those after "fork" are for a child. */
static long obey_all(char *word)
{
	long answer = 0;
	int status;

	for (; word; word = strtok(NULL, " \n")) {
		if (!IS("fork"))
			answer = obey(word);
		else if (fork())
			return wait(&status), status;
		else
			_exit(obey_all(strtok(NULL, " \n")) == 0);
	}
	return answer;
}

int main(void)
{
	char line[200];

	signal(SIGCONT, on_signal);
	if (getenv("HANDLE_TRAPS"))
		signal(SIGTRAP, on_signal);
	setlinebuf(stdout);
	while (fgets(line, sizeof(line), stdin))
		printf("answer %ld\n", obey_all(strtok(line, " \n")));
}
