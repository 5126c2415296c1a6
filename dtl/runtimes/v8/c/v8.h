/* V8's hook. All of V8's code keeps a frame pointer, except in leaves and around a frame's ends. */
#include "v8_code.h"
#include "v8_names.h"

#ifdef DTL_AARCH64
/* No file is recognised on this architecture. */
DTL_FUNCTION(dtl_javascript_hook, struct dtl_firing *f)
{
	return RUNTIME_UNWIND;
}
#else

#define FUNCTION_TYPES 32 /* at most; classes and some constructors have types of their own */
#define CODE_KIND 15
#define IS_NATIVE 32 /* a built-in of the language; a function's flags precede its number */
#define REG_FUNCTION REG_DI /* at a function's entry */
#define REG_BYTECODE REG_12
#define REG_BYTECODE_OFFSET REG_9

#define ENTRY_MARKERS(marker) ((marker) == 2 || (marker) == 4) /* frames that C++ has called */
#define ENTRY_LAST_EXIT 64 /* below such a frame's pointer: that of the next exit frame */
#define EXIT_MARKER 6
#define OTHER_EXITS 5 /* at most, from that of a built-in on */
#define LARGEST_EXIT_FRAME 256
#define MOST_NATIVE_FRAMES 128

DTL_IMPORT(dtl_v8_begin, struct dtl_firing *f);
DTL_IMPORT(dtl_v8_leave, struct dtl_firing *f);

DTL_INLINE void read_frame(struct dtl_firing *f, u64 fp)
{
	runtime_read(&STEP->frame, sizeof(STEP->frame),
		     fp - __builtin_offsetof(struct v8_frame, caller_fp));
}

DTL_FUNCTION(dtl_v8_begin, struct dtl_firing *f)
{
	u64 *layout;

	if (!f || !(layout = runtime_file(f)))
		return 0;
#pragma unroll
	for (int n = 0; n < sizeof(struct v8_layout) / 8; n++)
		DTL_SHARED(((u64 *)LAYOUT)[n]) = layout[n];
#pragma unroll
	for (int n = 0; n < TABLES; n++)
		DTL_SHARED(STEP->tables[n]) = 0;
	STEP->stage = SEEK_CODE;
	STEP->part = runtime_part(f) & ~V8_HANDLER;
	STEP->kind = V8_PLAIN;
	STEP->key = STEP->position = STEP->pending = 0;
	STEP->functions = 1;
	STEP->function = STEP->piece.length = STEP->piece.is_left = STEP->has_left = 0;
	read_frame(f, runtime_register(f, REG_FP));
	return 1;
}

/* Gives the verdict that leads to the caller. */
DTL_FUNCTION(dtl_v8_leave, struct dtl_firing *f)
{
	u64 sp, fp;

	if (!f)
		return 0;
	sp = runtime_register(f, REG_SP);
	fp = runtime_register(f, REG_FP);
	WALK->bytecode = runtime_part(f) & V8_HANDLER ? runtime_register(f, REG_BYTECODE) : 0;
	WALK->offset = runtime_register(f, REG_BYTECODE_OFFSET);
	if (STEP->part >= V8_ON_STACK) {
		sp += 8 * (STEP->part - V8_ON_STACK);
		return read_word(f, sp) ? runtime_step_to(f, STEP->word, sp + 8, fp) : END_UNREADABLE;
	}
	if (STEP->part >= V8_IN_REGISTER)
		return runtime_step_to(f, runtime_register(f, STEP->part - V8_IN_REGISTER), sp, fp);
	if (!STEP->frame.caller_pc)
		return END_NO_FRAME_POINTER;
	if (ENTRY_MARKERS(STEP->frame.context))
		WALK->entry = fp;
	return runtime_step_to(f, STEP->frame.caller_pc, fp + 16, STEP->frame.caller_fp);
}

/* Whether the frame has been built as far as one of its members. */
#define HAS(member) \
	(STEP->part <= V8_FRAMED && \
	 runtime_register(f, REG_SP) + __builtin_offsetof(struct v8_frame, caller_fp) <= \
		 runtime_register(f, REG_FP) + __builtin_offsetof(struct v8_frame, member))

/* The SharedFunctionInfo of a function, or 0. */
DTL_INLINE u64 shared_of(struct dtl_firing *f, u64 function)
{
	if (dtl_v8_load(f, function) - LAYOUT->function_type >= FUNCTION_TYPES)
		return 0;
	return WORD(LAYOUT->function_shared);
}

DTL_INLINE int take_bytecode(struct dtl_firing *f, u64 bytecode)
{
	if (!load_bytecode(f, bytecode))
		return 0;
	if (STEP->kind == V8_BASELINE)
		STEP->tables[TABLE(V8_BYTECODE)] = STEP->address;
	/* V8 can make the table of positions later than the bytecode. */
	STEP->key = mixed(STEP->key, WORD(ARRAY_LENGTH));
	if (dtl_v8_load(f, WORD(LAYOUT->bytecode_positions)) != NO_OBJECT) {
		STEP->tables[TABLE(V8_POSITIONS)] = STEP->address;
		STEP->key = mixed(STEP->key, WORD(ARRAY_LENGTH));
	}
	return 1;
}

/* The frame has the offset as of the last call. If a bytecode was interrupted, a register has it. */
DTL_INLINE void take_interpreted(struct dtl_firing *f)
{
	if (!HAS(offset) || !take_bytecode(f, STEP->frame.bytecode))
		return;
	STEP->kind = V8_INTERPRETED;
	STEP->position = STEP->frame.offset >> 32;
	if (WALK->bytecode == STEP->frame.bytecode &&
	    WALK->offset - (LAYOUT->bytecode_header - 1) < read_word(f, WALK->bytecode - 1 + ARRAY_LENGTH) >> 32)
		STEP->position = WALK->offset;
	STEP->position -= LAYOUT->bytecode_header - 1;
}

/* False if the frame is no function's, and so stays native. */
DTL_INLINE int take_builtin(struct dtl_firing *f)
{
	if (STEP->part >= V8_IN_REGISTER && STEP->part < V8_ON_STACK && !runtime_is_interrupted(f))
		STEP->part = V8_LOST;
	/* The frame pointer is this code's or its caller's, so that frame may be passed over. */
	if (STEP->part == V8_LOST) {
		runtime_add_gap(f);
		return 0;
	}
	if (!runtime_wants_interpreted(f))
		return 0;
	if (runtime_part(f) & V8_HANDLER)
		runtime_hide_frame(f);
	if (!HAS(function) || !(STEP->frame.context & 1))
		return 0;
	STEP->shared = shared_of(f, STEP->frame.function);
	if (STEP->part == PART_INTERPRETER) {
		take_interpreted(f);
		return 1;
	}
	/* V8's traces leave out the functions that it has for its own use. */
	if (dtl_v8_load(f, STEP->shared) != LAYOUT->shared_type)
		return 0;
	return MEMBER(u32, LAYOUT->shared_literal - 4) & IS_NATIVE ||
	       dtl_v8_load(f, WORD(LAYOUT->shared_script)) == LAYOUT->script_type;
}

/* For code that does not say whose it is. In an epilogue, nothing does. */
DTL_INLINE u64 shared_of_frame(struct dtl_firing *f)
{
	if (HAS(function))
		return shared_of(f, STEP->frame.function);
	return STEP->has_left ? 0 : shared_of(f, runtime_register(f, REG_FUNCTION));
}

/* These two give the function's SharedFunctionInfo, or 0. */
DTL_INLINE u64 take_baseline(struct dtl_firing *f)
{
	STEP->tables[TABLE(V8_SPANS)] = WORD(LAYOUT->code_positions);
	return take_bytecode(f, WORD(LAYOUT->code_deopt)) ? shared_of_frame(f) : 0;
}

DTL_INLINE u64 take_optimized(struct dtl_firing *f)
{
	STEP->tables[TABLE(V8_POSITIONS)] = WORD(LAYOUT->code_positions);
	STEP->tables[TABLE(V8_SAFEPOINTS)] =
		STEP->candidate + LAYOUT->code_header + MEMBER(u32, LAYOUT->code_size);
	STEP->metadata_bytes = MEMBER(u32, LAYOUT->code_metadata);
	if (dtl_v8_load(f, WORD(LAYOUT->code_deopt)) == NO_OBJECT)
		return 0;
	if (!WORD(ARRAY_LENGTH)) { /* it can never be deoptimized */
		STEP->key = mixed(STEP->key, STEP->candidate);
		return shared_of_frame(f);
	}
	if (SMALL_INTEGER(DEOPT_INLINED_COUNT) > V8_MOST_INLINED)
		return 0;
	STEP->key = mixed(STEP->key, WORD(LAYOUT->deopt_id));
	STEP->functions += SMALL_INTEGER(DEOPT_INLINED_COUNT);
	STEP->literals = WORD(LAYOUT->deopt_literals);
	if (STEP->kind == V8_MAGLEV) {
		STEP->tables[TABLE(V8_TRANSLATIONS)] = WORD(ARRAY_CONTENT);
		STEP->tables[TABLE(V8_DEOPT)] = STEP->address;
	} else {
		STEP->tables[TABLE(V8_INLININGS)] = WORD(LAYOUT->deopt_inlinings);
	}
	if (dtl_v8_load(f, WORD(LAYOUT->deopt_shared)) != LAYOUT->shared_type)
		dtl_v8_load(f, WORD(WRAPPED));
	STEP->shared = STEP->address;
	/* If the frame is another function's, the frame pointer is not this code's after all. */
	if (!HAS(function) || (STEP->word = shared_of(f, STEP->frame.function)) == STEP->shared)
		return STEP->shared;
	dtl_v8_load(f, STEP->word);
	return STEP->address == STEP->shared ? STEP->shared : 0;
}

/* The Code is loaded. False if the frame stays native. */
DTL_INLINE int take_generated(struct dtl_firing *f)
{
	u64 kind = MEMBER(u32, LAYOUT->code_flags) & CODE_KIND;

	if (kind >= LAYOUT->baseline_kind)
		STEP->kind = kind - LAYOUT->baseline_kind + V8_BASELINE;
	else if (kind == LAYOUT->regexp_kind)
		STEP->kind = V8_REGEXP;
	else if (kind == LAYOUT->regexp_kind - 1) /* --interpreted-frames-native-stack */
		STEP->part = PART_INTERPRETER;
	STEP->key = MEMBER(u32, LAYOUT->code_size);
	if (STEP->part == PART_GENERATED)
		STEP->part = runtime_is_interrupted(f) ? dtl_v8_place_return(f) : V8_FRAMED;
	STEP->position -= !runtime_is_interrupted(f);
	if (STEP->kind == V8_PLAIN)
		return 0;
	if (STEP->kind == V8_REGEXP)
		STEP->key = STEP->position = STEP->functions = 0;
	else
		STEP->shared = STEP->kind == V8_BASELINE ? take_baseline(f) : take_optimized(f);
	return 1;
}

/* If the frame is a function's, that and all that may be inlined in it are missing. */
DTL_INLINE u64 pass_unknown_code(struct dtl_firing *f)
{
	if (!(STEP->frame.context & 1) || !shared_of(f, STEP->frame.function))
		return RUNTIME_UNWIND;
	runtime_add_gap(f);
	return dtl_v8_leave(f);
}

/* Gives GO_ON if the frame has a kind and a key. */
DTL_INLINE u64 take_frame(struct dtl_firing *f)
{
	u64 verdict;

	if (runtime_part(f) == PART_GENERATED && (verdict = seek_code(f)) != GO_ON)
		return verdict == RUNTIME_UNWIND ? pass_unknown_code(f) : verdict;
	if (!(runtime_part(f) == PART_GENERATED && take_generated(f)) && !take_builtin(f))
		return dtl_v8_leave(f);
	if (STEP->kind == V8_REGEXP)
		return GO_ON;
	if (!identify(f, STEP->shared)) {
		if (STEP->has_left)
			runtime_hide_frame(f);
		else
			runtime_add_gap(f);
		return dtl_v8_leave(f);
	}
	/* A built-in has no script, and no number. */
	STEP->key = mixed(STEP->key, STEP->script ? STEP->script_key : STEP->shared);
	STEP->key = mixed(STEP->key, STEP->script ? STEP->literal : STEP->name);
	STEP->key = mixed(STEP->key, STEP->kind);
	return GO_ON;
}

/* In place of a function, an exit frame has the stack pointer at its call of C++. */
DTL_INLINE int is_exit_frame(struct dtl_firing *f)
{
	u64 marker = STEP->frame.context, sp = STEP->frame.function;

	if (marker != EXIT_MARKER && (marker & 1 || marker / 2 - LAYOUT->builtin_exit >= OTHER_EXITS))
		return 0;
	return !(sp % 16) && STEP->candidate - 16 - sp < LARGEST_EXIT_FRAME;
}

/*
 * Finds the frame by which V8's code called the native code at hand. If that has called back into
 * V8, the entry frame knows. Otherwise frame pointers must lead there, as they do with node-gyp.
 */
DTL_INLINE u64 seek_exit_frame(struct dtl_firing *f)
{
	if (!runtime_repeats(f))
		STEP->candidate = WALK->entry ? read_word(f, WALK->entry - ENTRY_LAST_EXIT) :
						runtime_register(f, REG_FP);
	read_frame(f, STEP->candidate);
	if (is_exit_frame(f)) {
		if (STEP->frame.function <= runtime_register(f, REG_SP) ||
		    !read_word(f, STEP->frame.function - 8))
			return RUNTIME_UNWIND;
		return runtime_step_to(f, STEP->word, STEP->frame.function, STEP->candidate);
	}
	/* Optimized code can call native code directly, with no exit frame. */
	if (STEP->frame.caller_fp <= STEP->candidate || runtime_repeats(f) >= MOST_NATIVE_FRAMES ||
	    (STEP->frame.context & 1 && shared_of(f, STEP->frame.function)))
		return RUNTIME_UNWIND;
	STEP->candidate = STEP->frame.caller_fp;
	return RUNTIME_AGAIN;
}

DTL_INLINE u64 add_frame(struct dtl_firing *f)
{
	runtime_add_frame(f, 1)[0] = STEP->position;
	return dtl_v8_leave(f);
}

DTL_FUNCTION(dtl_javascript_hook, struct dtl_firing *f)
{
	u64 verdict;

	if (!f)
		return 0;
	if (runtime_repeats(f))
		WALK->repeats++;
	else if (!dtl_v8_begin(f))
		return RUNTIME_UNWIND;
	if (runtime_is_seeking(f))
		return seek_exit_frame(f);
	if (STEP->stage == SEEK_CODE) {
		if ((verdict = take_frame(f)) != GO_ON)
			return verdict;
		if (!runtime_select_code(f, STEP->kind, STEP->key))
			return add_frame(f);
		STEP->stage = NEXT_FUNCTION;
		return RUNTIME_AGAIN;
	}
	if (go_on_describing(f))
		return RUNTIME_AGAIN;
	runtime_select_code(f, STEP->kind, STEP->key);
	return add_frame(f);
}

#endif
