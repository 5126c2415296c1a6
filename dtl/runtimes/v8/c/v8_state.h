/* The working memory of V8's hook, and how it reads an object. */
#ifndef DTL_V8_STATE_H
#define DTL_V8_STATE_H

#include "runtime.h"
#include "v8_layout.h"

#define GO_ON ((u64)-1) /* in place of a verdict: the next stage can run in this call */
#define NO_OBJECT 0x10000 /* in place of a type */
#define PAGE_BYTES 4096
#define OBJECT_BYTES 128
#define KNOWN_MAPS 8
#define PENDING_STRINGS 8

/* A walk may call hooks 4,096 times beyond once a frame. Naming stops short of that. */
#define MOST_REPEATS 3500

#define TABLE(field) ((field) - V8_POSITIONS)
#define TABLES (V8_FUNCTIONS - V8_POSITIONS)

#define ARRAY_LENGTH 8
#define ARRAY_CONTENT 16

/* What the hook goes through for a native frame. From NEXT_FUNCTION on, only if its code is new. */
enum v8_stage {
	SEEK_CODE,
	NEXT_FUNCTION,
	SEND_FILE,
	SEND_URL,
	SEND_SOURCE,
	END_SCRIPT,
	SEND_FUNCTION,
	SEND_POSITIONS,
	SEND_TABLES,
};

/* Lasts for a walk. */
struct v8_walk {
	u64 maps[KNOWN_MAPS]; /* a map's address, above the 16 bits of its objects' type */
	u64 bytecode, offset; /* the interpreter's registers, if a handler was interrupted */
	u64 entry; /* the pointer of the last frame by which C++ called V8's code */
	u64 repeats, source_bytes;
};

/* Around the frame pointer. Only an interpreted frame has the first two. */
struct v8_frame {
	u64 offset, bytecode, arguments, function;
	u64 context; /* in a frame that is no function's, a small number that tells its type */
	u64 caller_fp, caller_pc;
};

/* Lasts for a native frame. All addresses of objects are tagged. */
struct v8_step {
	u64 object[OBJECT_BYTES / 8], address; /* the one last loaded */
	struct v8_layout layout;
	struct v8_frame frame;
	u64 word;
	u32 stage;
	u16 part, has_left; /* a v8_part, and whether an epilogue has dropped the frame */
	u64 candidate, lowest; /* in the search for the start of generated code */
	u64 kind, key, position, shared; /* of the frame to add */
	u64 tables[TABLES], literals;
	u32 metadata_bytes, functions, function;
	u32 literal; /* this and the next three are those of the function last identified */
	u64 script, script_key, name;
	struct v8_piece piece; /* what is left to send of an array, or of a flat string */
	u64 strings[PENDING_STRINGS]; /* the rest of a string */
	u32 pending, end; /* how many those are, and where the last of them ends */
};

_Static_assert(sizeof(struct v8_walk) <= 8 * RUNTIME_STATE_WORDS, "");
_Static_assert(sizeof(struct v8_step) <= RUNTIME_SCRATCH_BYTES, "");

#define STEP ((struct v8_step *)runtime_scratch(f))
#define WALK ((struct v8_walk *)runtime_state(f))
#define LAYOUT (&STEP->layout)

/* A member of the object last loaded. A small integer is the upper half of its word. */
#define MEMBER(type, offset) \
	(*(type *)((u8 *)STEP->object + ((offset) & (OBJECT_BYTES - sizeof(type)))))
#define WORD(offset) MEMBER(u64, offset)
#define SMALL_INTEGER(offset) MEMBER(u32, (offset) + 4)

DTL_IMPORT(dtl_v8_load, struct dtl_firing *f, u64 pointer);

/* 0 if it cannot be read. */
DTL_INLINE u64 read_word(struct dtl_firing *f, u64 address)
{
	runtime_read(&STEP->word, sizeof(STEP->word), address);
	return STEP->word;
}

/* An object can be the last thing in its page, so the next page need not be there. */
DTL_INLINE void copy_object(struct dtl_firing *f)
{
	u64 size = -(STEP->address - 1) % PAGE_BYTES;

	DTL_OPAQUE(size);
	if (runtime_read(STEP->object, OBJECT_BYTES, STEP->address - 1) && size < OBJECT_BYTES)
		runtime_read(STEP->object, size, STEP->address - 1);
}

/*
 * Loads an object, and gives its type. A sample can stop the collector after it has moved an object
 * and before it has updated the pointers to it. The first word then holds the new address, untagged.
 */
DTL_FUNCTION(dtl_v8_load, struct dtl_firing *f, u64 pointer)
{
	u64 *known;

	if (!f)
		return NO_OBJECT;
	STEP->address = pointer;
	if ((pointer & 7) != 1)
		return NO_OBJECT;
	copy_object(f);
	if (STEP->object[0] && !(STEP->object[0] & 7)) {
		STEP->address = STEP->object[0] + 1;
		copy_object(f);
	}
	if ((STEP->object[0] & 7) != 1)
		return NO_OBJECT;
	known = &WALK->maps[STEP->object[0] * MIX >> 61];
	if (*known >> 16 != STEP->object[0]) {
		if (runtime_read(&STEP->word, sizeof(STEP->word), STEP->object[0] - 1 + 8))
			return NO_OBJECT;
		*known = STEP->object[0] << 16 | (u16)(STEP->word >> 32);
	}
	return (u16)*known;
}

#endif
