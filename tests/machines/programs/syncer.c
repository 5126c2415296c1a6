/* Writes to a file and syncs it, and makes calls that fail, so that each has a known result. */
#include <fcntl.h>
#include <unistd.h>

__attribute__((noinline)) int save(int fd, int size)
{
	static const char zeros[4096];

	return write(fd, zeros, size) != size || fsync(fd);
}

int main(int argc, char **argv)
{
	int fd = open(argv[1], O_WRONLY | O_CREAT | O_TRUNC, 0600), failed = 0;

	for (int size = 100; size <= 300; size += 100)
		failed |= save(fd, size);
	failed |= write(open(argv[1], O_RDONLY), "x", 1) != -1;
	failed |= setuid(4321) || getuid() != 4321;
	return failed;
}
