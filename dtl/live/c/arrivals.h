/* Tells dtl of a process that has become a target by itself; see dtl/live/arrivals.py. */
#ifndef DTL_ARRIVALS_H
#define DTL_ARRIVALS_H

#include "stops.h"

struct arrival {
	u32 pid;
	u32 tid; /* of the thread that was stopped */
	u32 ticket; /* of its stop, or 0 */
	u32 unused;
};

/* A tracer would see the stop, and the others would act on it. */
DTL_INLINE int can_be_stopped(u64 task)
{
	return !is_traced(task) && !is_shell_job(task) && !parent_mirrors_stops(task);
}

/* dtl may be waiting for such a process, a compiler, and so be unable to end its stop. */
DTL_INLINE int is_dtls_child(u64 task)
{
	return dtl_task_pid(parent_of(task)) == DTL_CONST(own_pid);
}

/* To be called once the report has its room, since without one nobody would end the stop. */
DTL_INLINE void describe_arrival(struct arrival *arrival, u32 pid, int stop)
{
	arrival->pid = pid;
	arrival->tid = dtl_task_tid(bpf_get_current_task());
	arrival->ticket = stop ? stop_for_dtl(pid) : 0;
}

#endif
