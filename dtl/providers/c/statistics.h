/* What vminfo and sysinfo share. Each probe stands for a statistic, and arg0 is what it grows by. */
#ifndef DTL_STATISTICS_H
#define DTL_STATISTICS_H

#include "bio.h"
#include "perf_steps.h"

DTL_INLINE void tally(void *context, struct enabling *probe, u64 amount)
{
	struct dtl_firing *f = probe ? begin_event(DTL_HOOK_TRACEPOINT) : NULL;

	if (!f)
		return;
	set_argument(f, 0, amount);
	finish_event(f, context, probe);
}

#endif
