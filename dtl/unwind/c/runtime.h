/*
 * All that the hook of a runtime may use. docs/runtimes.md explains the interface as a whole.
 *
 *     DTL_FUNCTION(dtl_NAME_hook, struct dtl_firing *f)
 *
 * The walk calls it at each native frame whose code the runtime has claimed, before that frame is
 * added. In one call the hook adds at most one frame, and returns one of the verdicts below, or an
 * enum walk_end to end the walk. It asks to be called again, and so needs no loop of its own.
 * The frames that it adds take the native frame's place; if it adds none, the native frame stays.
 *
 * A hook may call functions, which may call no further ones. Each has 48 bytes of stack. All that
 * it reads from the target is untrusted, and any read can fail.
 */
#ifndef DTL_RUNTIME_H
#define DTL_RUNTIME_H

#include "walk_state.h"

enum runtime_verdict {
	RUNTIME_UNWIND = 0, /* this native frame is done; its rule leads to the caller */
	RUNTIME_AGAIN = END_SLOTS, /* call the hook again for the same native frame */
	RUNTIME_STEPPED, /* it is done, and runtime_step_to() has been given the caller */
};

DTL_IMPORT(dtl_is_told, u64 id);
DTL_IMPORT(dtl_describe_code, struct dtl_firing *f, u64 size);

DTL_INLINE struct runtime_call *call_of(struct dtl_firing *f)
{
	return &walk_of(f)->runtime;
}

/* The native frame at hand */

/* The Claim.part of its code, or PART_GENERATED. */
DTL_INLINE u64 runtime_part(struct dtl_firing *f)
{
	return call_of(f)->part;
}

/* How often the hook has been called for it before. */
DTL_INLINE u64 runtime_repeats(struct dtl_firing *f)
{
	return call_of(f)->repeats;
}

/* REG_PC, REG_SP, REG_FP or REG_SPARE; any other is 0, unless the frame was interrupted. */
DTL_INLINE u64 runtime_register(struct dtl_firing *f, u64 number)
{
	return register_value(walk_of(f), number);
}

/* Where it ends, which is its caller's stack pointer; 0 if its rule does not say so directly. */
DTL_INLINE u64 runtime_cfa(struct dtl_firing *f)
{
	struct walk *w = walk_of(f);
	u64 base = register_value(w, w->rule.base);

	if (!base || w->rule.kind != KIND_FRAME || w->rule.flags & INDIRECT)
		return 0;
	return base + w->rule.offset;
}

/* Whether it was stopped at any instruction, as by a sample or a signal, and not in a call. */
DTL_INLINE int runtime_is_interrupted(struct dtl_firing *f)
{
	return walk_of(f)->whole;
}

/* Whether there is no such frame at all, and so no registers: see Traits.CHAINED. */
DTL_INLINE int runtime_is_draining(struct dtl_firing *f)
{
	return walk_of(f)->stage == STAGE_DRAIN;
}

/*
 * Whether the frame has no table yet, and the hook is only to name the next generated frame, with
 * runtime_step_to(): see Traits.ANCHORED.
 */
DTL_INLINE int runtime_is_seeking(struct dtl_firing *f)
{
	return walk_of(f)->stage == STAGE_ANCHOR;
}

/* Whether interpreted frames are wanted, as by jstack(). Machine frames always are. */
DTL_INLINE int runtime_wants_interpreted(struct dtl_firing *f)
{
	return walk_of(f)->purpose == WALK_ALL_FRAMES;
}

/* Names the caller, where the frame's rule would not find it. Gives the verdict that says so. */
DTL_INLINE u64 runtime_step_to(struct dtl_firing *f, u64 pc, u64 sp, u64 fp)
{
	struct walk *w = walk_of(f);

	w->ra = pc;
	w->cfa = sp;
	w->fp = fp;
	call_of(f)->link = 0;
	return RUNTIME_STEPPED;
}

/* After that, on aarch64: the caller's link register, if it has not saved that in a frame yet. */
DTL_INLINE void runtime_give_link(struct dtl_firing *f, u64 link)
{
	call_of(f)->link = link;
}

/* Memory */

/*
 * Reads the target. Not 0 if that fails. The first attempt cannot fault, which spares it a search
 * of the kernel's memory areas, under a lock, to check the destination.
 */
DTL_INLINE long runtime_read(void *to, u32 size, u64 address)
{
	return bpf_probe_read_user(to, size, address) ? DTL_READ_USER(to, size, address) : 0;
}

DTL_INLINE struct runtime_state *state_of_runtime(struct dtl_firing *f)
{
	u64 number = call_of(f)->number;

	DTL_OPAQUE(number);
	return &call_of(f)->states[number & (WORD_TAGS - 1)];
}

/* RUNTIME_STATE_WORDS that last for one walk. They are zero at the hook's first call. */
DTL_INLINE void *runtime_state(struct dtl_firing *f)
{
	return state_of_runtime(f)->words;
}

/* RUNTIME_SCRATCH_BYTES that last while the hook is called for one native frame. */
DTL_INLINE void *runtime_scratch(struct dtl_firing *f)
{
	return call_of(f)->scratch;
}

DTL_INLINE struct runtime_file *row_of_file(struct dtl_firing *f)
{
	struct file_key key = { call_of(f)->module, call_of(f)->number };

	return bpf_map_lookup_elem(DTL_MAP(runtime_files), &key);
}

/* RuntimeFile.data. The verifier wants a test for NULL. */
DTL_INLINE void *runtime_file(struct dtl_firing *f)
{
	struct runtime_file *file = row_of_file(f);

	return file ? file->data : NULL;
}

/* Where an address of the runtime's file is in this process. */
DTL_INLINE u64 runtime_address(struct dtl_firing *f, u64 address)
{
	struct runtime_file *file = row_of_file(f);

	return file ? call_of(f)->origin - file->shift + address : 0;
}

/*
 * A child of fork has no row until Python has heard of it, and uses the one left under pid 0.
 * `f` must come from dtl_as_map_value().
 */
DTL_INLINE struct runtime_instance *row_of_instance(struct dtl_firing *f, u32 runtime)
{
	struct instance_key *key = &call_of(f)->process.key;
	struct runtime_instance *instance;

	key->runtime = runtime;
	key->pid = call_of(f)->pid;
	instance = bpf_map_lookup_elem(DTL_MAP(runtime_instances), key);
	key->pid = 0;
	return instance ?: bpf_map_lookup_elem(DTL_MAP(runtime_instances), key);
}

/* Instance.data(), or NULL while there is none. */
DTL_INLINE void *runtime_instance(struct dtl_firing *f)
{
	struct runtime_instance *instance = NULL;

	if ((f = dtl_as_map_value(f)))
		instance = row_of_instance(f, call_of(f)->number);
	return instance && instance->has_data ? instance->data : NULL;
}

DTL_INLINE u64 runtime_thread_pointer(void)
{
	return dtl_thread_pointer(bpf_get_current_task());
}

/*
 * Frames
 *
 * A function's name lies in the target, which may free it, or exit, before the stack is printed.
 * So a hook describes each function when it first meets it, and Python hears of it at once:
 *
 *     if (runtime_select_code(f, code, check) && !DTL_READ_USER(runtime_description(f), size, name))
 *             dtl_describe_code(f, size);
 *     runtime_add_frame(f, 1)[0] = position;
 *
 * A function that could not be described has no name, and is tried again at the next hit.
 */

DTL_INLINE u64 mixed(u64 hash, u64 word)
{
	hash = (hash ^ word) * MIX;
	return hash ^ hash >> 32;
}

/* Never 0. Two things get the same id with a chance of one in 2^55. */
DTL_INLINE u64 id_of_hash(u64 hash)
{
	return hash * MIX >> (64 - WORD_LENGTH_SHIFT) | 1;
}

/*
 * Says which function the next frame is in: `code` is as a rule its address, and `check` tells apart
 * functions that have had that address. True if it has yet to be described.
 */
DTL_INLINE int runtime_select_code(struct dtl_firing *f, u64 code, u64 check)
{
	struct code_head *notice = &call_of(f)->code.head;

	notice->instance = state_of_runtime(f)->instance;
	notice->code = code;
	notice->check = check;
	notice->id = id_of_hash(mixed(mixed(notice->instance, code), check));
	return walk_of(f)->storing && !dtl_is_told(notice->id);
}

/* DESCRIPTION_BYTES of room, for what Instance.describe() is to get. */
DTL_INLINE void *runtime_description(struct dtl_firing *f)
{
	return call_of(f)->code.description;
}

/* Adds a frame in the selected function. Gives `length` words to fill in, for Code.frames(). */
DTL_INLINE u64 *runtime_add_frame(struct dtl_firing *f, u64 length)
{
	struct runtime_call *call = call_of(f);

	call->frame = call->number << WORD_TAG_SHIFT | length << WORD_LENGTH_SHIFT;
	call->frame |= call->code.head.id;
	return call->words;
}

/* Leaves the native frame out though nothing takes its place, as for a trampoline. */
DTL_INLINE void runtime_hide_frame(struct dtl_firing *f)
{
	call_of(f)->added++;
}

/* Says that frames of the runtime belong here, and could not be had. */
DTL_INLINE void runtime_add_gap(struct dtl_firing *f)
{
	call_of(f)->frame = call_of(f)->number << WORD_TAG_SHIFT;
}

#endif
