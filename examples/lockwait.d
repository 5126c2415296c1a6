#!/usr/bin/env -S dtl -s
/*
 * Who waits for locks? Time spent taking mutexes and read-write locks, by lock and stack. A call
 * that takes under 50 microseconds is taken to have found the lock free. A wait that began before
 * the trace, or outlasts it, counts for the part that lies within. One for a robust or
 * priority-inheriting mutex is missed if it began before the trace and ends within it.
 *
 *     dtl -s lockwait.d -p PID
 */

#pragma D option quiet

wall-start
/locals->lock && !self->asked/
{
	self->lock = locals->lock;
	self->asked = timestamp;
	self->unseen = 1;
}

pid$target:libc:pthread_mutex_lock:entry,
pid$target:libc:pthread_rwlock_rdlock:entry,
pid$target:libc:pthread_rwlock_wrlock:entry
{
	self->lock = arg0;
	self->asked = timestamp;
	self->unseen = 0;
}

/* A wait whose call was not seen may have been part of another, such as pthread_cond_wait. */
wall-end
/self->unseen && locals->lock != self->lock/
{
	self->asked = 0;
}

pid$target:libc:pthread_mutex_lock:return,
pid$target:libc:pthread_rwlock_rdlock:return,
pid$target:libc:pthread_rwlock_wrlock:return,
wall-end
/self->asked/
{
	this->waited = timestamp - self->asked;
	if (this->waited >= 50000) {
		@waited_ns[self->lock, jstack()] = sum(this->waited);
		@waits[self->lock, jstack()] = count();
	}
	self->asked = 0;
}

END
{
	printa("\nlock %#x%4k%@14d ns in %@d waits\n", @waited_ns, @waits);
}
