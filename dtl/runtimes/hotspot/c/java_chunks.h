/*
 * A virtual thread that resumes gets only its innermost frames back on the stack. The last of them
 * returns to a barrier, and the others stay in a list of chunks in the heap.
 */
#ifndef DTL_JAVA_CHUNKS_H
#define DTL_JAVA_CHUNKS_H

#include "java_callers.h"

/* A ContinuationEntry, which a saved frame pointer and a return address follow. */
struct continuation_entry {
	u64 unused, parent, continuation, chunk;
	u32 is_virtual_thread, argument_words;
	u64 others[3];
	u64 fp, return_address;
};

#define MOST_EMPTY_CHUNKS 2
#define IS_EMPTY 0x103

DTL_IMPORT(dtl_java_find_continuation, struct dtl_firing *f);
DTL_IMPORT(dtl_java_enter_chunk, struct dtl_firing *f);

/* At the barrier. Sets WALK->chunk to the Continuation, whose entry lies just above any arguments. */
DTL_FUNCTION(dtl_java_find_continuation, struct dtl_firing *f)
{
	struct continuation_entry *entry;

	if (!f)
		return 0;
	entry = (void *)STEP->buffer;
#pragma nounroll
	for (u64 above = 0; above < MOST_ARGUMENT_BYTES; above += 16) {
		if (fetch(f, ((STEP->sp + 8) & -16) + above, sizeof(*entry)))
			break;
		if (entry->is_virtual_thread == 1 && 8 * entry->argument_words + 8 >= above &&
		    entry->argument_words < MOST_ARGUMENT_BYTES / 8 &&
		    in_code_cache(f, entry->return_address)) {
			WALK->chunk = entry->continuation;
			WALK->chunk_end = 0;
			return 0;
		}
	}
	return END_BAD_RUNTIME;
}

/* Moves WALK->chunk along the reference whose offset a variable holds. False if that is unreadable. */
DTL_INLINE int follow(struct dtl_firing *f, struct java_vm *vm, u64 variable)
{
	u64 narrow;

	if (fetch(f, WALK->chunk + fetch_int(f, variable), 8))
		return 0;
	WALK->chunk = STEP->buffer[0];
	narrow = (u32)WALK->chunk;
	if ((u8)fetch_int(f, vm->variables.has_narrow_oops)) {
		WALK->chunk = narrow << (fetch_int(f, vm->variables.oop_shift) & 7);
		WALK->chunk += narrow ? fetch_word(f, vm->variables.oop_base) : 0;
	}
	return 1;
}

/* Makes the caller the first frame of the next chunk. Gives 0, IS_EMPTY, or why the walk ends. */
DTL_FUNCTION(dtl_java_enter_chunk, struct dtl_firing *f)
{
	struct java_variables *variables;
	struct java_vm *vm;

	if (!f || !(vm = runtime_instance(f)))
		return END_BAD_RUNTIME;
	variables = &vm->variables;
	if (!follow(f, vm, WALK->chunk_end ? variables->chunk_parent : variables->continuation_tail))
		return END_UNREADABLE;
	if (!WALK->chunk)
		return WALK->chunk_end ? END_COMPLETE : END_BAD_RUNTIME;
	STEP->slot = WALK->chunk + fetch_int(f, variables->chunk_stack);
	if (fetch(f, WALK->chunk + fetch_int(f, variables->chunk_bottom), 4))
		return END_UNREADABLE;
	WALK->chunk_end = STEP->slot + 8ull * MEMBER(u32, 0);
	STEP->slot += 8 * fetch_int(f, WALK->chunk + fetch_int(f, variables->chunk_sp)) - 8;
	STEP->has_saved_fp = 1;
	return STEP->slot + 8 < WALK->chunk_end ? return_through_slot(f) : IS_EMPTY;
}

DTL_INLINE u64 enter_next_chunk(struct dtl_firing *f)
{
#pragma nounroll
	for (int n = 0; n <= MOST_EMPTY_CHUNKS; n++) {
		u64 end = dtl_java_enter_chunk(f);

		if (end != IS_EMPTY)
			return end;
	}
	return END_BAD_RUNTIME;
}

#endif
