/* Makes threads and processes that end in each way, and sends signals. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* A forked child has no page of these mapped until something reads it. */
static const struct {
	char before[1 << 17], missing[1 << 17], present[1 << 17];
} paths = {"", "/no/such/program", "/bin/echo"};

static void handle(int signal)
{
}

static void *idle(void *forever)
{
	while (forever)
		pause();
	return NULL;
}

static pid_t reap(pid_t child)
{
	waitpid(child, NULL, 0);
	return child;
}

int main(void)
{
	pthread_t thread;
	pid_t execed, threaded, killed;

	setpriority(PRIO_PROCESS, 0, 19);
	signal(SIGUSR1, handle);
	kill(getpid(), SIGUSR1);
	pthread_create(&thread, NULL, idle, NULL);
	pthread_join(thread, NULL);

	if (!(execed = fork())) {
		execl(paths.missing, "missing", NULL);
		execl(paths.present, "echo", "-n", "", NULL);
	}
	reap(execed);
	if (!(threaded = fork())) {
		for (int n = 0; n < 4; n++)
			pthread_create(&thread, NULL, idle, &thread);
		_exit(3);
	}
	reap(threaded);
	if (!(killed = fork()))
		idle(&thread);
	kill(killed, SIGTERM);
	reap(killed);
	fprintf(stderr, "pids %d %d %d %d %d\n", getppid(), getpid(), execed, threaded, killed);
	return 0;
}
