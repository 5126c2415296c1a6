/*
 * Makes threads wait for two of the kernel's locks. A write from a page that has yet to be supplied
 * holds its file's position, which is a mutex, and its inode, which is a read-write semaphore.
 * Each waiter prints its id and how many nanoseconds its call took.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define HELD_MICROSECONDS 50000

static int file;
static char *page;
static _Atomic int waiter;

static long now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void *hold(void *unused)
{
    write(file, page, 1);
    return NULL;
}

__attribute__((noipa)) static void *want(void *which)
{
    long start = now();

    waiter = gettid();
    if (!strcmp(which, "mutex"))
        lseek(file, 0, SEEK_CUR);
    else
        pwrite(file, "", 1, 0);
    fprintf(stderr, "%s %d %ld\n", (char *)which, gettid(), now() - start);
    return NULL;
}

static int is_blocked(void)
{
    char path[64], state = 0;
    FILE *stat;

    sprintf(path, "/proc/self/task/%d/stat", waiter);
    if ((stat = fopen(path, "r"))) {
        fscanf(stat, "%*d %*s %c", &state);
        fclose(stat);
    }
    return state == 'D';
}

int main(void)
{
    int faults = syscall(SYS_userfaultfd, 0), size = getpagesize();
    struct uffdio_api api = {UFFD_API};
    struct uffdio_register missing = {{0, size}, UFFDIO_REGISTER_MODE_MISSING};
    struct uffdio_zeropage supply;
    struct uffd_msg fault;
    pthread_t threads[3];

    file = open("/dev/shm", O_TMPFILE | O_RDWR, 0600);
    page = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    missing.range.start = (long)page;
    if (file < 0 || ioctl(faults, UFFDIO_API, &api) || ioctl(faults, UFFDIO_REGISTER, &missing))
        return perror("setting up"), 1;
    pthread_create(&threads[0], NULL, hold, NULL);
    read(faults, &fault, sizeof(fault));
    for (int n = 1; n < 3; n++) {
        waiter = 0;
        pthread_create(&threads[n], NULL, want, n == 1 ? "mutex" : "semaphore");
        while (!is_blocked())
            usleep(1000);
    }
    usleep(HELD_MICROSECONDS);
    supply = (struct uffdio_zeropage){missing.range};
    ioctl(faults, UFFDIO_ZEROPAGE, &supply);
    for (int n = 0; n < 3; n++)
        pthread_join(threads[n], NULL);
    return 0;
}
