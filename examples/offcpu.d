#!/usr/bin/env -S dtl -s
/*
 * Why is it not running? Nanoseconds that threads spent off the CPU, asleep or waiting for their
 * turn, by the stack that they had when they left it. A wait that began before the trace, or
 * outlasts it, counts for the part that lies within.
 *
 *     dtl -s offcpu.d -p PID -o offcpu.html
 */

#pragma D option quiet

/* By tid and not self->, which on-cpu cannot reach before Linux 6.16. */
wall-start,
sched:::off-cpu
/targeted && curlwpsinfo->pr_state != SZOMB/
{
	left[tid] = timestamp;
	stack_of[tid] = jstack();
}

/*
 * A thread that is running is not waiting, and nor is a command that dtl has yet to let go. This
 * comes second, so that it also sees a thread that has woken in the meantime.
 */
wall-start
/curthread->on_cpu || (curthread->ptrace && curlwpsinfo->pr_state == SSTOP)/
{
	left[tid] = 0;
	stack_of[tid] = 0;
}

sched:::on-cpu,
wall-end
/left[tid]/
{
	@offcpu_ns[stack_of[tid]] = sum(timestamp - left[tid]);
	left[tid] = 0;
	stack_of[tid] = 0;
}
