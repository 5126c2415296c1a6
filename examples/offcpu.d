#!/usr/bin/env -S dtl -s
/*
 * Why is it not running? Nanoseconds that threads spent off the CPU, asleep or waiting for their
 * turn, by the stack that they had when they left it.
 *
 *     dtl -s offcpu.d -p PID -o offcpu.html
 */

#pragma D option quiet

sched:::off-cpu
/pid == $target/
{
	self->left = timestamp;
	self->stack = jstack();
}

sched:::on-cpu
/self->left/
{
	@offcpu_ns[self->stack] = sum(timestamp - self->left);
	self->left = 0;
}
