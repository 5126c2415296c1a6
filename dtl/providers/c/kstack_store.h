/*
 * Gives each distinct kernel stack an id: a hash of its frames, with their number in the low byte.
 * dtl/collect/kernel_stacks.py reads them back.
 */
#include "fire.h"

#define DEPTH_BITS 8
#define DROPPED 0xff
#define ATTEMPTS 3 /* ids that a stack may try, if others have taken the first */
#define MIXER 0x9e3779b97f4a7c15 /* 2**64 over the golden ratio, as in Fibonacci hashing */

struct comparison {
	u64 *frames;
	u64 *stored;
	u64 result;
};

DTL_STATIC(dtl_kstack_mix, u64 n, struct comparison *state)
{
	DTL_OPAQUE(n);
	if (n >= DTL_KERNEL_FRAMES)
		return 1;
	state->result = (state->result ^ state->result >> 29 ^ state->frames[n]) * MIXER;
	return 0;
}

DTL_STATIC(dtl_kstack_compare, u64 n, struct comparison *state)
{
	DTL_OPAQUE(n);
	if (n >= DTL_KERNEL_FRAMES)
		return 1;
	state->result |= state->frames[n] ^ state->stored[n];
	return 0;
}

DTL_FUNCTION(dtl_kstack, struct dtl_firing *f, u64 frames)
{
	struct comparison state;
	u64 id;

	if (!f || !(f = dtl_as_map_value(f)))
		return DROPPED;
	if (frames > f->kernel_depth)
		frames = f->kernel_depth;
	if (!frames)
		return 1 << DEPTH_BITS;
	state = (struct comparison){f->kernel_stack, NULL, 0};
	bpf_loop(frames, DTL_CALLBACK(dtl_kstack_mix), &state, 0);
	id = state.result >> DEPTH_BITS << DEPTH_BITS | frames;
#pragma unroll
	for (int attempt = 0; attempt < ATTEMPTS; attempt++, id += 1 << DEPTH_BITS) {
		if (!(state.stored = bpf_map_lookup_elem(DTL_MAP(kernel_stacks), &id))) {
			if (!bpf_map_update_elem(DTL_MAP(kernel_stacks), &id, f->kernel_stack, BPF_NOEXIST))
				return id;
			if (!(state.stored = bpf_map_lookup_elem(DTL_MAP(kernel_stacks), &id)))
				break;
		}
		state.result = 0;
		bpf_loop(frames, DTL_CALLBACK(dtl_kstack_compare), &state, 0);
		if (!state.result)
			return id;
	}
	__sync_fetch_and_add((u64 *)DTL_DATA(kernel_stack_drops), 1);
	return DROPPED;
}
