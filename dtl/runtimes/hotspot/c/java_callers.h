/*
 * From a frame of generated code to its caller's, on x86-64. Each function here gives 0, or why the
 * walk ends.
 *
 * A frame that has called a Java method is complete, and the JVM's own rules hold for it. A sample
 * can stop anywhere, and then the registers and the instruction at hand must show how far the frame
 * has been built. Where they do not, the walk ends: a stack is full of old return addresses.
 */
#ifndef DTL_JAVA_CALLERS_H
#define DTL_JAVA_CALLERS_H

#include "java_state.h"

/* An interpreted frame, in words from its lowest fixed one. */
enum interpreted_slot {
	SLOT_MONITORS,
	SLOT_BYTECODE,
	SLOT_LOCALS,
	SLOT_METHOD = 6,
	SLOT_LAST_SP, /* not 0 while it is calling another Java method */
	SLOT_SENDER_SP,
	SLOT_FP, /* the frame pointer points here */
	SLOT_RETURN,
	SLOTS,
};

#define FIXED_BYTES (8 * SLOT_FP)
#define MOST_FRAME_BYTES (1 << 20)
#define MOST_ARGUMENT_BYTES (8 * 258)
#define MOST_FRAMELESS_BYTES 32
#define TINY_BLOB_BYTES 256
#define MOST_PUSHES 64
#define CALL_STUB_SAVED_BYTES 96
#define CALL_STUB_REACH 320 /* neither its code nor, as a rule, its frame is larger */

/* Instructions, as the low bytes of a word. */
#define IS(code, bytes, value) (((code) & ((1ull << 8 * (bytes)) - 1)) == (value))
#define PUSH_FP 0x55
#define POP_FP 0x5d
#define MOV_FP_SP 0xec8b48
#define ENTER 0xec8b4855 /* PUSH_FP, MOV_FP_SP */
#define SUB_SP_SHORT 0xec8348
#define SUB_SP_LONG 0xec8148
#define ADD_SP_8 0x08c48348
#define STORE_FP_SHORT 0x246c8948
#define STORE_FP_LONG 0x24ac8948
#define POP_TO_MEMORY 0x8f
#define CALL 0xe8
#define RETURN 0xc3
#define LOAD_R10 0xba49
#define CALL_R10 0xd2ff41

DTL_IMPORT(dtl_java_leave_interpreter, struct dtl_firing *f);
DTL_IMPORT(dtl_java_leave_interrupted, struct dtl_firing *f);
DTL_IMPORT(dtl_java_leave_entry, struct dtl_firing *f);
DTL_IMPORT(dtl_java_measure_frame, struct dtl_firing *f);
DTL_IMPORT(dtl_java_leave_stub, struct dtl_firing *f);
DTL_IMPORT(dtl_java_search_caller, struct dtl_firing *f);

DTL_INLINE u64 go_to(struct dtl_firing *f, u64 pc, u64 sp, u64 fp)
{
	STEP->caller_pc = pc;
	STEP->caller_sp = sp;
	STEP->caller_fp = fp;
	return 0;
}

/* Returns through STEP->slot, below which the caller's frame pointer may have been saved. */
DTL_INLINE u64 return_through_slot(struct dtl_firing *f)
{
	if (fetch(f, STEP->slot - 8, 16))
		return END_UNREADABLE;
	if (!STEP->has_saved_fp)
		STEP->buffer[0] = STEP->fp;
	return go_to(f, STEP->buffer[1], STEP->slot + 8, STEP->buffer[0]);
}

DTL_INLINE u64 return_through_fp(struct dtl_firing *f)
{
	STEP->slot = STEP->fp + 8;
	STEP->has_saved_fp = 1;
	return STEP->fp - STEP->sp < MOST_FRAME_BYTES ? return_through_slot(f) : END_BAD_RUNTIME;
}

/* Later versions count it in words from FP, which makes it negative. */
DTL_INLINE u64 last_sp_of(struct dtl_firing *f)
{
	s64 slot = STEP->buffer[SLOT_LAST_SP];

	return slot < 0 ? STEP->fp + 8 * slot : slot;
}

/* For a complete frame. In a chunk of the heap, pointers to the stack count words from FP. */
DTL_FUNCTION(dtl_java_leave_interpreter, struct dtl_firing *f)
{
	u64 *slots;

	if (!f)
		return 0;
	slots = STEP->buffer;
	if (STEP->fp - FIXED_BYTES - STEP->sp >= MOST_FRAME_BYTES)
		return END_BAD_RUNTIME;
	if (fetch(f, STEP->fp - FIXED_BYTES, 8 * SLOTS))
		return END_UNREADABLE;
	/* Code without a frame can call out too, and compiled frames may then lie below FP's. */
	if (slots[SLOT_LAST_SP] && !STEP->is_called_by_java && !STEP->is_interrupted && !WALK->chunk &&
	    last_sp_of(f) - STEP->sp > MOST_FRAMELESS_BYTES)
		return END_NO_FRAME_POINTER;
	STEP->method = slots[SLOT_METHOD];
	STEP->bytecode = slots[SLOT_BYTECODE];
	STEP->slot = STEP->fp + 8;
	go_to(f, slots[SLOT_RETURN], slots[SLOT_SENDER_SP], slots[SLOT_FP]);
	if (WALK->chunk) {
		STEP->caller_sp = STEP->fp + 8 * slots[SLOT_SENDER_SP];
		if (STEP->fp + 8 * slots[SLOT_LOCALS] + 8 >= WALK->chunk_end)
			STEP->caller_sp = WALK->chunk_end;
	}
	return 0;
}

#define IS_COMPLETE 0x100 /* the frame is the interpreter's own */
#define IS_ENTERING 0x101 /* a method has been called, and its frame not begun */

/* Whether the instruction, on the way back from a call, reads or clears SLOT_LAST_SP. */
DTL_INLINE int is_resuming(u64 code)
{
	return IS(code, 4, 0xf0658b48) || IS(code, 4, 0xf04d8b48) || IS(code, 5, 0x00cd648d48) ||
	       IS(code, 4, 0xf045c748);
}

/*
 * For the interpreter where it was interrupted; it can also give IS_COMPLETE or IS_ENTERING.
 * Between two frames, FP is the caller's, and means nothing if that is compiled. R13 holds the
 * caller's SP on the way in, the bytecode pointer within, and the return address on the way out.
 */
DTL_FUNCTION(dtl_java_leave_interrupted, struct dtl_firing *f)
{
	u64 code, r13, sp, fp;

	if (!f)
		return 0;
	code = fetch_word(f, STEP->pc);
	if (IS(code, 3, 0x87c641) && IS(fetch_word(f, STEP->pc + 8), 2, 0x5d41))
		code = STEP->buffer[0]; /* from 25, a store to the thread comes before the pop below */
	sp = STEP->sp;
	fp = STEP->fp;
	r13 = runtime_register(f, REG_13);
	if (IS(code, 5, 0xe38b485d41)) /* pop %r13; mov %rbx, %rsp */
		return go_to(f, fetch_word(f, sp), runtime_register(f, REG_BX), fp);
	if (IS(code, 3, 0xe38b48) && in_code_cache(f, r13))
		return go_to(f, r13, runtime_register(f, REG_BX), fp);
	if (IS(code, 4, 0xe38b495f)) /* a native method's: pop %rdi; mov %r11, %rsp; jmp *%rdi */
		return go_to(f, fetch_word(f, sp), runtime_register(f, REG_11), fp);
	if (IS(code, 5, 0xe7ffe38b49))
		return go_to(f, runtime_register(f, REG_DI), runtime_register(f, REG_11), fp);
	if (IS(code, 2, 0xe7ff))
		return go_to(f, runtime_register(f, REG_DI), sp, fp);
	if (fp - sp < FIXED_BYTES) { /* the frame is being built */
		if (fetch(f, fp - 8, 24))
			return END_UNREADABLE;
		return go_to(f, STEP->buffer[2], fp == sp ? r13 : STEP->buffer[0], STEP->buffer[1]);
	}
	if (is_resuming(code))
		return IS_COMPLETE;
	if (fp - sp < MOST_FRAME_BYTES && !fetch(f, fp - 16, 8) && !STEP->buffer[0]) {
		STEP->live_bytecode = r13;
		return IS_COMPLETE;
	}
	if (in_code_cache(f, r13))
		return go_to(f, r13, sp, fp);
	return r13 - sp < MOST_FRAME_BYTES ? IS_ENTERING : END_NO_FRAME_POINTER;
}

/*
 * For code between a call and the frame of the method called. To make room for arguments or locals
 * it takes the return address into RAX, and leaves the caller's SP in R13.
 */
DTL_FUNCTION(dtl_java_leave_entry, struct dtl_firing *f)
{
	u64 top, rax, r13, sp;

	if (!f)
		return 0;
	top = fetch_word(f, STEP->sp);
	rax = runtime_register(f, REG_AX);
	r13 = runtime_register(f, REG_13);
	sp = STEP->sp + 8;
	if (!in_code_cache(f, top)) {
		top = rax;
		sp = STEP->sp;
	}
	if (!in_code_cache(f, top))
		return END_NO_FRAME_POINTER;
	if (STEP->where == IN_INTERPRETER)
		return go_to(f, top, r13, STEP->fp);
	if (in_interpreter(f, top))
		return go_to(f, top, sp, STEP->fp);
	/* Unless this is the instruction that sets R13. Compiled code keeps SP a multiple of 16. */
	if (top == rax && r13 - STEP->sp < MOST_ARGUMENT_BYTES &&
	    !IS(fetch_word(f, STEP->pc), 3, 0xec8b4c))
		sp = (r13 + 8) & -16;
	return sp % 16 ? END_NO_FRAME_POINTER : go_to(f, top, sp, STEP->fp);
}

/* The bytes that the instructions in `code` begin by popping. */
DTL_INLINE u64 popped_bytes(u64 code)
{
	u64 bytes = IS(code, 1, POP_TO_MEMORY) ? 8 : 0;

#pragma unroll
	for (int n = 0; n < 4; n++) {
		if (IS(code, 1, 0x41))
			code >>= 8;
		if ((code & 0xf8) != 0x58)
			break;
		code >>= 8;
		bytes += 8;
	}
	return bytes;
}

/*
 * Sets STEP->slot for an nmethod that was interrupted, or that called something other than Java.
 * A method's body keeps SP a multiple of 16. So it is not one before anything has been pushed or
 * after all has been popped, and few instructions remain to be told apart.
 */
DTL_FUNCTION(dtl_java_measure_frame, struct dtl_firing *f)
{
	u64 before, code;

	if (!f)
		return 0;
	if (fetch(f, STEP->pc - 8, 16))
		return END_UNREADABLE;
	before = STEP->buffer[0];
	code = STEP->buffer[1];
	if (STEP->is_interrupted) {
		int follows_push = before >> 56 == PUSH_FP || before >> 32 == ENTER;

		STEP->is_in_body = 0;
		STEP->slot = STEP->sp;
		/* `sub $8, %rsp` uncovers the return address of the method's own last call. */
		if (STEP->sp % 16 && before >> 32 != (8 << 24 | SUB_SP_SHORT) &&
		    in_code_cache(f, fetch_word(f, STEP->sp)))
			return STEP->has_saved_fp = 0;
		STEP->slot += 8;
		if (IS(code, 1, POP_FP) || IS(code, 3, MOV_FP_SP) ||
		    (follows_push && (IS(code, 3, SUB_SP_SHORT) || IS(code, 3, SUB_SP_LONG))))
			return 0;
	}
	STEP->is_in_body = STEP->pc - STEP->code >= STEP->frame_complete;
	if (!STEP->is_in_body && (IS(code, 4, STORE_FP_SHORT) || IS(code, 4, STORE_FP_LONG)))
		STEP->has_saved_fp = 0;
	STEP->slot = (STEP->sp + popped_bytes(code) + STEP->frame_bytes - 8) | 8;
	return 0;
}

/* The target of the call that an address follows, if the instruction names it; else 0. */
DTL_INLINE u64 called_before(struct dtl_firing *f, u64 address)
{
	if (!in_code_cache(f, address) || fetch(f, address - 16, 16))
		return 0;
	if (MEMBER(u8, 11) == CALL)
		return address + MEMBER(s32, 12);
	if (STEP->buffer[1] >> 40 == CALL_R10 && (u16)(STEP->buffer[0] >> 24) == LOAD_R10)
		return STEP->buffer[0] >> 40 | STEP->buffer[1] << 24;
	return 0;
}

DTL_INLINE int in_blob(struct dtl_firing *f, u64 address)
{
	return address - STEP->blob < STEP->blob_size;
}

/*
 * Looks upward from STEP->slot, past whatever the code has pushed, for a call of this blob. Any
 * other return address may be the real one, and then those beyond it are old.
 */
DTL_FUNCTION(dtl_java_search_caller, struct dtl_firing *f)
{
	if (!f)
		return 0;
#pragma nounroll
	for (int n = 0; n < MOST_PUSHES; n++, STEP->slot += 8) {
		u64 address = fetch_word(f, STEP->slot), target = called_before(f, address);

		if (in_blob(f, target)) {
			STEP->has_saved_fp = STEP->slot > STEP->sp &&
					     (STEP->frame_bytes || STEP->slot == STEP->fp + 8);
			return return_through_slot(f);
		}
		if (target || in_interpreter(f, address))
			break;
	}
	return END_NO_FRAME_POINTER;
}

/* Whether an address outside the code cache follows a call through a register or a pointer. */
DTL_INLINE int follows_indirect_call(struct dtl_firing *f, u64 address)
{
	u64 code = fetch_word(f, address - 8);

	return (code >> 48 & 0x38ff) == 0x10ff || (code >> 40 & 0xf8ff) == 0x50ff ||
	       (code >> 16 & 0xf8ff) == 0x90ff || (u16)(code >> 16) == 0x15ff;
}

/* Whether FP points at the frame of the stub at hand, and not at that of some caller. */
DTL_INLINE int has_own_frame(struct dtl_firing *f, u64 return_address)
{
	u64 depth = STEP->fp - STEP->sp;

	if (in_blob(f, called_before(f, return_address)))
		return 1;
	if (STEP->frame_bytes)
		return depth && depth == STEP->frame_bytes - 16 && STEP->where == IN_STUB;
	if (in_code_cache(f, return_address))
		return 0;
	/* Native code calls Java through a stub that begins by making a frame. */
	if (STEP->is_called_by_java)
		return fetch_int(f, STEP->code) == ENTER;
	if (!depth)
		return follows_indirect_call(f, return_address);
	return STEP->pc + CALL_STUB_REACH - BOUNDS->call_stub_return < 2 * CALL_STUB_REACH &&
	       depth >= CALL_STUB_SAVED_BYTES && depth < CALL_STUB_REACH && STEP->is_interrupted &&
	       !IS(fetch_word(f, STEP->pc), 1, RETURN);
}

/* Whether the word at STEP->slot is where a stub that has no frame returns to. */
DTL_INLINE int is_frameless(struct dtl_firing *f)
{
	u64 address;

	/* One that passes an exception on calls the JVM, and at most aligns SP for that. */
	if (!STEP->is_interrupted && fetch_int(f, STEP->pc) == ADD_SP_8)
		STEP->slot += 8;
	address = fetch_word(f, STEP->slot);
	if (!STEP->is_interrupted)
		return !STEP->is_called_by_java &&
		       (in_interpreter(f, address) || (STEP->slot % 16 && called_before(f, address)));
	if (in_code_cache(f, address))
		return in_interpreter(f, address) && follows_indirect_call(f, address);
	/* Native code jumps to the one that flushes the cache, which has a blob to itself. */
	return follows_indirect_call(f, address) ||
	       (STEP->blob_size < TINY_BLOB_BYTES && (u8)fetch_int(f, address - 5) == CALL);
}

#define MUST_SEARCH 0x102

/* For a stub that the JVM does not describe, or not at this address. It can give MUST_SEARCH. */
DTL_FUNCTION(dtl_java_leave_stub, struct dtl_firing *f)
{
	if (!f)
		return 0;
	if (STEP->fp - STEP->sp < MOST_FRAME_BYTES) {
		u64 address = fetch_word(f, STEP->fp + 8);

		if (has_own_frame(f, address))
			return return_through_fp(f);
		/* The barrier at the entry of methods pushes -1 before it makes its frame. */
		if (address == (u64)-1 && !fetch(f, STEP->fp, 24)) {
			go_to(f, STEP->buffer[2], STEP->fp + 24, STEP->buffer[0]);
			if (in_blob(f, called_before(f, STEP->caller_pc)))
				return 0;
		}
	}
	STEP->slot = STEP->sp;
	STEP->has_saved_fp = 0;
	return !STEP->frame_bytes && is_frameless(f) ? return_through_slot(f) : MUST_SEARCH;
}

#endif
