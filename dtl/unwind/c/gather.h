/* Copies out many rows of the map of stacks in one call, where Python would make one for each. */
#include "walk_state.h"

#define MOST_GATHERED 2048

struct gathering {
	u64 ids[MOST_GATHERED]; /* one that has no row becomes 0 */
	union chunk rows[MOST_GATHERED];
};

DTL_STATIC(dtl_gather_step, u64 step, void *unused)
{
	struct gathering *gathering = DTL_DATA(gathering);
	union chunk *row;

	DTL_OPAQUE(step);
	step &= MOST_GATHERED - 1;
	row = bpf_map_lookup_elem(DTL_MAP(stack_chunks), &gathering->ids[step]);
	if (row)
		gathering->rows[step] = *row;
	else
		gathering->ids[step] = gathering->rows[step].previous = 0;
	return 0;
}

/* context[0] is the count of the ids. */
DTL_PROGRAM(dtl_gather, u64 *context)
{
	u64 unused = 0;

	return bpf_loop(context[0], DTL_CALLBACK(dtl_gather_step), &unused, 0) == context[0];
}
