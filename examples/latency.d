#!/usr/bin/env -S dtl -s
/*
 * How long do calls take? A histogram in microseconds for each function that matches.
 *
 *     dtl -s latency.d -p PID MODULE FUNCTION
 *     dtl -s latency.d -p PID libsqlite3 'sqlite3_step'
 */

#pragma D option quiet

/* Each function has its own depth, so one that a panic or an exception ends upsets no other. */
self int depth[string];
self uint64_t started[string, int];

pid$target:$1:$2:entry
{
	self->started[probefunc, ++self->depth[probefunc]] = timestamp;
}

pid$target:$1:$2:return
/self->depth[probefunc]/
{
	this->depth = self->depth[probefunc]--;
	@microseconds[probefunc] = quantize((timestamp - self->started[probefunc, this->depth]) / 1000);
	self->started[probefunc, this->depth] = 0;
}
