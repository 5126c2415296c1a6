/* Makes a known set of system calls. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

static void handle(int signal)
{
}

__attribute__((noipa)) int inner(int fd)
{
	char text[] = "hello";

	return write(fd, text, 5) + 1;
}

__attribute__((noipa)) int outer(int fd)
{
	return inner(fd) + 1;
}

int main(int argc, char **argv, char **environment)
{
	struct sigaction action = {.sa_handler = handle};
	sigset_t alarm, none;
	int fd;

	if (argc > 2)
		return 0;
	fd = open(argv[1], O_WRONLY | O_CREAT | O_TRUNC, 0600);
	for (int n = 0; n < 100; n++)
		outer(fd);
	for (int n = 0; n < 1000; n++)
		syscall(SYS_getppid, 1, 2, 3, 4, 5, 6);
	close(-7);

	sigemptyset(&none);
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	sigaction(SIGALRM, &action, NULL);
	sigprocmask(SIG_BLOCK, &alarm, NULL);
	raise(SIGALRM);
	sigsuspend(&none);

	if (getenv("ODD_CALLS")) {
		syscall(400);
		syscall(100000);
#ifdef __x86_64__
		int number = 20; /* getpid, where the 64-bit call is writev */
		asm volatile("int $0x80" : "+a"(number) : : "r8", "r9", "r10", "r11");
#endif
	}
	syscall(SYS_execveat, AT_FDCWD, argv[0], (char *[]){"calls", "", "", NULL}, environment, 0);
	return 1;
}
