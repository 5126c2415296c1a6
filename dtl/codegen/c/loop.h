/*
 * Loops. The verifier must see no jump backwards, and a walk of the stack leaves no level of calls
 * to spare. So a clause that has loops is itself the callback of bpf_loop: at the end of a turn it
 * notes where to resume, and returns. All its loops, however nested, share that one bpf_loop.
 */
#ifndef DTL_LOOP_H
#define DTL_LOOP_H

#include "script.h"

#define DTL_AGAIN 0xfe /* a clause returns this at the end of a turn */
#define DTL_CLOCKED_TURNS 1024
#define DTL_LONGEST_LOOP 1000000000 /* nanoseconds */

/* Gives what a clause without loops would return. A function would keep a second copy of `f`. */
#define DTL_RUN_LOOPS(clause) ({ \
	struct dtl_firing *context; \
	DTL_FORGET(); \
	context = f; \
	DTL_SCRIPT->resume = DTL_SCRIPT->outcome = 0; \
	bpf_loop(DTL_CONST(maxloops) + 1, clause, &context, 0); \
	f = context; \
	DTL_SCRIPT->outcome; \
})

/*
 * Many probes run with interrupts off, so a high maxloops and a slow body could hang the machine.
 * A short loop never reads the clock.
 */
DTL_INLINE int dtl_loops_overdue(struct dtl_firing *f)
{
	u64 now;

	if (DTL_SCRIPT->turns % DTL_CLOCKED_TURNS)
		return 0;
	now = bpf_ktime_get_ns();
	if (DTL_SCRIPT->turns == DTL_CLOCKED_TURNS)
		DTL_SCRIPT->loops_deadline = now + DTL_LONGEST_LOOP;
	return now > DTL_SCRIPT->loops_deadline;
}

#endif
