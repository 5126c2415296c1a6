/*
 * Gives each distinct kernel stack an id: a hash of its frames, with their number in the low byte.
 * dtl/collect/kernel_stacks.py reads them back.
 */
#include "fire.h"

#define DEPTH_BITS 8
#define DROPPED 0xff
#define ATTEMPTS 3 /* ids that a stack may try, if others have taken the first */
#define MIXER 0x9e3779b97f4a7c15 /* 2**64 over the golden ratio, as in Fibonacci hashing */

struct kernel_stack_totals {
	u64 drops, stored;
};

#define TOTALS ((struct kernel_stack_totals *)DTL_DATA(kernel_stack_totals))

struct comparison {
	u64 *frames;
	u64 *stored;
	u64 id;
};

DTL_STATIC(dtl_kstack_mix, u64 n, struct comparison *state)
{
	DTL_OPAQUE(n);
	if (n >= DTL_KERNEL_FRAMES)
		return 1;
	state->id = (state->id ^ state->id >> 29 ^ state->frames[n]) * MIXER;
	return 0;
}

/* Stops at a frame that differs. The turn after the last frame runs only if none did. */
DTL_STATIC(dtl_kstack_compare, u64 n, struct comparison *state)
{
	DTL_OPAQUE(n);
	if (n >= DTL_KERNEL_FRAMES)
		return 1;
	return state->frames[n] != state->stored[n] ? 1 : 0;
}

DTL_FUNCTION(dtl_kstack, struct dtl_firing *f, u64 frames)
{
	struct comparison state;

	if (!f)
		return DROPPED;
	state.id = f->slot; /* as dtl_as_map_value does, but with no further word of stack */
	if (!(f = bpf_map_lookup_elem(DTL_MAP(firings), &state.id)))
		return DROPPED;
	if (frames > f->kernel_depth)
		frames = f->kernel_depth;
	if (!frames)
		return 1 << DEPTH_BITS;
	state = (struct comparison){f->kernel_stack, NULL, 0};
	bpf_loop(frames, DTL_CALLBACK(dtl_kstack_mix), &state, 0);
	state.id = state.id >> DEPTH_BITS << DEPTH_BITS | frames;
#pragma unroll
	for (int attempt = 0; attempt < ATTEMPTS; attempt++, state.id += 1 << DEPTH_BITS) {
		if (!(state.stored = bpf_map_lookup_elem(DTL_MAP(kernel_stacks), &state.id))) {
			if (!bpf_map_update_elem(DTL_MAP(kernel_stacks), &state.id, state.frames, BPF_NOEXIST)) {
				__sync_fetch_and_add(&TOTALS->stored, 1);
				return state.id;
			}
			if (!(state.stored = bpf_map_lookup_elem(DTL_MAP(kernel_stacks), &state.id)))
				break;
		}
		if (bpf_loop(frames + 1, DTL_CALLBACK(dtl_kstack_compare), &state, 0) > frames)
			return state.id;
	}
	__sync_fetch_and_add(&TOTALS->drops, 1);
	return DROPPED;
}
