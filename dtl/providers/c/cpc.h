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
	count_skipped_firings(context, bpf_get_attach_cookie(context) >> 32);
	fire_sample(context, DTL_CONST(cpc_kernel_stacks));
	return 0;
}
