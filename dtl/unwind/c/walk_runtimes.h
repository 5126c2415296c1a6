/*
 * The walk's side of runtime.h. dtl/unwind/library.py defines these in front of the unit. Each of
 * the last five has a bit for each runtime of its kind; Traits in dtl/unwind/runtime.py has the kinds.
 *
 *     CALL_HOOK(f, number, all)   calls a runtime's hook; `all` is true in the walk for jstack()
 *     NAMING_RUNTIMES, STEPPING_RUNTIMES, GENERATING_RUNTIMES, CHAINED_RUNTIMES, ANCHORED_RUNTIMES
 */
#ifndef DTL_WALK_RUNTIMES_H
#define DTL_WALK_RUNTIMES_H

#include "fire.h"
#include "runtime.h"
#include "walk_store.h"

#define SPARE_HOOK_CALLS 4096 /* in one walk, beyond one for each frame that it may have */
#define NO_GENERATOR WORD_TAGS
#define IS_AMONG(runtimes, number) ((u64)(runtimes) >> (number) & 1)

DTL_IMPORT(dtl_identify_process, struct dtl_firing *f);
DTL_IMPORT(dtl_meet_runtime, struct dtl_firing *f);
DTL_IMPORT(dtl_find_instance, struct dtl_firing *f, u64 runtimes);
DTL_IMPORT(dtl_append_runtime_frame, struct dtl_firing *f);

DTL_INLINE u64 *told_set(u64 id)
{
	return ((struct told_ids *)DTL_DATA(told_ids))->sets[id >> 1 & (TOLD_SETS - 1)];
}

DTL_INLINE int is_told(u64 id)
{
	u64 *set = told_set(id);

#pragma nounroll
	for (int way = 0; way < TOLD_WAYS; way++)
		if (DTL_SHARED(set[way]) == id)
			return 1;
	return 0;
}

/*
 * Sends Python a notice, which begins with its id. It is in the ring before a stack has the id.
 * False if the ring is full.
 */
DTL_INLINE int tell(u64 *notice, u64 size)
{
	u64 *set = told_set(*notice);

	if (bpf_ringbuf_output(DTL_MAP(runtime_notices), notice, size, 0))
		return 0;
	if (is_told(*notice))
		return 1;
#pragma unroll
	for (int way = TOLD_WAYS - 1; way; way--)
		DTL_SHARED(set[way]) = DTL_SHARED(set[way - 1]);
	DTL_SHARED(set[0]) = *notice;
	return 1;
}

DTL_FUNCTION(dtl_is_told, u64 id)
{
	return is_told(id);
}

/* True if it was sent. A function's notice is of no use before that of its instance. */
DTL_FUNCTION(dtl_describe_code, struct dtl_firing *f, u64 size)
{
	DTL_OPAQUE(size);
	if (f && size <= DESCRIPTION_BYTES && is_told(call_of(f)->code.head.instance))
		return tell(&call_of(f)->code.head.id, sizeof(struct code_head) + size);
	return 0;
}

/* Sets the pid, and the addresses of the key. */
DTL_FUNCTION(dtl_identify_process, struct dtl_firing *f)
{
	struct instance_key *key;
	u64 mm;

	if (!f)
		return 0;
	key = &call_of(f)->process.key;
	mm = walk_of(f)->stamp.mm;
	key->start_code = DTL_KERNEL(u64, mm + DTL_OFFSET(mm_struct, start_code));
	key->end_code = DTL_KERNEL(u64, mm + DTL_OFFSET(mm_struct, end_code));
	key->start_stack = DTL_KERNEL(u64, mm + DTL_OFFSET(mm_struct, start_stack));
	call_of(f)->pid = dtl_pid(f);
	return 0;
}

/* Clears the state of the runtime at hand, and sees to it that Python knows of the instance. */
DTL_FUNCTION(dtl_meet_runtime, struct dtl_firing *f)
{
	struct instance_notice *notice;
	struct runtime_state *state;
	struct runtime_call *call;
	u64 hash;

	if (!f)
		return 0;
	call = call_of(f);
	notice = &call->process;
	state = state_of_runtime(f);
#pragma unroll
	for (int n = 0; n < RUNTIME_STATE_WORDS; n++)
		DTL_SHARED(state->words[n]) = 0;
	if (call->number && !IS_AMONG(NAMING_RUNTIMES, call->number))
		return 0;
	hash = mixed(mixed(0, walk_of(f)->stamp.process_start), walk_of(f)->stamp.exec_count);
	state->instance = id_of_hash(mixed(mixed(hash, call->pid), call->number));
	if (is_told(state->instance))
		return 0;
	notice->id = notice->instance = state->instance;
	notice->key.pid = call->pid;
	notice->key.runtime = call->number;
	notice->module = call->module;
	notice->origin = call->origin;
	tell(&notice->id, sizeof(*notice));
	return 0;
}

/* Makes the first of these runtimes that the process has the one at hand. Gives its number, or 0. */
DTL_FUNCTION(dtl_find_instance, struct dtl_firing *f, u64 runtimes)
{
	if (!f || !(f = dtl_as_map_value(f)))
		return 0;
#pragma nounroll
	for (u32 number = 1; number < WORD_TAGS; number++) {
		struct runtime_instance *instance;

		if (IS_AMONG(runtimes, number) && (instance = row_of_instance(f, number))) {
			call_of(f)->module = instance->module;
			call_of(f)->origin = instance->origin;
			return number;
		}
	}
	return 0;
}

DTL_INLINE u64 length_of_frame(struct runtime_call *call)
{
	return call->frame >> WORD_LENGTH_SHIFT & MOST_FRAME_WORDS;
}

/* The chunk has room for the frame. */
DTL_FUNCTION(dtl_append_runtime_frame, struct dtl_firing *f)
{
	struct runtime_call *call;
	union chunk *chunk;
	u64 slot, length;

	if (!f)
		return 0;
	call = call_of(f);
	chunk = &walk_of(f)->chunk;
	slot = chunk->count;
	length = length_of_frame(call);
	chunk->count = slot + 1 + length;
#pragma unroll
	for (u64 n = 0; n <= MOST_FRAME_WORDS; n++, slot++) {
		DTL_OPAQUE(slot);
		if (n > length || slot >= CHUNK_WORDS)
			break;
		chunk->words[slot] = n ? call->words[n - 1] : call->frame;
	}
	return 0;
}

/* Bit 0 of `met`, which no runtime has, says that the process has been identified. */
DTL_INLINE void identify_process(struct dtl_firing *f)
{
	if (NAMING_RUNTIMES && !(call_of(f)->met & 1)) {
		call_of(f)->met |= 1;
		dtl_identify_process(f);
	}
}

/* The number of the runtime that generated the process's anonymous code, or 0. */
DTL_INLINE u64 find_generator(struct dtl_firing *f)
{
	struct runtime_call *call = call_of(f);

	if (!GENERATING_RUNTIMES)
		return 0;
	if (!call->generator) {
		identify_process(f);
		call->generator = dtl_find_instance(f, GENERATING_RUNTIMES) ?: NO_GENERATOR;
		call->generator_module = call->module;
		call->generator_origin = call->origin;
		if (call->generator == NO_GENERATOR) {
			/* Python will look for a runtime among the files of the process. */
			call->number = 0;
			dtl_meet_runtime(f);
		}
	}
	call->module = call->generator_module;
	call->origin = call->generator_origin;
	return call->generator % NO_GENERATOR;
}

/* Whether the hook is to be called for the frame at hand, whose rule names a runtime. */
DTL_INLINE int begin_hook(struct dtl_firing *f, int all)
{
	struct runtime_call *call = call_of(f);
	struct walk *w = walk_of(f);
	u64 bit = 1ull << w->rule.runtime;

	call->number = w->rule.runtime;
	call->part = w->rule.part;
	call->repeats = 0;
	if (w->purpose == WALK_MACHINE_FRAMES && bit & NAMING_RUNTIMES & ~WALK_TOTALS->runtimes_passed)
		WALK_TOTALS->runtimes_passed |= bit;
	return all || bit & STEPPING_RUNTIMES;
}

/* One call of the hook of the runtime at hand, with any frame that it gives stored. */
DTL_INLINE u64 run_hook(struct dtl_firing *f, int all)
{
	struct runtime_call *call = call_of(f);
	struct walk *w = walk_of(f);
	u64 verdict;

	call->frame = 0;
	if (++call->calls > w->limit + SPARE_HOOK_CALLS)
		return END_BAD_RUNTIME;
	if (!IS_AMONG(call->met, call->number)) {
		call->met |= 1 << call->number;
		identify_process(f);
		dtl_meet_runtime(f);
	}
	/* Anonymous code beyond this frame is the runtime's, even before Python knows the process. */
	if (IS_AMONG(GENERATING_RUNTIMES, call->number)) {
		call->generator = call->number;
		call->generator_module = call->module;
		call->generator_origin = call->origin;
	}
	verdict = CALL_HOOK(f, call->number, all);
	call->repeats++;
	if (NAMING_RUNTIMES && call->frame) {
		if (w->chunk.count + length_of_frame(call) >= CHUNK_WORDS)
			dtl_close_chunk(f);
		dtl_append_runtime_frame(f);
		call->added++;
	}
	return verdict;
}

/*
 * An interpreter's frames lie in the heap, of which a snapshot has nothing. So a deferred walk
 * drains them now: it calls the hook as if at one native frame of the interpreter after another,
 * until it has no more to give. Python puts each group in its place as it finishes the walk.
 * False if there is no such runtime in the process.
 */
DTL_INLINE int begin_drain(struct dtl_firing *f)
{
	struct runtime_call *call = call_of(f);

	identify_process(f);
	call->number = dtl_find_instance(f, CHAINED_RUNTIMES);
	call->part = PART_INTERPRETER;
	call->repeats = call->added = call->drained = 0;
	return call->number != 0;
}

/* Generated code cannot be walked in a snapshot either. False if no runtime here has anchors. */
DTL_INLINE int begin_seeking(struct dtl_firing *f)
{
	struct runtime_call *call = call_of(f);

	identify_process(f);
	call->number = dtl_find_instance(f, ANCHORED_RUNTIMES);
	call->part = PART_GENERATED;
	call->repeats = 0;
	return call->number != 0;
}

/* Takes the verdict of one call of the hook. False when the drain is over. */
DTL_INLINE int go_on_draining(struct dtl_firing *f, u64 verdict)
{
	struct runtime_call *call = call_of(f);
	u64 limit = walk_of(f)->limit;

	call->drained += call->frame != 0;
	if (verdict == RUNTIME_AGAIN && call->drained < limit)
		return 1;
	if (!call->added)
		return 0;
	add_word(f, WORD_BOUNDARY | call->number << WORD_TAG_SHIFT);
	call->repeats = call->added = 0;
	return verdict == RUNTIME_UNWIND && call->drained < limit;
}

#endif
