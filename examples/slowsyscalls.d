#!/usr/bin/env -S dtl -s
/*
 * Which system calls are slow, and who made them? The limit is in milliseconds, 10 by default.
 *
 *     dtl -s slowsyscalls.d -p PID [MILLISECONDS]
 */

#pragma D option quiet
#pragma D option defaultargs

inline int64_t limit = ($1 ? $1 : 10) * 1000000LL;

syscall:::entry
/targeted/
{
	self->started = timestamp;
}

syscall:::return
/self->started/
{
	this->took = timestamp - self->started;
	self->started = 0;
	if (this->took >= limit) {
		printf("\n%s took %d ms in thread %d and returned %d", probefunc,
		    this->took / 1000000, tid, arg0);
		jstack();
	}
}
