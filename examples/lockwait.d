#!/usr/bin/env -S dtl -s
/*
 * Who waits for locks? Time spent taking mutexes and read-write locks, by lock and stack. A call
 * that takes under 50 microseconds is taken to have found the lock free.
 *
 *     dtl -s lockwait.d -p PID
 */

#pragma D option quiet

pid$target:libc:pthread_mutex_lock:entry,
pid$target:libc:pthread_rwlock_rdlock:entry,
pid$target:libc:pthread_rwlock_wrlock:entry
{
	self->lock = arg0;
	self->asked = timestamp;
}

pid$target:libc:pthread_mutex_lock:return,
pid$target:libc:pthread_rwlock_rdlock:return,
pid$target:libc:pthread_rwlock_wrlock:return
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
