/*
 * Follows a thread's chain of frames. A group is the frames that one native frame of the
 * interpreter is running: one up to 3.10, and from 3.11 as many as called each other directly.
 */
#ifndef DTL_PYTHON_FRAMES_H
#define DTL_PYTHON_FRAMES_H

#include "python_state.h"

#define OWNED_BY_GENERATOR 1
#define OWNED_BY_INTERPRETER 3 /* this and any higher owner: the shim frame that ends a group */
#define LAST_OWNER 4
#define REFERENCE_TAGS 3 /* from 3.14, in the low bits of a frame's pointer to its code */
#define CFRAME_BYTES 24
#define COPIES_HEAD 8 /* before the entries of a _PyCodeArray */
#define CODE_UNIT 2

#define FRAMES_A_CALL 16
#define FARTHEST_SHIM 2048 /* frames; a longer group is cut short by the limit on a stack anyway */

DTL_IMPORT(dtl_python_find_cframe, struct dtl_firing *f);
DTL_IMPORT(dtl_python_find_shim, struct dtl_firing *f);
DTL_IMPORT(dtl_python_take_frame, struct dtl_firing *f);

/* The chain is broken. Outer native frames of the interpreter get gaps too, unless it is found again. */
DTL_INLINE u64 lose_chain(struct dtl_firing *f)
{
	struct python_walk *walk = runtime_state(f);

	walk->frame = walk->found = 0;
	runtime_add_gap(f);
	return RUNTIME_UNWIND;
}

DTL_INLINE u64 end_group(struct dtl_firing *f)
{
	struct python_walk *walk = runtime_state(f);

	if (has_cframes(f))
		walk->frame = 0;
	/* A drain ends at a group that adds nothing. */
	if (!STEP->added && runtime_is_draining(f))
		runtime_add_gap(f);
	return RUNTIME_UNWIND;
}

DTL_INLINE u64 start_over(struct dtl_firing *f)
{
	STEP->stage = FIND_THREAD;
	STEP->ahead = STEP->passed = 0;
	return RUNTIME_AGAIN;
}

/*
 * Each group has an anchor on the C stack, in the native frame that runs it. A sample can stop the
 * interpreter before it has linked its group or after it has unlinked it, and then the innermost
 * group is an outer native frame's. Gives -1, 0 or 1 for an anchor in an inner native frame, the one
 * at hand, or an outer one.
 */
DTL_INLINE int place_of_anchor(struct dtl_firing *f, u64 anchor)
{
	if (runtime_is_draining(f))
		return 0;
	if (anchor < runtime_register(f, REG_SP))
		return -1;
	return anchor > runtime_cfa(f) - 1; /* an unknown end is 0, which no anchor is then beyond */
}

/* In 3.11 and 3.12 the anchor is a _PyCFrame, which points to the group's first frame. */
DTL_FUNCTION(dtl_python_find_cframe, struct dtl_firing *f)
{
	struct python_walk *walk;
	int place;

	if (!f)
		return 0;
	walk = runtime_state(f);
	if (fetch(f, walk->cframe, CFRAME_BYTES)) {
		walk->cframe = 0;
		return lose_chain(f);
	}
	if (!MEMBER(u64, LAYOUT->cframe_frame)) { /* the root */
		walk->cframe = 0;
		return start_over(f);
	}
	if ((place = place_of_anchor(f, walk->cframe)) > 0)
		return RUNTIME_UNWIND;
	walk->cframe = MEMBER(u64, LAYOUT->cframe_previous);
	if (place < 0) {
		if (walk->is_aligned) /* the native walk has passed over a frame of the interpreter */
			runtime_add_gap(f);
		return start_over(f);
	}
	walk->frame = MEMBER(u64, LAYOUT->cframe_frame);
	walk->is_aligned = 1;
	STEP->stage = TAKE_FRAME;
	return GO_ON;
}

/*
 * From 3.13 the anchor is the shim frame at the group's far end. Looking ahead for it costs a read
 * a frame, so that is done only until one group has been matched with its native frame.
 */
DTL_FUNCTION(dtl_python_find_shim, struct dtl_firing *f)
{
	struct python_walk *walk;
	int place = 0;

	if (!f)
		return 0;
	walk = runtime_state(f);
	STEP->ahead = STEP->ahead ?: walk->frame;
#pragma nounroll
	for (int n = 0;; n++) {
		if (n == FRAMES_A_CALL)
			return RUNTIME_AGAIN;
		/* What is wrong with the chain is left for dtl_python_take_frame to find. */
		if (fetch(f, STEP->ahead, LAYOUT->frame_owner + 1) || ++STEP->passed > FARTHEST_SHIM)
			break;
		if (MEMBER(u8, LAYOUT->frame_owner) >= OWNED_BY_INTERPRETER) {
			place = place_of_anchor(f, STEP->ahead);
			break;
		}
		if (!(STEP->ahead = MEMBER(u64, LAYOUT->frame_previous)))
			break;
	}
	if (place > 0)
		return RUNTIME_UNWIND;
	if (place < 0) {
		walk->frame = MEMBER(u64, LAYOUT->frame_previous);
		return start_over(f);
	}
	walk->is_aligned = 1;
	STEP->stage = TAKE_FRAME;
	return GO_ON;
}

/* Brent's method: the landmark moves up to the frame at hand at each power of two. */
DTL_INLINE int closes_cycle(struct python_walk *walk)
{
	if (walk->frame == walk->landmark)
		return 1;
	if (!(walk->taken & (walk->taken + 1)))
		walk->landmark = walk->frame;
	walk->taken++;
	return 0;
}

/*
 * Whether the buffer holds a code object. The type is told by its size and not its address, as a
 * program that embeds Python can have a copy of it.
 */
DTL_INLINE int is_code(struct dtl_firing *f, struct python_walk *walk)
{
	u64 type = MEMBER(u64, LAYOUT->object_bytes - 8);

	if (type && type == walk->code_type)
		return 1;
	walk->code_type = type;
	if (fetch_word(f, type + LAYOUT->object_bytes + 16) == LAYOUT->code_bytes)
		return 1;
	walk->code_type = 0;
	return 0;
}

/*
 * From 3.11 a frame points into its code's bytecode, or in a free-threaded build into one thread's
 * copy of that. Makes the position an offset.
 */
DTL_INLINE void subtract_bytecode(struct dtl_firing *f, u64 code, u64 copy)
{
	if (copy)
		STEP->position -= fetch_word(f, MEMBER(u64, LAYOUT->code_copies) + COPIES_HEAD + 8 * copy);
	else
		STEP->position -= code + LAYOUT->code_bytes;
}

/* Reads the next frame and its code object. */
DTL_FUNCTION(dtl_python_take_frame, struct dtl_firing *f)
{
	struct python_walk *walk;
	u64 code;
	u32 copy = 0;
	u8 owner;

	if (!f)
		return 0;
	walk = runtime_state(f);
	if (walk->frame && closes_cycle(walk)) {
		runtime_add_gap(f);
		return END_BAD_RUNTIME;
	}
	if (fetch(f, walk->frame, (LAYOUT->frame_owner ?: LAYOUT->frame_position) + 4))
		return lose_chain(f);
	STEP->position = walk->frame; /* until it is known not to be a shim */
	walk->frame = MEMBER(u64, LAYOUT->frame_previous);
	owner = MEMBER(u8, LAYOUT->frame_owner);
	/* The state's base_frame is in no group. */
	if (LAYOUT->minor >= 15 && !walk->frame && owner == OWNED_BY_INTERPRETER)
		return start_over(f);
	if (LAYOUT->minor >= 12 && owner >= OWNED_BY_INTERPRETER) {
		if (owner > LAST_OWNER || place_of_anchor(f, STEP->position))
			return lose_chain(f);
		return end_group(f);
	}
	code = MEMBER(u64, LAYOUT->frame_code) & ~(u64)REFERENCE_TAGS;
	if (LAYOUT->minor <= 10) {
		STEP->position = MEMBER(s32, LAYOUT->frame_position) * (LAYOUT->minor == 10 ? CODE_UNIT : 1);
		STEP->ends_group = 1;
	} else {
		STEP->position = MEMBER(u64, LAYOUT->frame_position);
		STEP->ends_group = LAYOUT->frame_is_entry && MEMBER(u8, LAYOUT->frame_is_entry);
		copy = LAYOUT->frame_copy ? MEMBER(u32, LAYOUT->frame_copy) : 0;
	}
	if (fetch(f, code, LAYOUT->code_bytes) || !is_code(f, walk))
		return lose_chain(f);
	if (LAYOUT->minor >= 11) {
		subtract_bytecode(f, code, copy);
		/* Python's own tracebacks leave out a frame that is still being set up. */
		if (owner != OWNED_BY_GENERATOR &&
		    (s64)STEP->position < CODE_UNIT * (s64)MEMBER(s32, LAYOUT->code_first_traceable))
			return STEP->ends_group ? end_group(f) : RUNTIME_AGAIN;
	}
	STEP->objects[PYTHON_NAME] = MEMBER(u64, LAYOUT->code_name);
	STEP->objects[PYTHON_FILE] = MEMBER(u64, LAYOUT->code_file);
	STEP->objects[PYTHON_TABLE] = MEMBER(u64, LAYOUT->code_table);
	STEP->first_line = MEMBER(s32, LAYOUT->code_line);
	STEP->part = STEP->offset = 0;
	STEP->stage = DIGEST;
	return GO_ON;
}

#endif
