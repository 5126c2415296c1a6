/*
 * Tells which of glibc's locks a thread is asleep on, from its futex call and the lock's own words.
 * Other things are built on futexes too, so each member must hold what glibc would have put there.
 */
#ifndef DTL_LOCK_WAITS_H
#define DTL_LOCK_WAITS_H

#include "task.h"

#ifdef DTL_AARCH64
#define NR_FUTEX 98
#else
#define NR_FUTEX 202
#endif

enum { FUTEX_WAIT = 0, FUTEX_LOCK_PI = 6, FUTEX_WAIT_BITSET = 9, FUTEX_LOCK_PI2 = 13 };
#define FUTEX_COMMAND 127
#define FUTEX_PRIVATE 128
#define FUTEX_WAITERS 0x80000000
#define FUTEX_TID 0x3fffffff
#define MOST_TIDS (1 << 22)

/* The start of pthread_mutex_t. */
struct glibc_mutex {
	u32 lock, count, owner, users, kind;
};

enum { MUTEX_ROBUST = 16, MUTEX_INHERITS = 32, MUTEX_HAS_CEILING = 64, MUTEX_KINDS = 1024 };
#define MUTEX_CONTENDED 2
#define MUTEX_BELOW_CEILING 0x7ffff

/* The start of pthread_rwlock_t. */
struct glibc_rwlock {
	u32 readers, writers, phase_futex, writers_futex, unused[2], writer, shared;
};

enum { RWLOCK_WRITE_PHASE = 1, RWLOCK_HAS_WRITER = 2, RWLOCK_ONE_READER = 8 };
#define RWLOCK_FUTEX_USED 2
#define RWLOCK_PHASE_AT 8
#define RWLOCK_WRITERS_AT 12

enum lock_kind { LOCK_NONE, LOCK_MUTEX, LOCK_RWLOCK };

struct lock_wait {
	u64 futex; /* the word that the thread waits on; 0 if it is in no such wait */
	u64 lock; /* 0 unless that is part of a lock */
	u32 kind;
	u32 holder; /* a thread's id in its own pid namespace; 0 for readers, whom glibc only counts */
	u32 is_timed, is_shared;
};

struct lock_search {
	struct lock_wait wait;
	u32 command, expected;
	struct glibc_mutex mutex;
	struct glibc_rwlock rwlock;
};

/* Only visits use it, and they come one at a time. */
#define LOCK_SEARCH ((struct lock_search *)DTL_DATA(lock_search))

DTL_IMPORT(dtl_find_lock_wait);

/* Gives its holder, or 0. */
DTL_INLINE u32 read_mutex(struct lock_search *s)
{
	struct glibc_mutex *mutex = &s->mutex;

	if (DTL_READ_USER(mutex, sizeof(*mutex), s->wait.futex) || mutex->kind >= MUTEX_KINDS)
		return 0;
	if (s->command == FUTEX_LOCK_PI || s->command == FUTEX_LOCK_PI2)
		return mutex->kind & MUTEX_INHERITS ? mutex->lock & FUTEX_TID : 0;
	if (s->command == FUTEX_WAIT_BITSET && !s->wait.is_timed)
		return 0;
	if (mutex->kind & MUTEX_ROBUST)
		return s->expected & FUTEX_WAITERS ? mutex->lock & FUTEX_TID : 0;
	if (mutex->kind & MUTEX_HAS_CEILING)
		s->expected &= MUTEX_BELOW_CEILING;
	return s->expected == MUTEX_CONTENDED && mutex->users - 1 < MOST_TIDS ? mutex->owner : 0;
}

/* Gives its address, or 0. A lock is aligned to 8 bytes, which tells its two futexes apart. */
DTL_INLINE u64 read_rwlock(struct lock_search *s)
{
	struct glibc_rwlock *rwlock = &s->rwlock;
	u64 lock = s->wait.futex - (s->wait.futex & 4 ? RWLOCK_WRITERS_AT : RWLOCK_PHASE_AT);

	if (s->command != FUTEX_WAIT_BITSET || (s->expected & ~1) != RWLOCK_FUTEX_USED ||
	    DTL_READ_USER(rwlock, sizeof(*rwlock), lock))
		return 0;
	if (rwlock->unused[0] | rwlock->unused[1] | rwlock->shared >> 1 | rwlock->phase_futex >> 2 |
	    rwlock->writers_futex >> 2 | rwlock->writer / MOST_TIDS)
		return 0;
	/* Whoever waits, some writer either has the lock or is next in line for it. */
	return rwlock->readers & RWLOCK_HAS_WRITER && rwlock->writers_futex & 1 ? lock : 0;
}

/* Fills LOCK_SEARCH->wait. Gives the lock, or 0. */
DTL_FUNCTION(dtl_find_lock_wait)
{
	struct lock_search *s = LOCK_SEARCH;
	u64 regs = current_regs(), operation = syscall_argument(regs, 1);

	s->wait = (struct lock_wait){ 0 };
	s->command = operation & FUTEX_COMMAND;
	if (syscall_number(regs) != NR_FUTEX || in_32_bit_syscall())
		return 0;
	if (s->command != FUTEX_WAIT && s->command != FUTEX_WAIT_BITSET &&
	    s->command != FUTEX_LOCK_PI && s->command != FUTEX_LOCK_PI2)
		return 0;
	s->wait.futex = syscall_argument(regs, 0);
	s->wait.is_timed = syscall_argument(regs, 3) != 0;
	s->wait.is_shared = !(operation & FUTEX_PRIVATE);
	s->expected = syscall_argument(regs, 2);
	if ((s->wait.holder = read_mutex(s)) - 1 < MOST_TIDS) {
		s->wait.kind = LOCK_MUTEX;
		return s->wait.lock = s->wait.futex;
	}
	s->wait.holder = 0;
	if ((s->wait.lock = read_rwlock(s))) {
		s->wait.kind = LOCK_RWLOCK;
		s->wait.holder = s->rwlock.writer;
	}
	return s->wait.lock;
}

#endif
