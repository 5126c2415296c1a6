/*
 * The sched provider. dtl/providers/sched.py defines each probe's row, as ROW_ON_CPU and so on.
 *
 * In DTrace a run queue holds only the threads that wait for a CPU, whereas Linux's holds the running
 * one too. The probes keep DTrace's meaning, so that `enqueue` to `dequeue` is the wait.
 */
#include "calls.h"
#include "events.h"
#include "unseen.h"

#define PROBE(row) enabled(DTL_MAP(sched_probes), row)

#define EEXIST 17
#define TASK_ASLEEP 3 /* interruptibly or not */

DTL_INLINE int is_idle(u64 task)
{
	return !DTL_KERNEL(u32, task + DTL_OFFSET(task_struct, pid));
}

DTL_INLINE u32 cpu_of(u64 task)
{
	return DTL_KERNEL(u32, task + DTL_OFFSET(task_struct, thread_info) + DTL_OFFSET(thread_info, cpu));
}

/* What the running thread has to do with an event that is about another. */
enum role {
	BYSTANDER,
	CAUSE, /* the stack is its, but the event belongs to the other's cgroup */
	OWNER,
};

/*
 * A probe about one thread that fires in another. It does so wherever the first is visible, since
 * otherwise a wait that an outsider ends would have no end.
 */
DTL_INLINE void fire_about(void *context, struct enabling *probe, u64 task, u64 cpu, enum role role)
{
	struct dtl_firing *f = probe ? begin_event(DTL_HOOK_TRACEPOINT) : NULL;

	if (!f)
		return;
	set_argument(f, 0, task);
	set_argument(f, 1, task);
	set_argument(f, 2, cpu);
	if (role != OWNER)
		f->cgroup = dtl_cgroup_of(task);
	if (role == BYSTANDER || !current_is_visible())
		not_the_cause(f);
	finish_event(f, context, probe);
}

/* A thread that was preempted on its way to sleep is woken while it is still in the queue. */
DTL_INLINE void enqueue(void *context, u64 task)
{
	u8 queued = 1;

	if (!is_idle(task) && dtl_visible(task) &&
	    bpf_map_update_elem(DTL_MAP(queued), &task, &queued, BPF_NOEXIST) != -EEXIST)
		fire_about(context, PROBE(ROW_ENQUEUE), task, cpu_of(task), CAUSE);
}

DTL_INLINE void dequeue(void *context, u64 task)
{
	if (is_idle(task) || !dtl_visible(task))
		return;
	bpf_map_delete_elem(DTL_MAP(queued), &task);
	fire_about(context, PROBE(ROW_DEQUEUE), task, cpu_of(task), BYSTANDER);
}

/* A thread that leaves a CPU has been dequeued, whether or not the kernel reported that switch. */
DTL_INLINE void check_dequeued(u64 task)
{
	if (!bpf_map_delete_elem(DTL_MAP(queued), &task) && PROBE(ROW_DEQUEUE))
		drop_firings(1);
}

/* A signal can keep a thread from the sleep that it asked for, and only its own state shows that. */
DTL_INLINE int stays_runnable(u64 *context)
{
	return (u8)context[0] || !DTL_KERNEL(u32, context[1] + DTL_OFFSET(task_struct, __state));
}

DTL_PROGRAM(dtl_sched_switch, u64 *context)
{
	struct enabling *probe;
	struct dtl_firing *f;

	if ((probe = PROBE(ROW_SLEEP)) && context[3] & TASK_ASLEEP && !stays_runnable(context) &&
	    current_is_visible())
		fire_event(context, probe, 0, 0, 0);
	if ((probe = PROBE(ROW_PREEMPT)) && stays_runnable(context) && !is_idle(context[1]) &&
	    current_call() != NR_SCHED_YIELD && current_is_visible())
		fire_event(context, probe, 0, 0, 0);
	if (DTL_CONST(follows_queues)) {
		check_dequeued(context[1]);
		if (stays_runnable(context))
			enqueue(context, context[1]);
		dequeue(context, context[2]);
	}
	if ((probe = PROBE(ROW_OFF_CPU)) && current_is_visible())
		fire_event(context, probe, context[2], context[2], 0);
	if (DTL_CONST(has_sched_exit))
		return 0;
	/* The outgoing thread is still running, so only what the firing's task gives is right. */
	if ((probe = PROBE(ROW_ON_CPU)) && dtl_visible(context[2]) &&
	    (f = begin_event(DTL_HOOK_TRACEPOINT))) {
		f->task = context[2];
		finish_event(f, context, probe);
	}
	return 0;
}

/* Since Linux 6.16: the end of the scheduler, in the thread that runs next. */
DTL_PROGRAM(dtl_sched_exit, u64 *context)
{
	struct enabling *probe = PROBE((u8)context[0] ? ROW_ON_CPU : ROW_REMAIN_CPU);

	if (probe && current_is_visible())
		fire_event(context, probe, 0, 0, 0);
	return 0;
}

/* Unlike sched_wakeup, sched_waking always runs in the thread that wakes the other. */
DTL_PROGRAM(dtl_sched_waking, u64 *context)
{
	if (dtl_visible(context[0]))
		fire_about(context, PROBE(ROW_WAKEUP), context[0], 0, OWNER);
	return 0;
}

/* A thread can be woken before it has left its CPU. */
DTL_PROGRAM(dtl_sched_wakeup, u64 *context)
{
	if (!DTL_KERNEL(u8, context[0] + DTL_OFFSET(task_struct, on_cpu)))
		enqueue(context, context[0]);
	return 0;
}

DTL_PROGRAM(dtl_sched_wakeup_new, u64 *context)
{
	enqueue(context, context[0]);
	return 0;
}

/* A waiting thread is moved from one queue to another. */
DTL_PROGRAM(dtl_sched_migrate, u64 *context)
{
	u64 task = context[0];

	if (!bpf_map_lookup_elem(DTL_MAP(queued), &task) || cpu_of(task) == (u32)context[1])
		return 0;
	fire_about(context, PROBE(ROW_DEQUEUE), task, cpu_of(task), BYSTANDER);
	fire_about(context, PROBE(ROW_ENQUEUE), task, (u32)context[1], BYSTANDER);
	return 0;
}

DTL_PROGRAM(dtl_sched_surrender, u64 *context)
{
	if (!is_idle(context[0]) && dtl_visible(context[0]))
		fire_about(context, PROBE(ROW_SURRENDER), context[0], 0, CAUSE);
	return 0;
}

/* The tick is an interrupt, but is charged to the thread that it stops, so that one's stack stands. */
DTL_PROGRAM(dtl_sched_timer, u64 *context)
{
	u64 task = bpf_get_current_task();
	struct enabling *probe;
	struct dtl_firing *f;

	if (context[0] != per_cpu_base() + DTL_OFFSET(per_cpu, tick_cpu_sched) +
				  DTL_OFFSET(tick_sched, sched_timer))
		return 0;
	if ((probe = PROBE(ROW_TICK)) && !is_idle(task) && dtl_visible(task) &&
	    (f = begin_event(DTL_HOOK_TRACEPOINT))) {
		set_argument(f, 0, task);
		set_argument(f, 1, task);
		finish_in_thread(f, context, probe);
	}
	return 0;
}
