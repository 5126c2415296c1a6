/* The sched provider. dtl/providers/sched.py defines each probe's row, as ROW_ON_CPU and so on. */
#include "events.h"

#define PROBE(row) enabled(DTL_MAP(sched_probes), row)

DTL_PROGRAM(dtl_sched_switch, u64 *context)
{
	u64 next = context[2];
	struct enabling *probe;
	struct dtl_firing *f;

	if ((probe = PROBE(ROW_OFF_CPU)) && current_is_visible())
		fire_event(context, probe, next, next, 0);
	if (DTL_CONST(has_sched_exit))
		return 0;
	/* The outgoing thread is still running, so only what the firing's task gives is right. */
	if ((probe = PROBE(ROW_ON_CPU)) && dtl_visible(next) &&
	    (f = begin_event(DTL_HOOK_TRACEPOINT))) {
		f->task = next;
		finish_event(f, context, probe);
	}
	return 0;
}

/* Since Linux 6.16: the end of the scheduler, in the incoming thread. */
DTL_PROGRAM(dtl_sched_exit, u64 *context)
{
	if ((u8)context[0] && current_is_visible())
		fire_event(context, PROBE(ROW_ON_CPU), 0, 0, 0);
	return 0;
}

/* Unlike sched_wakeup, sched_waking always runs in the thread that wakes the other. */
DTL_PROGRAM(dtl_sched_waking, u64 *context)
{
	u64 woken = context[0];

	if (both_are_visible(woken))
		fire_event(context, PROBE(ROW_WAKEUP), woken, woken, 0);
	return 0;
}
