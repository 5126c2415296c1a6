#!/usr/bin/env -S dtl -s
/*
 * Which stack caused this slow read or write of a disk? The limit is in microseconds, 10000 by
 * default. A buffered write shows only if the program syncs it; otherwise the kernel writes it later.
 *
 *     dtl -s slowio.d -p PID [MICROSECONDS]
 */

#pragma D option quiet
#pragma D option defaultargs

inline int64_t limit = ($1 ? $1 : 10000) * 1000LL;

/* A transfer ends in an interrupt or in another thread, so its cause is saved under its address. */
io:::start
/targeted/
{
	started[arg0] = timestamp;
	thread[arg0] = tid;
	cause[arg0] = jstack();
}

io:::done
/started[arg0] && timestamp - started[arg0] >= limit/
{
	printf("\n%s of %d bytes on %s took %d us for thread %d: %s%k",
	    args[0]->b_flags & B_READ ? "read" : "write", args[0]->b_bcount, args[1]->dev_statname,
	    (timestamp - started[arg0]) / 1000, thread[arg0], args[2]->fi_pathname, cause[arg0]);
}

io:::done
/started[arg0]/
{
	started[arg0] = 0;
	thread[arg0] = 0;
	cause[arg0] = 0;
}
