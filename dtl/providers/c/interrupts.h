/* Whether a program runs in an interrupt, which has nothing to do with the thread that it stopped. */
#ifndef DTL_INTERRUPTS_H
#define DTL_INTERRUPTS_H

#include "dtl.h"

/* Bits of the kernel's preempt_count. Linux 7 moved the upper ones to make room for another count. */
#define SERVING_SOFTIRQ 0x100
#define HARDIRQ_OR_NMI 0x00ff0000
#define MOVED_HARDIRQ_OR_NMI 0x7f000000

/* This CPU's struct rq, or 0 in a kernel without CONFIG_FAIR_GROUP_SCHED. */
DTL_INLINE u64 run_queue(void)
{
	u64 entity = bpf_get_current_task() + DTL_OFFSET(task_struct, se);

	if (DTL_OFFSET(sched_entity, cfs_rq) == DTL_MISSING)
		return 0;
	return DTL_KERNEL(u64, DTL_KERNEL(u64, entity + DTL_OFFSET(sched_entity, cfs_rq)) +
				       DTL_OFFSET(cfs_rq, rq));
}

/*
 * Where this CPU's variables begin, or 0; add DTL_OFFSET(per_cpu, ...). The run queue is one of them.
 * bpf_this_cpu_ptr would need CONFIG_KALLSYMS_ALL.
 */
DTL_INLINE u64 per_cpu_base(void)
{
	u64 queue = run_queue();

	return queue && DTL_OFFSET(per_cpu, runqueues) != DTL_MISSING ?
		       queue - DTL_OFFSET(per_cpu, runqueues) : 0;
}

/* All bits are set if it cannot be found, so that no stack is wrongly taken for the cause's. */
DTL_INLINE u32 preempt_count(void)
{
#ifdef DTL_AARCH64
	return DTL_KERNEL(u32, bpf_get_current_task() + DTL_OFFSET(task_struct, thread_info) +
				       DTL_OFFSET(thread_info, preempt_count));
#else
	u64 base = per_cpu_base();

	if (base && DTL_OFFSET(per_cpu, __preempt_count) != DTL_MISSING)
		return DTL_KERNEL(u32, base + DTL_OFFSET(per_cpu, __preempt_count));
	if (base && DTL_OFFSET(per_cpu, pcpu_hot) != DTL_MISSING) /* Linux 6.2 to 6.14 */
		return DTL_KERNEL(u32, base + DTL_OFFSET(per_cpu, pcpu_hot) +
					       DTL_OFFSET(pcpu_hot, preempt_count));
	return -1;
#endif
}

/* 0 in a thread's own work. It differs between an interrupt and whatever that one interrupted. */
DTL_INLINE u32 interrupt_level(void)
{
	int moved = DTL_OFFSET(per_cpu, local_interrupt_disable_state) != DTL_MISSING;
	u64 own_count = DTL_OFFSET(task_struct, softirq_disable_cnt); /* under PREEMPT_RT */
	u32 level = preempt_count() & (SERVING_SOFTIRQ | (moved ? MOVED_HARDIRQ_OR_NMI : HARDIRQ_OR_NMI));

	if (own_count == DTL_MISSING)
		return level;
	return level | DTL_KERNEL(u32, bpf_get_current_task() + own_count) & SERVING_SOFTIRQ;
}

/* In a hardware interrupt, an NMI, or a softirq, wherever that runs. */
DTL_INLINE int in_interrupt(void)
{
	return interrupt_level() != 0;
}

#endif
