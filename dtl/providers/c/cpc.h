/* The cpc provider. The cookie is the probe and its group. */
#include "perf_steps.h"

/* A row of cpc_counts, for each probe of a software event on each CPU. */
struct cpc_count {
	u64 period;
	u64 last; /* how many firings were due when the program last ran, or 0 */
};

/* As count_skipped_steps, for any period. */
DTL_INLINE void count_skipped_firings(void *context, u64 probe)
{
	u64 key = probe << 32 | bpf_get_smp_processor_id(), due;
	struct cpc_count *count = bpf_map_lookup_elem(DTL_MAP(cpc_counts), &key);

	if (!count)
		return;
	due = steps_so_far(context) / count->period;
	if (count->last && due > count->last + 1)
		drop_firings(due - count->last - 1);
	count->last = due;
}

DTL_PROGRAM(dtl_cpc, u64 *context)
{
	u64 pc = context[DTL_REG_PC], cookie = bpf_get_attach_cookie(context);
	int in_kernel = (s64)pc < 0;
	struct dtl_firing *f;

	count_skipped_firings(context, cookie >> 32);
	if (!current_is_visible() || !(f = begin_event(DTL_HOOK_SAMPLE)))
		return 0;
	set_argument(f, 0, in_kernel ? pc : 0);
	set_argument(f, 1, in_kernel ? 0 : pc);
	if (in_kernel && DTL_CONST(cpc_kernel_stacks))
		take_kernel_stack(f, context, 0);
	dtl_fire(f, cookie >> 32, cookie);
	dtl_leave(f);
	return 0;
}
