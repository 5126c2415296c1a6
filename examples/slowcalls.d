#!/usr/bin/env -S dtl -s
/*
 * What is different about the slow calls? Notes the system calls made during every call of a
 * function, and prints them only if that call turns out to be slow.
 *
 *     dtl -s slowcalls.d -p PID MODULE FUNCTION MILLISECONDS
 */

#pragma D option quiet

self int depth, notes;

pid$target:$1:$2:entry
/++self->depth == 1/
{
	self->notes = speculation();
	self->started = timestamp;
}

syscall:::entry
/self->notes/
{
	speculate(self->notes);
	printf("%10d us  %s\n", (timestamp - self->started) / 1000, probefunc);
}

pid$target:$1:$2:return
{
	this->notes = self->depth && --self->depth == 0 ? self->notes : 0;
	this->took = timestamp - self->started;
}

pid$target:$1:$2:return
/this->notes/
{
	speculate(this->notes);
	printf("%10d us  %s returned %d in thread %d\n\n", this->took / 1000, probefunc, arg1, tid);
}

pid$target:$1:$2:return
/this->notes && this->took >= $3 * 1000000LL/
{
	commit(this->notes);
	self->notes = 0;
}

pid$target:$1:$2:return
/this->notes && self->notes/
{
	discard(this->notes);
	self->notes = 0;
}
