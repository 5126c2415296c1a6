/* Takes each kind of lock in each way. It prints the locks' addresses by name. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t plain = PTHREAD_MUTEX_INITIALIZER, contended = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER, busy = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t recursive = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static pthread_mutex_t checked = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP, inheriting, robust;
static pthread_rwlock_t shared = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static _Atomic int waiter;

#define KEEP __attribute__((noipa))
#define ROUNDS 500

static void await_futex(void *lock)
{
    for (;; usleep(1000)) {
        unsigned long number = 0, address = 0;
        char path[64];
        FILE *file;

        sprintf(path, "/proc/self/task/%d/syscall", waiter);
        if (!(file = fopen(path, "r")))
            continue;
        fscanf(file, "%lu %lx", &number, &address);
        fclose(file);
        if (number == SYS_futex && address - (unsigned long)lock < 40)
            return;
    }
}

KEEP static void *want_mutex(void *lock)
{
    waiter = syscall(SYS_gettid);
    pthread_mutex_lock(lock);
    pthread_mutex_unlock(lock);
    return NULL;
}

KEEP static void *want_to_read(void *lock)
{
    waiter = syscall(SYS_gettid);
    pthread_rwlock_rdlock(lock);
    pthread_rwlock_unlock(lock);
    return NULL;
}

static void *abandon(void *lock)
{
    pthread_mutex_lock(lock);
    return NULL;
}

static void *hammer(void *lock)
{
    for (int n = 0; n < ROUNDS; n++) {
        pthread_mutex_lock(lock);
        pthread_mutex_unlock(lock);
    }
    return NULL;
}

static pthread_t start(void *(*work)(void *), void *lock)
{
    pthread_t thread;

    waiter = 0;
    pthread_create(&thread, NULL, work, lock);
    return thread;
}

static void keep_waiting(pthread_mutex_t *lock)
{
    pthread_t thread;

    pthread_mutex_lock(lock);
    thread = start(want_mutex, lock);
    await_futex(lock);
    usleep(20000);
    pthread_mutex_unlock(lock);
    pthread_join(thread, NULL);
}

static struct timespec *soon(void)
{
    static struct timespec when;

    clock_gettime(CLOCK_REALTIME, &when);
    when.tv_nsec = when.tv_nsec < 990000000 ? when.tv_nsec + 9000000 : (when.tv_sec++, 0);
    return &when;
}

#define SHOW(lock) fprintf(stderr, "%s %p\n", #lock, (void *)&lock)

int main(void)
{
    pthread_mutexattr_t kind;
    pthread_t threads[3];

    SHOW(plain), SHOW(contended), SHOW(guard), SHOW(busy), SHOW(recursive), SHOW(checked);
    SHOW(inheriting), SHOW(robust), SHOW(shared);

    pthread_mutex_lock(&plain);
    pthread_mutex_trylock(&plain);
    pthread_mutex_timedlock(&plain, soon());
    pthread_mutex_unlock(&plain);
    pthread_mutex_trylock(&plain);
    pthread_mutex_unlock(&plain);

    pthread_mutex_lock(&recursive);
    pthread_mutex_lock(&recursive);
    pthread_mutex_unlock(&recursive);
    pthread_mutex_unlock(&recursive);

    pthread_mutex_unlock(&checked);
    pthread_mutex_lock(&checked);
    pthread_mutex_lock(&checked);
    pthread_mutex_unlock(&checked);

    pthread_mutex_lock(&guard);
    pthread_cond_timedwait(&condition, &guard, soon());
    pthread_mutex_unlock(&guard);

    keep_waiting(&contended);
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&inheriting, &kind);
    keep_waiting(&inheriting);

    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&robust, &kind);
    pthread_join(start(abandon, &robust), NULL);
    pthread_mutex_lock(&robust);
    pthread_mutex_consistent(&robust);
    pthread_mutex_unlock(&robust);

    pthread_rwlock_wrlock(&shared);
    pthread_rwlock_wrlock(&shared);
    threads[0] = start(want_to_read, &shared);
    await_futex(&shared);
    pthread_rwlock_unlock(&shared);
    pthread_join(threads[0], NULL);

    for (int n = 0; n < 3; n++)
        threads[n] = start(hammer, &busy);
    for (int n = 0; n < 3; n++)
        pthread_join(threads[n], NULL);
    return 0;
}
