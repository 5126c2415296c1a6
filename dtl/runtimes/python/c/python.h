/* CPython's hook. */
#include "python_frames.h"
#include "python_names.h"
#include "python_threads.h"

DTL_IMPORT(dtl_python_begin, struct dtl_firing *f);
DTL_IMPORT(dtl_python_leave_trampoline, struct dtl_firing *f);

DTL_FUNCTION(dtl_python_begin, struct dtl_firing *f)
{
	struct python_file *file;
	u64 bias;

	if (!f || !(file = runtime_file(f)))
		return 0;
	bias = runtime_address(f, 0);
#pragma unroll
	for (int n = 0; n < sizeof(file->layout) / 8; n++)
		DTL_SHARED(((u64 *)LAYOUT)[n]) = ((u64 *)&file->layout)[n];
	STEP->interpreters = bias + file->interpreters;
	STEP->static_start = bias + file->start;
	STEP->static_size = file->size;
	STEP->stage = FIND_THREAD;
	STEP->added = STEP->ahead = STEP->passed = 0;
	return 1;
}

/* Under `-X perf` each call goes through a few instructions that have no unwind rules. */
DTL_FUNCTION(dtl_python_leave_trampoline, struct dtl_firing *f)
{
	struct python_file *file;

	if (!f || !(file = runtime_file(f)))
		return RUNTIME_UNWIND;
#pragma nounroll
	for (int n = 0; n < PYTHON_TRAMPOLINES && file->trampolines[n].depth; n++) {
		struct python_trampoline *place = &file->trampolines[n];
		u64 end;

		if (fetch_word(f, runtime_register(f, REG_PC) - place->before) != place->code)
			continue;
		end = runtime_register(f, REG_SP) + place->depth;
		if (fetch(f, end - 16, 16))
			return END_UNREADABLE;
		runtime_hide_frame(f);
		return runtime_step_to(f, STEP->buffer[1], end,
				       place->saved_fp ? STEP->buffer[0] : runtime_register(f, REG_FP));
	}
	return RUNTIME_UNWIND;
}

DTL_INLINE u64 find_thread(struct dtl_firing *f)
{
	struct python_walk *walk = runtime_state(f);

	if (!walk->started)
		dtl_python_begin_search(f);
	if (!walk->frame && !walk->cframe)
		return dtl_python_search(f);
	STEP->stage = FIND_GROUP;
	return GO_ON;
}

DTL_INLINE u64 find_group(struct dtl_firing *f)
{
	struct python_walk *walk = runtime_state(f);

	if (has_cframes(f))
		return dtl_python_find_cframe(f);
	if (LAYOUT->minor >= 13 && !walk->is_aligned && !runtime_is_draining(f))
		return dtl_python_find_shim(f);
	STEP->stage = TAKE_FRAME;
	return GO_ON;
}

DTL_INLINE u64 add_frame(struct dtl_firing *f)
{
	runtime_add_frame(f, 1)[0] = STEP->position;
	STEP->added = 1;
	STEP->stage = TAKE_FRAME;
	return STEP->ends_group ? end_group(f) : RUNTIME_AGAIN;
}

DTL_FUNCTION(dtl_python_hook, struct dtl_firing *f)
{
	u64 verdict;

	if (!f)
		return 0;
	if (runtime_part(f) == PART_GENERATED)
		return dtl_python_leave_trampoline(f);
	if (!runtime_repeats(f) && !dtl_python_begin(f))
		return RUNTIME_UNWIND;
	if (STEP->stage == FIND_THREAD && (verdict = find_thread(f)) != GO_ON)
		return verdict;
	if (STEP->stage == FIND_GROUP && (verdict = find_group(f)) != GO_ON)
		return verdict;
	if (STEP->stage == TAKE_FRAME && (verdict = dtl_python_take_frame(f)) != GO_ON)
		return verdict;
	if (STEP->stage == DIGEST) {
#pragma unroll
		for (int n = 0; n < PYTHON_PARTS; n++)
			if (STEP->part < PYTHON_PARTS)
				dtl_python_digest(f);
		if (STEP->part < PYTHON_PARTS)
			return RUNTIME_AGAIN;
		if (!select_function(f))
			return add_frame(f);
		STEP->stage = DESCRIBE;
		STEP->part = STEP->is_incomplete = 0;
	}
	send_piece(f);
	if (STEP->part < PYTHON_PARTS)
		return RUNTIME_AGAIN;
	send_function(f);
	return add_frame(f);
}
