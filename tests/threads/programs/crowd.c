/*
 * Threads in known places. Each word of the command line adds a scene. It prints "ready" once their
 * threads have started, opens the gate at a line of input, and ends with the input. At a line that
 * begins with "x", only the main thread ends.
 */
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noclone))
#define NO_TAIL_CALL asm volatile("")

pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER, other = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER, shelf = PTHREAD_RWLOCK_INITIALIZER;
char motto[] = "still here";

static pthread_barrier_t both;
static int silent[2], there[2], back[2];
static sem_t started;

static void begin(const char *name)
{
	pthread_setname_np(pthread_self(), name);
	sem_post(&started);
}

static pthread_t start(void *(*body)(void *), void *argument)
{
	pthread_attr_t small;
	pthread_t thread;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 256 << 10);
	if (pthread_create(&thread, &small, body, argument))
		abort();
	sem_wait(&started);
	return thread;
}

KEEP void descend(long depth)
{
	char byte;

	if (depth)
		descend(depth - 1);
	else
		read(silent[0], &byte, 1);
	NO_TAIL_CALL;
}

void *reader(void *depth)
{
	begin("reader");
	descend((long)depth);
	return NULL;
}

void *poller(void *unused)
{
	begin("poller");
	poll(&(struct pollfd){ silent[0], POLLIN }, 1, -1);
	return NULL;
}

void *awaiter(void *unused)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	static pthread_cond_t never = PTHREAD_COND_INITIALIZER;

	begin("awaiter");
	pthread_mutex_lock(&mutex);
	for (;;)
		pthread_cond_wait(&never, &mutex);
}

KEEP void spin(void)
{
	for (;;)
		NO_TAIL_CALL;
}

void *spinner(void *unused)
{
	begin("spinner");
	spin();
	return NULL;
}

KEEP void hear(int from)
{
	char byte;

	read(from, &byte, 1);
	NO_TAIL_CALL;
}

KEEP void hear_deeply(int from)
{
	volatile char room[200] = { 0 };

	hear(from);
	room[0]++;
}

/* Two of these wake each other, each from two different stacks in turn. */
void *talker(void *side)
{
	int from = side ? there[0] : back[0], to = side ? back[1] : there[1];

	begin("talker");
	for (;;) {
		write(to, "", 1);
		hear(from);
		write(to, "", 1);
		hear_deeply(from);
	}
}

void *brief(void *unused)
{
	begin("brief");
	usleep(20);
	return NULL;
}

void *churner(void *unused)
{
	begin("churner");
	for (;;)
		pthread_join(start(brief, NULL), NULL);
}

KEEP void take_both(pthread_mutex_t *one, pthread_mutex_t *another)
{
	pthread_mutex_lock(one);
	pthread_barrier_wait(&both);
	pthread_mutex_lock(another);
	NO_TAIL_CALL;
}

void *forward(void *unused)
{
	begin("forward");
	take_both(&first, &second);
	return NULL;
}

void *backward(void *unused)
{
	begin("backward");
	take_both(&second, &first);
	return NULL;
}

/* It has nothing to give, so it is no part of the cycle that it waits for. */
void *bystander(void *unused)
{
	begin("bystander");
	while (!first.__data.__owner)
		usleep(100);
	pthread_mutex_lock(&first);
	return NULL;
}

void *queuer(void *mutex)
{
	begin("queuer");
	pthread_mutex_lock(mutex);
	pthread_mutex_unlock(mutex);
	puts("through");
	pause();
	return NULL;
}

void *impatient(void *unused)
{
	begin("impatient");
	pthread_mutex_lock(&other);
	pthread_mutex_timedlock(&other, &(struct timespec){ time(NULL) + 3600 });
	return NULL;
}

void *relocker(void *mutex)
{
	begin("relocker");
	pthread_mutex_lock(mutex);
	pthread_mutex_lock(mutex);
	return NULL;
}

void *deserter(void *mutex)
{
	pthread_mutex_lock(mutex);
	begin("deserter");
	return NULL;
}

void *looker(void *lock)
{
	begin("looker");
	pthread_rwlock_rdlock(lock);
	return NULL;
}

void *changer(void *lock)
{
	begin("changer");
	pthread_rwlock_wrlock(lock);
	return NULL;
}

void *joined(void *mutex)
{
	pthread_setname_np(pthread_self(), "joined");
	pthread_mutex_lock(mutex);
	return NULL;
}

void *joiner(void *mutex)
{
	pthread_t thread;

	pthread_mutex_lock(mutex);
	pthread_create(&thread, NULL, joined, mutex);
	begin("joiner");
	pthread_join(thread, NULL);
	return NULL;
}

static pthread_mutex_t *new_mutex(int type, int robustness, int protocol)
{
	pthread_mutex_t *mutex = malloc(sizeof(*mutex));
	pthread_mutexattr_t kind;

	pthread_mutexattr_init(&kind);
	pthread_mutexattr_settype(&kind, type);
	pthread_mutexattr_setrobust(&kind, robustness);
	pthread_mutexattr_setprotocol(&kind, protocol);
	pthread_mutex_init(mutex, &kind);
	return mutex;
}

static void queue_behind_main(pthread_mutex_t *mutex)
{
	pthread_mutex_lock(mutex);
	start(queuer, mutex);
}

static void stage(const char *scene)
{
	pthread_mutex_t *plain = new_mutex(PTHREAD_MUTEX_NORMAL, 0, 0);
	int count;

	if (sscanf(scene, "readers=%d", &count) == 1) {
		while (count--)
			start(reader, (void *)3);
	} else if (sscanf(scene, "depth=%d", &count) == 1) {
		start(reader, (void *)(long)count);
	} else if (!strcmp(scene, "sleepers")) {
		start(poller, NULL);
		start(awaiter, NULL);
	} else if (!strcmp(scene, "spinner")) {
		start(spinner, NULL);
	} else if (!strcmp(scene, "talkers")) {
		start(talker, NULL);
		start(talker, "");
	} else if (!strcmp(scene, "churner")) {
		start(churner, NULL);
	} else if (!strcmp(scene, "deadlock")) {
		start(forward, NULL);
		start(backward, NULL);
		start(bystander, NULL);
	} else if (!strcmp(scene, "gate")) {
		queue_behind_main(&gate);
	} else if (!strcmp(scene, "kinds")) {
		queue_behind_main(new_mutex(PTHREAD_MUTEX_RECURSIVE, 0, 0));
		queue_behind_main(new_mutex(PTHREAD_MUTEX_ERRORCHECK, 0, 0));
		queue_behind_main(new_mutex(PTHREAD_MUTEX_NORMAL, PTHREAD_MUTEX_ROBUST, 0));
		queue_behind_main(new_mutex(PTHREAD_MUTEX_NORMAL, 0, PTHREAD_PRIO_INHERIT));
	} else if (!strcmp(scene, "impatient")) {
		start(impatient, NULL);
	} else if (!strcmp(scene, "relocker")) {
		start(relocker, plain);
	} else if (!strcmp(scene, "deserter")) {
		pthread_join(start(deserter, plain), NULL);
		start(queuer, plain);
	} else if (!strcmp(scene, "rwlocks")) {
		pthread_rwlock_wrlock(&table);
		start(looker, &table);
		start(changer, &table);
		pthread_rwlock_rdlock(&shelf);
		start(changer, &shelf);
	} else if (!strcmp(scene, "joiner")) {
		start(joiner, plain);
	} else {
		abort();
	}
}

int main(int argc, char **argv)
{
	char line[8];

	setvbuf(stdout, NULL, _IOLBF, 0);
	if (pipe(silent) || pipe(there) || pipe(back))
		abort();
	sem_init(&started, 0, 0);
	pthread_barrier_init(&both, NULL, 2);
	for (int n = 1; n < argc; n++)
		stage(argv[n]);
	puts("ready");
	while (fgets(line, sizeof(line), stdin)) {
		if (line[0] == 'x')
			pthread_exit(NULL);
		pthread_mutex_unlock(&gate);
	}
	return 0;
}
