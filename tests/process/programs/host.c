/* Does what each line of its input says, and answers each with a line. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int handled;

static void handle(int signal)
{
	handled++;
}

__attribute__((noipa)) void host_work(void)
{
}

static void *load(void *path)
{
	void *library = dlopen(path, RTLD_NOW);
	int (*work)(int) = dlsym(library, "plugin_work");

	work(1);
	dlclose(library);
	return NULL;
}

/* The signals that were handled or are pending, and whether SIGCONT is blocked. */
static void report(void)
{
	sigset_t pending, blocked;
	int waiting = 0;

	sigpending(&pending);
	sigprocmask(SIG_BLOCK, NULL, &blocked);
	for (int n = 1; n < NSIG; n++)
		waiting += sigismember(&pending, n) == 1;
	printf("%d %d %d\n", handled, waiting, sigismember(&blocked, SIGCONT));
}

static void *idle(void *unused)
{
	for (;;)
		pause();
}

static void *run_again(void *argv)
{
	execv(*(char **)argv, argv);
	return NULL;
}

int main(int argc, char **argv)
{
	char line[4096], *argument;
	sigset_t all;
	pthread_t thread;
	pid_t child;

	setlinebuf(stdout);
	setbuf(stdin, NULL);
	sigfillset(&all);
	puts("ready");
	while (fgets(line, sizeof(line), stdin)) {
		line[strcspn(line, "\n")] = 0;
		argument = strchrnul(line, ' ') + 1;
		if (!strncmp(line, "load ", 5)) {
			load(argument);
		} else if (!strncmp(line, "thread-load ", 12)) {
			pthread_create(&thread, NULL, load, argument);
			pthread_join(thread, NULL);
		} else if (!strncmp(line, "keep ", 5)) {
			dlopen(argument, RTLD_NOW);
		} else if (!strcmp(line, "worker")) {
			if (!(child = fork())) {
				prctl(PR_SET_PDEATHSIG, SIGKILL);
				for (;; usleep(10000))
					host_work();
			}
			printf("%d\n", child);
			continue;
		} else if (!strcmp(line, "handle-all")) {
			for (int n = 1; n < 32; n++)
				signal(n, handle);
		} else if (!strcmp(line, "block-all")) {
			sigprocmask(SIG_BLOCK, &all, NULL);
		} else if (!strncmp(line, "raise ", 6)) {
			for (int n = atoi(argument); n > 0; n--)
				raise(SIGUSR1);
		} else if (!strcmp(line, "fork")) {
			if (!(child = fork())) {
				host_work();
				_exit(7);
			}
			waitpid(child, NULL, 0);
			printf("%d\n", child);
			continue;
		} else if (!strcmp(line, "exec")) {
			run_again(argv);
		} else if (!strcmp(line, "thread-exec")) {
			pthread_create(&thread, NULL, run_again, argv);
			idle(NULL);
		} else if (!strcmp(line, "leave-main")) {
			pthread_create(&thread, NULL, idle, NULL);
			pthread_exit(NULL);
		} else if (!strcmp(line, "thread")) {
			pthread_create(&thread, NULL, idle, NULL);
		} else if (!strcmp(line, "work")) {
			host_work();
		}
		report();
	}
	return 0;
}
