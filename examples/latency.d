#!/usr/bin/env -S dtl -s
/*
 * How long do calls take? A histogram in microseconds for each function that matches.
 *
 *     dtl -s latency.d -p PID MODULE FUNCTION
 *     dtl -s latency.d -p PID libsqlite3 'sqlite3_step'
 */

#pragma D option quiet

self int depth;
self uint64_t started[int];

pid$target:$1:$2:entry
{
	self->started[++self->depth] = timestamp;
}

pid$target:$1:$2:return
/self->depth/
{
	@microseconds[probefunc] = quantize((timestamp - self->started[self->depth]) / 1000);
	self->started[self->depth--] = 0;
}
