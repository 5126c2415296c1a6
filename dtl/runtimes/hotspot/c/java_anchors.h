/*
 * Finds the Java frame that called native code, for a walk that cannot get through that code yet.
 * A thread leaves an anchor whenever it calls out of Java, and each call back into Java saves it.
 */
#ifndef DTL_JAVA_ANCHORS_H
#define DTL_JAVA_ANCHORS_H

#include "java_callers.h"

#define THREADS_AT_ONCE 64
#define MOST_THREADS (1 << 16)
#define WRAPPER_SLOT (-48) /* of the JavaCallWrapper, from the frame pointer of the call stub */

struct java_anchor {
	u64 sp, pc, fp;
};

DTL_IMPORT(dtl_java_find_anchor, struct dtl_firing *f);

DTL_INLINE u64 step_to_anchor(struct dtl_firing *f, u64 address)
{
	struct java_anchor *anchor = (void *)STEP->buffer;

	if (fetch(f, address, sizeof(*anchor)) || !anchor->sp)
		return RUNTIME_UNWIND;
	go_to(f, anchor->pc, anchor->sp, anchor->fp);
	if (!STEP->caller_pc)
		STEP->caller_pc = fetch_word(f, STEP->caller_sp - 8);
	return runtime_step_to(f, STEP->caller_pc, STEP->caller_sp, STEP->caller_fp);
}

/* Gives the hook's verdict. The thread is the one whose stack this is. */
DTL_FUNCTION(dtl_java_find_anchor, struct dtl_firing *f)
{
	struct java_vm *vm;

	if (!f || !(vm = runtime_instance(f)))
		return RUNTIME_UNWIND;
	if (WALK->call_stub_fp)
		return step_to_anchor(f, fetch_word(f, WALK->call_stub_fp + WRAPPER_SLOT) +
					 vm->rare.wrapper_anchor);
	if (!runtime_repeats(f)) {
		u64 list = fetch_word(f, vm->variables.threads);

		STEP->pc_count = fetch_int(f, list + vm->rare.list_length) % MOST_THREADS;
		STEP->slot = fetch_word(f, list + vm->rare.list_threads);
	}
#pragma nounroll
	for (int n = 0; n < THREADS_AT_ONCE; n++) {
		u64 thread, depth;

		if (!STEP->pc_count--)
			return RUNTIME_UNWIND;
		thread = fetch_word(f, STEP->slot + 8ull * STEP->pc_count);
		depth = fetch_word(f, thread + vm->rare.thread_stack_end) - runtime_register(f, REG_SP);
		if (depth < fetch_word(f, thread + vm->rare.thread_stack_size))
			return step_to_anchor(f, thread + vm->rare.thread_anchor);
	}
	return RUNTIME_AGAIN;
}

#endif
