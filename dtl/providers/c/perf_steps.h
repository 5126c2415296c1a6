/* Probes that fire at each step of one of perf's software counters. */
#ifndef DTL_PERF_STEPS_H
#define DTL_PERF_STEPS_H

#include "events.h"
#include "unseen.h"

#define STEP_CPUS 1024
#define STEP_COUNTERS 8 /* a counter's row is its PERF_COUNT_SW_ number */

#define COUNTER_MIGRATIONS 4
#define COUNTER_MINOR_FAULTS 5
#define COUNTER_MAJOR_FAULTS 6

/* It is read directly, since bpf_perf_prog_read_value also works out two times, at a far higher cost. */
DTL_INLINE u64 steps_so_far(void *context)
{
	u64 address = (u64)context;

	DTL_OPAQUE(address);
	address = DTL_KERNEL(u64, address + DTL_OFFSET(bpf_perf_event_data_kern, event));
	return DTL_KERNEL(u64, address + DTL_OFFSET(perf_event, count));
}

/*
 * The kernel passes over a counter's program, and keeps no tally of it, while a thread that was
 * preempted on this CPU is working on any BPF map. The counter itself shows the gap.
 */
DTL_INLINE void count_skipped_steps(void *context, u32 counter)
{
	u32 row = bpf_get_smp_processor_id() * STEP_COUNTERS + counter;
	u64 *last = bpf_map_lookup_elem(DTL_MAP(perf_steps), &row);
	u64 count;

	if (!last)
		return;
	count = steps_so_far(context);
	if (*last && count > *last + 1)
		drop_firings(count - *last - 1);
	*last = count;
}

/* The context is a struct bpf_perf_event_data: the registers, the period, and an address. */
DTL_INLINE u64 address_of_step(u64 *context)
{
	return context[DTL_REGS + 1];
}

/* The kernel's stack begins at the registers, and is empty if they are the process's. */
DTL_INLINE void finish_step(struct dtl_firing *f, void *context, struct enabling *probe)
{
	if (probe->needs & DTL_NEEDS_KERNEL_STACK)
		take_kernel_stack(f, context, 0);
	dtl_fire(f, probe->probe, probe->group);
	dtl_leave(f);
}

#endif
