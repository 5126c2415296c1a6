/* Causes known events in the kernel. With an argument, it renames itself until it is killed. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

static void ignore(int signal) {}

__attribute__((noinline)) int rename_to(const char *name)
{
	return prctl(PR_SET_NAME, name) + 1;
}

int main(int argc, char **argv)
{
	char name[16];
	int ends[2];

	signal(SIGUSR1, ignore);
	for (int n = 0; n < 5; n++) {
		snprintf(name, sizeof(name), "name-%d", n);
		rename_to(name);
	}
	for (int n = 0; n < 3; n++)
		kill(getpid(), SIGUSR1);
	if (pipe(ends))
		return 1;
	while (argc > 1)
		rename_to("spinning");
	return 0;
}
