/*
 * Calls work() once in a constructor, and then as its arguments say, in order:
 *   N              calls it N times
 *   move FOLDER    moves itself to that cgroup
 *   open LIBRARY   loads it, and calls its greet() once
 *   pause          prints a line, and reads one
 *   run N PROGRAM ARGUMENT...       runs that N times, a few at once
 *   into FOLDER PROGRAM ARGUMENT... runs that in a child that is born in the cgroup
 * Each call also makes the system call getppid, and passes a USDT probe that has a semaphore.
 */
#define _GNU_SOURCE
#define _SDT_HAS_SEMAPHORES 1
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sdt.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define AT_ONCE 4

volatile unsigned short caller_call_semaphore __attribute__((section(".probes")));

__attribute__((noipa)) long finish(long n) { return n + (getppid() >= 0); }

/* It leaves by a tail call. */
__attribute__((noipa)) long work(long n)
{
	if (caller_call_semaphore)
		DTRACE_PROBE1(caller, call, n);
	return finish(n);
}

__attribute__((constructor)) static void early(void) { work(-1); }

static int child_failed(void)
{
	int status;

	return wait(&status) < 0 || status;
}

static int run(int count, char **command)
{
	int failures = 0;

	for (int n = 0; n < count + AT_ONCE; n++) {
		if (n >= AT_ONCE)
			failures += child_failed();
		if (n < count && !fork())
			_exit(execv(command[0], command));
	}
	return !!failures;
}

static int run_into(const char *folder, char **command)
{
	struct clone_args how = {.flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD};

	how.cgroup = open(folder, O_RDONLY);
	if (!syscall(SYS_clone3, &how, sizeof(how)))
		_exit(execv(command[0], command));
	return child_failed();
}

int main(int argc, char **argv)
{
	char line[8];

	for (char **word = argv + 1; *word; word++) {
		if (!strcmp(*word, "run"))
			return run(atoi(word[1]), word + 2);
		if (!strcmp(*word, "into"))
			return run_into(word[1], word + 2);
		if (!strcmp(*word, "move")) {
			if (write(openat(open(*++word, O_RDONLY), "cgroup.procs", O_WRONLY), "0", 1) != 1)
				return 1;
		} else if (!strcmp(*word, "open")) {
			((void (*)(void))dlsym(dlopen(*++word, RTLD_NOW), "greet"))();
		} else if (!strcmp(*word, "pause")) {
			if (write(1, "paused\n", 7) < 0 || read(0, line, sizeof(line)) <= 0)
				return 0;
		} else {
			for (int n = atoi(*word); n > 0; n--)
				work(n);
		}
	}
	return 0;
}
