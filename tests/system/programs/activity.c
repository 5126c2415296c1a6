/*
 * Scenes with known faults, paging, calls and switches. Each runs under its own thread name, and
 * prints what the kernel's accounts say that it did. The argument is a folder on a block device.
 */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define SCENE __attribute__((noinline)) static void
#define PLAY(scene) play(#scene, scene)

static long page;
static char *buffer;
static volatile char *area;
static int file;
static sigjmp_buf recovery;

static void play(const char *name, void (*scene)(void))
{
	struct rusage before, after;

	prctl(PR_SET_NAME, name);
	getrusage(RUSAGE_THREAD, &before);
	scene();
	getrusage(RUSAGE_THREAD, &after);
	prctl(PR_SET_NAME, "idle");
	fprintf(stderr, "usage %s minor %ld\nusage %s major %ld\n", name,
		after.ru_minflt - before.ru_minflt, name, after.ru_majflt - before.ru_majflt);
}

static void map(long pages, int protection, int flags)
{
	area = mmap(NULL, pages * page, protection, flags, file, 0);
	assert(area != MAP_FAILED);
	madvise((void *)area, pages * page, MADV_NOHUGEPAGE);
	madvise((void *)area, pages * page, MADV_RANDOM);
}

SCENE fresh(void)
{
	for (int n = 0; n < 300; n++)
		area[n * page] = 1;
}

SCENE copied(void)
{
	for (int n = 0; n < 70; n++)
		area[n * page] = 2;
}

static void recover(int signal)
{
	siglongjmp(recovery, 1);
}

SCENE forbidden(void)
{
	for (volatile int n = 0; n < 9; n++)
		if (!sigsetjmp(recovery, 1))
			area[0] = 1;
}

SCENE written(void)
{
	assert(pwrite(file, buffer, 40 * page, 0) == 40 * page && !fdatasync(file));
}

SCENE paged_in(void)
{
	for (int n = 0; n < 25; n++)
		area[n * page];
}

SCENE found(void)
{
	area[0];
}

SCENE evicted(void)
{
	assert(!madvise((void *)area, 40 * page, MADV_PAGEOUT));
}

/* The kernel reads ahead in code, whatever it is advised. */
static int resident(void)
{
	unsigned char pages[40];
	int count = 0;

	assert(!mincore((void *)area, 40 * page, pages));
	for (int n = 0; n < 40; n++)
		count += pages[n] & 1;
	return count;
}

SCENE metadata(void)
{
	assert(access("lost+found/nothing", F_OK) && !syncfs(file));
}

SCENE calls(void)
{
	int zero = open("/dev/zero", O_RDWR);
	struct iovec two[] = {{buffer, 10}, {buffer, 20}};

	for (int n = 0; n < 7; n++)
		assert(read(zero, buffer, 1000) == 1000);
	assert(readv(zero, two, 2) == 30 && read(-1, buffer, 5) < 0);
	assert(pwrite(zero, buffer, 500, 0) == 500 && writev(zero, two, 2) == 30);
	msgsnd(-1, buffer, 1, 0);
	msgrcv(-1, buffer, 1, 0, 0);
	semop(-1, NULL, 0);
}

SCENE direct(void)
{
	int fd = open("data", O_RDWR | O_DIRECT);

	for (int n = 0; n < 3; n++)
		assert(pwrite(fd, buffer, page, 0) == page);
	assert(pread(fd, buffer, page, 0) == page);
}

static void *nothing(void *unused)
{
	return NULL;
}

SCENE family(void)
{
	pthread_t thread;

	for (int n = 0; n < 2; n++)
		if (!fork())
			_exit(0);
	if (!vfork())
		_exit(0);
	execl("/no/such/program", "program", NULL);
	pthread_create(&thread, NULL, nothing, NULL);
	pthread_join(thread, NULL);
	while (wait(NULL) > 0)
		continue;
}

static void pin(int cpu)
{
	cpu_set_t one = {};

	CPU_SET(cpu, &one);
	assert(!sched_setaffinity(0, sizeof(one), &one));
}

static int home, away;

SCENE moved(void)
{
	for (int n = 0; n < 3; n++) {
		pin(away);
		pin(home);
	}
}

int main(int count, char **words)
{
	cpu_set_t allowed;
	int release[2];

	page = getpagesize();
	buffer = memset(aligned_alloc(page, 40 * page), 1, 40 * page);
	assert(!chdir(words[1]) && !pipe(release));
	/* Pages wait in lists of each CPU before they can be reclaimed, so the thread stays on one. */
	sched_getaffinity(0, sizeof(allowed), &allowed);
	pin(away = home = sched_getcpu());
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		away = CPU_ISSET(cpu, &allowed) && cpu != home ? cpu : away;
	file = open("data", O_RDWR | O_CREAT, 0600);

	map(300, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
	fprintf(stderr, "area %ld\n", (long)area);
	PLAY(fresh);
	if (!fork())
		_exit(read(release[0], buffer, 1));
	PLAY(copied);
	assert(write(release[1], "", 1) == 1 && wait(NULL) > 0);
	map(1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS);
	signal(SIGSEGV, recover);
	PLAY(forbidden);

	PLAY(written);
	posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
	map(40, PROT_READ, MAP_SHARED);
	PLAY(paged_in);
	PLAY(evicted);
	map(40, PROT_READ | PROT_EXEC, MAP_PRIVATE);
	play("code_in", paged_in);
	fprintf(stderr, "resident in %d\n", resident());
	play("code_out", evicted);
	fprintf(stderr, "resident out %d\n", resident());
	assert(pread(file, buffer, page, 0) == page);
	PLAY(found);

	PLAY(metadata);
	PLAY(calls);
	PLAY(direct);
	PLAY(family);
	PLAY(moved);
	return 0;
}
