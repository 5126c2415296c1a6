/* The working memory of HotSpot's hook. */
#ifndef DTL_JAVA_STATE_H
#define DTL_JAVA_STATE_H

#include "runtime.h"
#include "java_layout.h"

#define COMPACT_BLOBS 25 /* from this version a blob has offsets where it had addresses */

/* What the address of the frame at hand is in. */
enum java_code {
	IN_OTHER_CODE,
	IN_NOTHING, /* the code cache, but no blob of it */
	IN_UNLEARNT_VM,
	IN_INTERPRETER,
	IN_CALL_STUB,
	IN_NMETHOD,
	IN_STUB,
	IN_JUMPING_STUB,
	IN_UNPACKING_STUB,
	IN_RETURN_BARRIER,
	IN_CONTINUATION_ENTRY,
};

/* Lasts for a walk. */
struct java_walk {
	u64 java_pc, java_sp; /* the caller that the last Java frame led to */
	u64 call_stub_fp; /* of the last one that was passed */
	u64 chunk, chunk_end; /* not 0 among a virtual thread's frames that lie in the heap */
};

/* Lasts for a native frame. */
struct java_step {
	u64 buffer[JAVA_BUFFER_BYTES / 8 + 3];
	struct java_layout layout;
	struct java_bounds bounds;

	u64 pc, sp, fp;
	u64 caller_pc, caller_sp, caller_fp;
	u64 slot; /* where the return address is taken to be */

	u64 blob, code, name; /* `name` is a stub's */
	u64 pcs, scopes, metadata; /* an nmethod's tables */
	u32 blob_size, frame_bytes, frame_complete, compile_id, pc_count;

	u64 method, key, index; /* the method at hand, and its bytecode index plus one */
	u64 bytecode, live_bytecode; /* an interpreted frame's pointers, as saved and in a register */
	u32 scope, scope_count, described_bytes;

	u8 where, verdict;
	u8 is_naming, is_interrupted, is_called_by_java, has_saved_fp, is_in_body, is_incomplete;
};

_Static_assert(sizeof(struct java_walk) <= 8 * RUNTIME_STATE_WORDS, "");
_Static_assert(sizeof(struct java_step) <= RUNTIME_SCRATCH_BYTES, "");
_Static_assert(sizeof(struct java_vm) <= RUNTIME_DATA_BYTES, "");

#define WALK ((struct java_walk *)runtime_state(f))
#define STEP ((struct java_step *)runtime_scratch(f))
#define LAYOUT (&STEP->layout)
#define BOUNDS (&STEP->bounds)

/* A member of the structure that was last read into the buffer. */
#define MEMBER(type, offset) (*(type *)((u8 *)STEP->buffer + ((offset) & (JAVA_BUFFER_BYTES - 1))))

/* Not 0 if it fails. */
DTL_INLINE long fetch(struct dtl_firing *f, u64 address, u64 size)
{
	return DTL_READ_USER(STEP->buffer, size, address);
}

/* Each gives 0 if it cannot be read, and spoils the buffer's first word. */
DTL_INLINE u64 fetch_word(struct dtl_firing *f, u64 address)
{
	fetch(f, address, 8);
	return STEP->buffer[0];
}

DTL_INLINE u64 fetch_int(struct dtl_firing *f, u64 address)
{
	fetch(f, address, 4);
	return (u32)STEP->buffer[0];
}

DTL_INLINE int in_code_cache(struct dtl_firing *f, u64 address)
{
	return address - BOUNDS->code_start < BOUNDS->code_size;
}

DTL_INLINE int in_interpreter(struct dtl_firing *f, u64 address)
{
	return address - BOUNDS->interpreter_start < BOUNDS->interpreter_size;
}

DTL_INLINE int in_archive(struct dtl_firing *f, u64 address)
{
	return address - BOUNDS->shared_start < BOUNDS->shared_size;
}

#endif
