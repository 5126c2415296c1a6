#!/usr/bin/env -S dtl -s
/*
 * How long did the threads wait for a CPU? This is the time in which they were ready to run, and
 * something else was running.
 *
 *     dtl -s cpuwait.d -p PID
 */

#pragma D option quiet

uint64_t ready[lwpid_t];

/*
 * This fires in the thread that wakes the other, and again if the other is moved to a new CPU.
 * A thread that has nearly ended may have lost its id.
 */
sched:::enqueue
/args[0]->pr_lwpid && !ready[args[0]->pr_lwpid]/
{
	ready[args[0]->pr_lwpid] = timestamp;
}

sched:::on-cpu
/ready[tid]/
{
	this->us = (timestamp - ready[tid]) / 1000;
	ready[tid] = 0;
	if (targeted) {
		@us = quantize(this->us);
		@total[tid, curlwpsinfo->pr_name] = sum(this->us);
		@waits[tid, curlwpsinfo->pr_name] = count();
		@longest[tid, curlwpsinfo->pr_name] = max(this->us);
	}
}

END
{
	printa("\nmicroseconds in a wait%@d\n", @us);
	printf("%8s %-16s %12s %8s %12s\n", "THREAD", "NAME", "TOTAL US", "WAITS", "LONGEST US");
	printa("%8d %-16s %@12d %@8d %@12d\n", @total, @waits, @longest);
}
