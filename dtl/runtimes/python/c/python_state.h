/* The working memory of CPython's hook. */
#ifndef DTL_PYTHON_STATE_H
#define DTL_PYTHON_STATE_H

#include "runtime.h"
#include "python_layout.h"

#define GO_ON ((u64)-1) /* in place of a verdict: the next stage can run in this call */

/* What the hook goes through for a native frame. The last three repeat for each Python frame. */
enum python_stage {
	FIND_THREAD,
	FIND_GROUP,
	TAKE_FRAME,
	DIGEST,
	DESCRIBE,
};

/* Lasts for a walk. */
struct python_walk {
	u64 interpreter, thread; /* the next of each to search */
	u64 frame; /* the next to take */
	u64 cframe; /* in 3.11 and 3.12, the next group's */
	u64 code_type;
	u64 landmark; /* a frame that was passed, and that only a cycle can lead back to */
	u64 addresses[PYTHON_PARTS], digests[PYTHON_PARTS]; /* of the last frame's objects */
	u32 sizes[PYTHON_PARTS];
	u32 taken;
	u8 started, found, is_alone, is_aligned;
};

/* Lasts for a native frame. */
struct python_step {
	u64 buffer[32];
	struct python_layout layout;
	u64 static_start, static_size, interpreters;
	u64 stage, added;
	u64 ahead, passed; /* the search for the end of the group */
	u64 objects[PYTHON_PARTS], first_line, position, ends_group; /* of the Python frame at hand */
	u64 part, offset, is_incomplete; /* how far its objects have been digested, or sent */
};

_Static_assert(sizeof(struct python_walk) <= 8 * RUNTIME_STATE_WORDS, "");
_Static_assert(sizeof(struct python_step) <= RUNTIME_SCRATCH_BYTES, "");

#define STEP ((struct python_step *)runtime_scratch(f))
#define LAYOUT (&STEP->layout)

/* A member of the structure that was last read into the buffer. */
#define MEMBER(type, offset) (*(type *)((u8 *)STEP->buffer + ((offset) & (256 - sizeof(type)))))

/* Reads the first bytes of a structure into the buffer. Not 0 if that fails. */
DTL_INLINE long fetch(struct dtl_firing *f, u64 address, u8 size)
{
	return runtime_read(STEP->buffer, size, address);
}

/* 0 if it cannot be read. It spoils the buffer's first word. */
DTL_INLINE u64 fetch_word(struct dtl_firing *f, u64 address)
{
	fetch(f, address, 8);
	return STEP->buffer[0];
}

DTL_INLINE int has_cframes(struct dtl_firing *f)
{
	return LAYOUT->minor == 11 || LAYOUT->minor == 12;
}

#endif
