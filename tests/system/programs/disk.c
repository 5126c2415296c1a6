/* Known transfers: on a bare partition, on a device that fails, and on files in a folder. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KIB 1024
#define SCENE __attribute__((noinline)) static void

static char *buffer;

static int opened(const char *path, int flags)
{
	int fd = open(path, flags | O_RDWR, 0600);

	assert(fd >= 0);
	return fd;
}

static void put(int fd, const void *data, long bytes, long offset)
{
	assert(pwrite(fd, data, bytes, offset) == bytes);
}

SCENE strided_writes(int fd)
{
	for (int n = 0; n < 32; n++)
		put(fd, buffer, 8 * KIB, n * 72 * KIB);
}

SCENE bare(const char *path)
{
	int fd = opened(path, O_DIRECT);

	strided_writes(fd);
	for (int n = 0; n < 5; n++)
		assert(pread(fd, buffer, 4 * KIB, n * 4 * KIB) == 4 * KIB);
	put(fd, buffer, 512 * KIB, 8192 * KIB);
	close(fd);
}

/* A write that must be flushed, and then a flush alone. */
SCENE flushed(const char *path)
{
	int fd = opened(path, O_DIRECT | O_DSYNC);

	put(fd, buffer, 16 * KIB, 0);
	assert(!fsync(fd));
	close(fd);
}

SCENE failing(const char *path)
{
	int fd = opened(path, O_DIRECT);

	assert(pwrite(fd, buffer, 4 * KIB, 0) < 0);
	close(fd);
}

SCENE cached(void)
{
	int fd = opened("sub/cached", O_CREAT);
	char *pages;

	put(fd, buffer, 40 * KIB, 100 * KIB);
	assert(!fsync(fd) && !posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
	pages = mmap(NULL, 140 * KIB, PROT_READ, MAP_SHARED, fd, 0);
	close(fd);
	madvise(pages, 140 * KIB, MADV_RANDOM);
	assert(*(volatile char *)(pages + 108 * KIB) == 'x');

	/* The data comes from a page of one file, and the transfer is still the other's. */
	fd = opened("direct", O_CREAT | O_DIRECT);
	put(fd, pages + 108 * KIB, 4 * KIB, 20 * KIB);
	assert(pread(fd, buffer, 4 * KIB, 20 * KIB) == 4 * KIB);
	close(fd);

	/* One call, and a bio on each side of a hole. */
	fd = opened("direct", O_DIRECT);
	put(fd, buffer, 8 * KIB, 32 * KIB);
	assert(pread(fd, buffer, 20 * KIB, 20 * KIB) == 20 * KIB);
	close(fd);
}

SCENE asynchronous(void)
{
	struct iocb call = {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_buf = (long)buffer,
			    .aio_nbytes = 12 * KIB, .aio_offset = 64 * KIB,
			    .aio_fildes = opened("queued", O_CREAT | O_DIRECT)}, *calls = &call;
	aio_context_t context = 0;
	struct io_event event;

	assert(!syscall(SYS_io_setup, 1, &context) && syscall(SYS_io_submit, context, 1, &calls) == 1);
	assert(syscall(SYS_io_getevents, context, 1, 1, &event, NULL) == 1 && event.res == 12 * KIB);
}

int main(int count, char **words)
{
	buffer = memset(aligned_alloc(4 * KIB, 512 * KIB), 'x', 512 * KIB);
	bare(words[1]);
	if (count == 2)
		return 0;
	flushed(words[2]);
	failing(words[3]);
	assert(!chdir(words[4]) && !mkdir("sub", 0700));
	cached();
	asynchronous();
	return 0;
}
