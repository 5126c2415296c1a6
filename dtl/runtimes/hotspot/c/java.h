/*
 * HotSpot's hook. For a frame in the code cache it finds the blob, then the caller, and then the name.
 *
 * An interpreted frame is stored as its method and a bytecode index. A compiled frame is stored as its
 * address, and the methods that are inlined there are described when that address is first met.
 */
#include "runtime.h"

#ifdef DTL_AARCH64
DTL_FUNCTION(dtl_java_hook, struct dtl_firing *f)
{
	return RUNTIME_UNWIND; /* no file is recognised there */
}
#else

#include "java_anchors.h"
#include "java_blobs.h"
#include "java_callers.h"
#include "java_chunks.h"
#include "java_names.h"

#define STUB_NAME_BYTES 128

DTL_INLINE void begin_frame(struct dtl_firing *f)
{
	STEP->is_called_by_java = STEP->pc == WALK->java_pc && STEP->sp == WALK->java_sp;
	STEP->has_saved_fp = STEP->is_in_body = 1;
	STEP->is_incomplete = 0;
	STEP->live_bytecode = 0;
	STEP->where = dtl_java_find_blob(f);
	if (STEP->where == IN_UNLEARNT_VM) {
		dtl_java_learn(f);
		STEP->where = dtl_java_find_blob(f);
	}
	if (STEP->where == IN_STUB)
		STEP->where = dtl_java_read_blob(f);
	if (STEP->where != IN_NMETHOD)
		STEP->method = 0; /* until an interpreted frame is found to be complete */
}

DTL_INLINE u64 leave_interpreter(struct dtl_firing *f)
{
	u64 end = STEP->is_interrupted ? dtl_java_leave_interrupted(f) : IS_COMPLETE;

	if (end == IS_ENTERING)
		return dtl_java_leave_entry(f);
	return end == IS_COMPLETE ? dtl_java_leave_interpreter(f) : end;
}

DTL_INLINE u64 leave_nmethod(struct dtl_firing *f)
{
	u64 end = 0;

	STEP->slot = STEP->sp + STEP->frame_bytes - 8;
	if (STEP->is_called_by_java)
		return STEP->frame_bytes ? return_through_slot(f) : END_BAD_RUNTIME;
	if ((end = dtl_java_measure_frame(f) ?: return_through_slot(f)))
		return end;
	return in_code_cache(f, STEP->caller_pc) ? 0 : dtl_java_search_caller(f);
}

DTL_INLINE u64 leave_stub(struct dtl_firing *f)
{
	u64 end;

	if (STEP->is_interrupted || !STEP->frame_bytes) {
		end = dtl_java_leave_stub(f);
		return end == MUST_SEARCH ? dtl_java_search_caller(f) : end;
	}
	STEP->slot = STEP->sp + STEP->frame_bytes - 8;
	end = return_through_slot(f);
	/* The interpreted frames that it is making hold whatever was on the stack before. */
	if (STEP->where == IN_UNPACKING_STUB && in_interpreter(f, STEP->caller_pc))
		return END_NO_FRAME_POINTER;
	return end ?: in_code_cache(f, STEP->caller_pc) ? 0 : END_NO_FRAME_POINTER;
}

/* Sets the caller's registers. Gives 0, or why the walk ends. */
DTL_INLINE u64 find_caller(struct dtl_firing *f)
{
	u64 end;

	switch (STEP->where) {
	case IN_INTERPRETER:
		end = leave_interpreter(f);
		break;
	case IN_NMETHOD:
		end = leave_nmethod(f);
		break;
	case IN_RETURN_BARRIER:
		end = dtl_java_find_continuation(f);
		STEP->caller_sp = 0;
		break;
	case IN_CONTINUATION_ENTRY:
		return END_COMPLETE;
	case IN_CALL_STUB:
		WALK->call_stub_fp = STEP->fp;
		return return_through_fp(f);
	case IN_JUMPING_STUB:
		return STEP->is_interrupted ? dtl_java_leave_entry(f) : END_NO_FRAME_POINTER;
	case IN_NOTHING:
		return END_BAD_RUNTIME;
	default:
		if ((end = leave_stub(f)) || !WALK->chunk)
			return end;
	}
	if (!end && WALK->chunk) {
		if (STEP->caller_sp + (STEP->where == IN_INTERPRETER ? 0 : 16) >= WALK->chunk_end)
			end = enter_next_chunk(f);
		/* In a chunk, a saved frame pointer counts words from its own place. */
		if (in_interpreter(f, STEP->caller_pc))
			STEP->caller_fp = STEP->slot - 8 + 8 * STEP->caller_fp;
	}
	WALK->java_pc = STEP->caller_pc;
	WALK->java_sp = STEP->caller_sp;
	/* Only generated code calls a Java method. */
	return end ?: in_code_cache(f, STEP->caller_pc) ? 0 : END_BAD_RUNTIME;
}

DTL_INLINE u64 leave_frame(struct dtl_firing *f)
{
	return STEP->verdict ?: runtime_step_to(f, STEP->caller_pc, STEP->caller_sp, STEP->caller_fp);
}

/* jstack() leaves out all generated code that is no method, unless time is being spent in it. */
DTL_INLINE void add_stub(struct dtl_firing *f)
{
	u64 kind = JAVA_STUB, *description = runtime_description(f);

	if (STEP->where == IN_NOTHING)
		return;
	if (STEP->where >= IN_RETURN_BARRIER ||
	    (runtime_wants_interpreted(f) && !(STEP->is_interrupted && STEP->where == IN_STUB))) {
		runtime_hide_frame(f);
		return;
	}
	if (STEP->where == IN_INTERPRETER || STEP->where == IN_CALL_STUB) {
		kind = STEP->where == IN_INTERPRETER ? JAVA_INTERPRETER : JAVA_CALL_STUB;
		STEP->name = STEP->blob = 0;
	}
	if (runtime_select_code(f, kind, mixed(mixed(0, STEP->name), STEP->blob))) {
		description[0] = STEP->name;
		bpf_probe_read_user_str(description + 1, STUB_NAME_BYTES, STEP->name);
		dtl_describe_code(f, 8 + STUB_NAME_BYTES);
	}
	runtime_add_frame(f, 0);
}

/* True if Python has yet to hear of the address. It means more where a Java method returns to it. */
DTL_INLINE int select_address(struct dtl_firing *f)
{
	u64 way = STEP->is_called_by_java << 2 | STEP->is_interrupted << 1 | STEP->is_in_body;

	return runtime_select_code(f, STEP->pc, (u64)STEP->compile_id << 3 | way);
}

DTL_INLINE u64 add_compiled(struct dtl_firing *f)
{
	runtime_add_frame(f, 1)[0] = (runtime_wants_interpreted(f) ? JAVA_HIDES : 0) |
				     (STEP->is_interrupted ? JAVA_BETWEEN_RECORDS : 0);
	return leave_frame(f);
}

DTL_INLINE int copy_method(struct dtl_firing *f)
{
	return dtl_java_find_pieces(f) && dtl_java_copy_piece(f, JAVA_CLASS) &&
	       dtl_java_copy_piece(f, JAVA_NAME) && dtl_java_copy_piece(f, JAVA_SOURCE) &&
	       dtl_java_copy_piece(f, JAVA_LINES);
}

/* Selects STEP->method, and sees to it that Python has heard of it. False if it is no method. */
DTL_INLINE int select_method(struct dtl_firing *f)
{
	if (!dtl_java_read_method(f) || !(in_archive(f, STEP->method) || copy_method(f)))
		return 0;
	if (runtime_select_code(f, JAVA_METHOD, STEP->key >> (64 - JAVA_KEY_BITS))) {
		if (in_archive(f, STEP->method))
			copy_method(f);
		dtl_describe_code(f, STEP->described_bytes);
		STEP->is_incomplete |= !dtl_is_told(call_of(f)->code.head.id);
	}
	return 1;
}

/* Deals with an interpreted frame's method, or with one of those at a new address in an nmethod. */
DTL_INLINE u64 name_method(struct dtl_firing *f)
{
	u64 count;

	if (STEP->where == IN_NMETHOD)
		dtl_java_read_scope(f);
	if (!select_method(f)) {
		runtime_add_gap(f);
		return END_BAD_RUNTIME;
	}
	if (STEP->where == IN_INTERPRETER) {
		runtime_add_frame(f, 1)[0] = STEP->index;
		return leave_frame(f);
	}
	count = STEP->scope_count++ % JAVA_MOST_SCOPES;
	SCOPES[count] = STEP->index << JAVA_KEY_BITS | STEP->key >> (64 - JAVA_KEY_BITS);
	if (STEP->scope && STEP->scope_count < JAVA_MOST_SCOPES)
		return RUNTIME_AGAIN;
	/* If a method's notice was lost, the next hit tries again. */
	if (select_address(f) && !STEP->is_incomplete && !STEP->scope) {
		count = (STEP->scope_count - 1) % JAVA_MOST_SCOPES + 1;
		bpf_probe_read_kernel(runtime_description(f), 8 * count, (u64)SCOPES);
		dtl_describe_code(f, 8 * count);
	}
	return add_compiled(f);
}

DTL_FUNCTION(dtl_java_hook, struct dtl_firing *f)
{
	if (!f || runtime_part(f) != PART_GENERATED)
		return RUNTIME_UNWIND;
	if (runtime_is_seeking(f))
		return dtl_java_find_anchor(f);
	if (!runtime_repeats(f)) {
		STEP->pc = runtime_register(f, REG_PC);
		STEP->sp = runtime_register(f, REG_SP);
		STEP->fp = runtime_register(f, REG_FP);
		STEP->is_interrupted = runtime_is_interrupted(f);
		begin_frame(f);
		if (STEP->where == IN_OTHER_CODE || STEP->where == IN_UNLEARNT_VM)
			return RUNTIME_UNWIND;
		STEP->verdict = find_caller(f);
		if (STEP->where == IN_NMETHOD) {
			if (!select_address(f))
				return add_compiled(f);
			if (!dtl_java_find_scope(f)) {
				runtime_add_gap(f);
				return END_BAD_RUNTIME;
			}
		} else if (!STEP->method || !runtime_wants_interpreted(f)) {
			add_stub(f);
			return leave_frame(f);
		}
	}
	return name_method(f);
}

#endif
