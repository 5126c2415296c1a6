/*
 * Identifies a function, and sends Python what names it.
 *
 * When code is freed and other code is compiled, the allocator often gives the code object, its name,
 * its file and its line table all the same addresses again. So a function is identified by a digest
 * of what those objects hold. Python has usually hashed them already, and then one read gives that.
 */
#ifndef DTL_PYTHON_NAMES_H
#define DTL_PYTHON_NAMES_H

#include "python_state.h"

/* In a str and a bytes object alike, after the PyObject. */
#define OBJECT_LENGTH 0
#define OBJECT_HASH 8
#define OBJECT_CONTENT 16 /* of bytes; a str has its state here */
#define NOT_HASHED ((u64)-1)
#define STR_COMPACT 8 /* in the state, once it is shifted so that the kind is its low three bits */
#define STR_ASCII 16

#define SMALLEST_PAGE 4096
#define FIRST_READ_BYTES 160
#define DIGEST_WORDS 128 /* in one call */

DTL_IMPORT(dtl_python_digest, struct dtl_firing *f);

DTL_INLINE u64 part_at_hand(struct dtl_firing *f)
{
	u64 part = STEP->part;

	DTL_OPAQUE(part);
	return part < PYTHON_PARTS ? part : 0;
}

/* In whole words, with its header; 0 if it is too large. `object` is what follows the PyObject. */
DTL_INLINE u64 size_of_object(struct dtl_firing *f, u64 *object)
{
	u64 length = object[OBJECT_LENGTH / 8], state = object[OBJECT_CONTENT / 8] >> LAYOUT->kind_shift;

	if (STEP->part == PYTHON_TABLE) {
		if (length > PYTHON_MOST_TABLE_BYTES)
			return 0;
		return (LAYOUT->object_bytes + OBJECT_CONTENT + length + 7) & ~7;
	}
	if (!(state & STR_COMPACT) || length > PYTHON_MOST_TEXT_BYTES / 4)
		return 0;
	length *= state & 7;
	return (length + (state & STR_ASCII ? LAYOUT->ascii_bytes : LAYOUT->compact_bytes) + 7) & ~7;
}

/*
 * Reads the start of the object at hand into the description's room. Gives how many bytes that has
 * after the object's hash, or 0 if the digest is complete without them.
 */
DTL_INLINE u64 begin_digest(struct dtl_firing *f, struct python_walk *walk, u64 part)
{
	u64 address = STEP->objects[part], size = FIRST_READ_BYTES, *object = runtime_description(f);

	walk->sizes[part] = 0;
	/* An object in the interpreter's file never changes, and its page may not be in memory. */
	walk->digests[part] = address;
	if (address - STEP->static_start < STEP->static_size)
		return 0;
	walk->digests[part] = 0;
	address += LAYOUT->object_bytes;
	if (address % SMALLEST_PAGE > SMALLEST_PAGE - size) /* the next page may not be there */
		size = OBJECT_CONTENT + 8;
	if (runtime_read(object, size, address) || !(walk->sizes[part] = size_of_object(f, object)))
		return 0;
	walk->digests[part] = mixed(mixed(part == PYTHON_TABLE, object[0]), object[OBJECT_HASH / 8]);
	if (object[OBJECT_HASH / 8] != NOT_HASHED)
		return 0;
	STEP->offset = LAYOUT->object_bytes;
	return size;
}

/* Works on the digest of the object at hand, and moves to the next object once that is complete. */
DTL_FUNCTION(dtl_python_digest, struct dtl_firing *f)
{
	u64 part, size, left, digest, *words;
	struct python_walk *walk;

	if (!f)
		return 0;
	walk = runtime_state(f);
	words = runtime_description(f);
	part = part_at_hand(f);
	if (!STEP->offset) {
		/* Within one walk an address stands for one object, and frames often share a file. */
		if (walk->addresses[part] == STEP->objects[part] || !(size = begin_digest(f, walk, part)))
			goto complete;
		left = walk->sizes[part] - STEP->offset;
		size = size < left ? size : left;
	} else {
		size = walk->sizes[part] - STEP->offset;
		DTL_OPAQUE(size);
		if (size > 8 * DIGEST_WORDS)
			size = 8 * DIGEST_WORDS;
		if (runtime_read(words, size, STEP->objects[part] + STEP->offset)) {
			walk->digests[part] = walk->sizes[part] = 0;
			goto complete;
		}
	}
	STEP->offset += size;
	digest = walk->digests[part];
	DTL_OPAQUE(size);
#pragma nounroll
	for (u64 n = 0; n < DIGEST_WORDS; n++) {
		DTL_OPAQUE(n);
		if (8 * n >= size)
			break;
		digest = mixed(digest, words[n]);
	}
	walk->digests[part] = digest;
	if (STEP->offset < walk->sizes[part])
		return 0;
complete:
	walk->addresses[part] = STEP->objects[part];
	STEP->part++;
	STEP->offset = 0;
	return 0;
}

/* True if Python has yet to hear of the function. */
DTL_INLINE int select_function(struct dtl_firing *f)
{
	struct python_walk *walk = runtime_state(f);
	u64 check = STEP->first_line;

#pragma unroll
	for (int part = 0; part < PYTHON_PARTS; part++)
		check = mixed(check, walk->digests[part]);
	return runtime_select_code(f, 0, check);
}

/* Sends the next piece of the function's objects, unless another function has had it sent. */
DTL_INLINE void send_piece(struct dtl_firing *f)
{
	struct python_walk *walk = runtime_state(f);
	u64 part = part_at_hand(f), size = walk->sizes[part] - STEP->offset;
	u64 address = STEP->objects[part] + STEP->offset;
	int is_new = size && runtime_select_code(f, 1 + STEP->offset, walk->digests[part]);

	STEP->offset += PYTHON_PIECE_BYTES;
	DTL_OPAQUE(size);
	if (size <= PYTHON_PIECE_BYTES) {
		STEP->part++;
		STEP->offset = 0;
	} else {
		size = PYTHON_PIECE_BYTES;
	}
	if (!is_new)
		return;
	if (!DTL_READ_USER(runtime_description(f), size, address))
		dtl_describe_code(f, size);
	STEP->is_incomplete |= !dtl_is_told(call_of(f)->code.head.id);
}

/* If a piece was lost, the function stays undescribed, and the next hit tries again. */
DTL_INLINE void send_function(struct dtl_firing *f)
{
	struct python_function *function = runtime_description(f);
	struct python_walk *walk;

	if (!select_function(f) || STEP->is_incomplete)
		return;
	walk = runtime_state(f);
	function->first_line = STEP->first_line;
#pragma unroll
	for (int part = 0; part < PYTHON_PARTS; part++) {
		function->digests[part] = walk->digests[part];
		function->sizes[part] = walk->sizes[part];
	}
	dtl_describe_code(f, sizeof(*function));
}

#endif
