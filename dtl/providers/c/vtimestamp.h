/*
 * A thread's CPU time. The kernel's own count is exact only at a context switch, and otherwise up
 * to a tick old. So each switch leaves an anchor, and the time since then is added to it.
 */
#include "fire.h"

struct anchor {
	u64 since; /* 0 if there is none */
	u64 runtime; /* the kernel's count then */
	u64 stolen;
};

struct processor {
	u64 running; /* the task that the anchor is for */
	u64 leaving; /* the one before it, whose count is exact */
	struct anchor anchor;
	u64 unused[3];
};

struct thread_clock {
	u64 latest; /* no answer is less than the one before */
	/* A thread that was already running anchors itself, on an old count. Its error is kept. */
	struct anchor own;
	u64 error;
};

DTL_INLINE struct processor *this_processor(void)
{
	u32 cpu = bpf_get_smp_processor_id();

	return bpf_map_lookup_elem(DTL_MAP(processors), &cpu);
}

DTL_INLINE struct thread_clock *thread_clock(u64 flags)
{
	return bpf_task_storage_get(DTL_MAP(thread_clocks), bpf_get_current_task_btf(), NULL, flags);
}

DTL_INLINE u64 runtime_of(u64 task)
{
	return DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, se) +
				       DTL_OFFSET(sched_entity, sum_exec_runtime));
}

/* The time on the task's CPU that the kernel has charged to a hypervisor or to interrupts. */
DTL_INLINE u64 stolen_from(u64 task)
{
	u64 queue;

	if (DTL_OFFSET(sched_entity, cfs_rq) == DTL_MISSING)
		return 0;
	queue = DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, se) + DTL_OFFSET(sched_entity, cfs_rq));
	queue = DTL_KERNEL(u64, queue + DTL_OFFSET(cfs_rq, rq));
	return DTL_KERNEL(u64, queue + DTL_OFFSET(rq, clock)) -
	       DTL_KERNEL(u64, queue + DTL_OFFSET(rq, clock_task));
}

DTL_INLINE void drop_anchor(struct anchor *anchor, u64 task)
{
	anchor->runtime = runtime_of(task);
	anchor->stolen = stolen_from(task);
	anchor->since = bpf_ktime_get_ns();
}

/* The two clocks behind `stolen` are not read at one instant, so a wild difference is ignored. */
DTL_INLINE u64 time_from(struct anchor *anchor, u64 task)
{
	u64 stolen = stolen_from(task) - anchor->stolen, elapsed = bpf_ktime_get_ns() - anchor->since;

	return anchor->runtime + (stolen < elapsed ? elapsed - stolen : elapsed);
}

DTL_PROGRAM(dtl_anchor_clocks, u64 *context)
{
	struct processor *processor = this_processor();
	struct thread_clock *clock;
	u64 previous = context[1], next = context[2];

	if (!processor)
		return 0;
	if (processor->running != previous && (clock = thread_clock(0)) && clock->own.since) {
		clock->error = time_from(&clock->own, previous) - runtime_of(previous);
		clock->own.since = 0;
	}
	processor->leaving = previous;
	processor->running = next;
	drop_anchor(&processor->anchor, next);
	return 0;
}

/* 0 if the thread was switched out meanwhile, as a uprobe's program can be. */
DTL_INLINE u64 read_clock(struct thread_clock *clock, u64 task)
{
	struct processor *processor = this_processor();
	u64 since, time;

	if (!processor)
		return 0;
	since = DTL_SHARED(processor->anchor.since);
	if (DTL_SHARED(processor->running) == task) {
		time = time_from(&processor->anchor, task) + clock->error;
	} else if (DTL_SHARED(processor->leaving) == task) {
		time = runtime_of(task) + clock->error;
	} else {
		if (!clock->own.since)
			drop_anchor(&clock->own, task);
		time = time_from(&clock->own, task);
	}
	return processor == this_processor() && since == DTL_SHARED(processor->anchor.since) ? time : 0;
}

DTL_FUNCTION(dtl_vtimestamp, struct dtl_firing *f)
{
	u64 task = bpf_get_current_task(), time;
	struct thread_clock *clock;

	if (!f)
		return 0;
	if (f->task || !(clock = thread_clock(BPF_STORAGE_CREATE)))
		return runtime_of(dtl_task(f)) ?: 1;
	time = read_clock(clock, task) ?: read_clock(clock, task);
	if (time > clock->latest)
		clock->latest = time;
	return clock->latest ?: 1; /* scripts take 0 for "not set" */
}
