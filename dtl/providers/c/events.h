/* Firing the probes of a provider whose probes are fixed; see dtl/providers/fixed.py. */
#ifndef DTL_EVENTS_H
#define DTL_EVENTS_H

#include "interrupts.h"
#include "task.h"

#define MOST_OFFERED 12 /* named values of one provider */

/* A row of a provider's table. `probe` is 0 unless the probe is enabled. */
struct enabling {
	u32 probe;
	u32 group;
	u32 needs;
	u8 slots[MOST_OFFERED]; /* for each value: 1 + its place in f->named, or 0 if none reads it */
};

DTL_INLINE struct enabling *enabled(void *table, u32 row)
{
	struct enabling *found = bpf_map_lookup_elem(table, &row);

	return found && found->probe ? found : NULL;
}

/* A firing whose arguments are all 0, or NULL. */
DTL_INLINE struct dtl_firing *begin_event(enum dtl_hook hook)
{
	struct dtl_firing *f = dtl_enter(hook);

	if (!f)
		return NULL;
#pragma unroll
	for (int n = 0; n < DTL_ARGS; n++)
		f->arg[n] = 0;
	return f;
}

DTL_INLINE void set_argument(struct dtl_firing *f, int n, u64 value)
{
	f->arg[n] = f->typed[n] = value;
}

/* Gives a named value, such as VALUE_PID. It is worked out only if a clause reads it. */
#define offer(f, probe, which, value) do { \
	u64 slot_ = (probe)->slots[which] - 1ull; \
	if (slot_ < DTL_NAMED_VALUES) { \
		(f)->named[slot_] = (value); \
		(f)->captured |= 1ull << slot_; \
	} \
} while (0)

DTL_INLINE void take_kernel_stack(struct dtl_firing *f, void *context, u64 skipped)
{
	long bytes = bpf_get_stack(context, f->kernel_stack, sizeof(f->kernel_stack), skipped);

	f->kernel_depth = bytes > 0 ? (u64)bytes / 8 : 0;
}

/* The program itself, and the kernel's bpf_trace_run that called it. */
#define TRACING_FRAMES 2

/* Up to two more frames lie between those and the tracepoint, depending on who else uses it. */
DTL_INLINE void take_stack_at_tracepoint(struct dtl_firing *f, void *context, void *code)
{
#pragma unroll
	for (int skipped = TRACING_FRAMES; skipped <= TRACING_FRAMES + 2; skipped++) {
		u64 block;

		take_kernel_stack(f, context, skipped);
		block = f->kernel_stack[0] / 16;
		if (!bpf_map_lookup_elem(code, &block))
			break;
	}
}

DTL_INLINE int current_is_visible(void)
{
	return dtl_visible(bpf_get_current_task());
}

/*
 * Says that the running thread only happens to be there, as at a completion or a receive. It has no
 * user stack then. If it is outside dtl's pid namespace, the idle task stands in for it.
 */
DTL_INLINE void not_the_cause(struct dtl_firing *f)
{
	f->bystander = 1;
	if (!f->task && !current_is_visible())
		f->task = DTL_KERNEL(u64, run_queue() + DTL_OFFSET(rq, idle));
}

/* For an event that never comes in an interrupt, such as a system call. */
DTL_INLINE void finish_in_thread(struct dtl_firing *f, void *context, struct enabling *probe)
{
	if (probe->needs & DTL_NEEDS_KERNEL_STACK)
		take_stack_at_tracepoint(f, context, DTL_MAP(tracing_code));
	dtl_fire(f, probe->probe, probe->group);
	dtl_leave(f);
}

/* Only a user stack depends on whether this is an interrupt, so only then is that looked up. */
DTL_INLINE void finish_event(struct dtl_firing *f, void *context, struct enabling *probe)
{
	if (probe->needs & DTL_NEEDS_USER_STACK && in_interrupt())
		f->bystander = 1;
	finish_in_thread(f, context, probe);
}

DTL_INLINE void fire_event(void *context, struct enabling *probe, u64 arg0, u64 arg1, u64 arg2)
{
	struct dtl_firing *f = probe ? begin_event(DTL_HOOK_TRACEPOINT) : NULL;

	if (!f)
		return;
	set_argument(f, 0, arg0);
	set_argument(f, 1, arg1);
	set_argument(f, 2, arg2);
	finish_event(f, context, probe);
}

/* For a perf event's sample, whose cookie is the probe and its group. */
DTL_INLINE void fire_sample(u64 *context, u64 takes_kernel_stacks)
{
	u64 pc = context[DTL_REG_PC], cookie = bpf_get_attach_cookie(context);
	int in_kernel = (s64)pc < 0;
	struct dtl_firing *f;

	if (!current_is_visible() || !(f = begin_event(DTL_HOOK_SAMPLE)))
		return;
	set_argument(f, 0, in_kernel ? pc : 0);
	set_argument(f, 1, in_kernel ? 0 : pc);
	if (in_kernel && takes_kernel_stacks)
		take_kernel_stack(f, context, 0);
	dtl_fire(f, cookie >> 32, cookie);
	dtl_leave(f);
}

/*
 * Whether an event between the running thread and another may be shown. A wakeup by a timer or a
 * device often runs in the idle task, which is in no pid namespace, and so counts as visible.
 */
DTL_INLINE int both_are_visible(u64 other)
{
	return dtl_visible(other) && (!bpf_get_current_pid_tgid() || current_is_visible());
}

#endif
