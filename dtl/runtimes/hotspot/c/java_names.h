/*
 * Finds the methods that are running at an address, and copies what names each.
 *
 * When a class is unloaded, the next one often gets all the same addresses. So a method's key is a
 * digest of its names and its lines. Only in the archive of classes is its address enough.
 */
#ifndef DTL_JAVA_NAMES_H
#define DTL_JAVA_NAMES_H

#include "java_state.h"

#define PC_DESC_BYTES 16
#define SEARCH_STEPS 24
#define BIASED_NUMBERS 21 /* from this version no byte of a number is 0 */
#define HAS_LINES 1 /* of a ConstMethod's flags */

/* The description's room holds a method at its start, and the scopes found so far at its end. */
#define SCOPES_AT (DESCRIPTION_BYTES - 8 * JAVA_MOST_SCOPES)
#define METHOD ((struct java_method *)runtime_description(f))
#define SCOPES ((u64 *)((u8 *)runtime_description(f) + SCOPES_AT))
#define LAST_PIECE_AT (sizeof(struct java_method) + JAVA_LINES * JAVA_TEXT_BYTES)

_Static_assert(LAST_PIECE_AT + JAVA_LINES_BYTES <= SCOPES_AT, "");

DTL_IMPORT(dtl_java_find_scope, struct dtl_firing *f);
DTL_IMPORT(dtl_java_read_scope, struct dtl_firing *f);
DTL_IMPORT(dtl_java_read_method, struct dtl_firing *f);
DTL_IMPORT(dtl_java_find_pieces, struct dtl_firing *f);
DTL_IMPORT(dtl_java_copy_piece, struct dtl_firing *f, u64 number);

/*
 * Sets STEP->scope, or leaves it 0 if only the nmethod's own method is known to be running. The JVM
 * records the end of each call and each safepoint, and any other address goes by the next record.
 * False if a call of a Java method has no record, which cannot be.
 */
DTL_FUNCTION(dtl_java_find_scope, struct dtl_firing *f)
{
	s64 wanted;

	if (!f)
		return 0;
	STEP->scope = STEP->scope_count = 0;
	if (!STEP->is_in_body || !STEP->pc_count)
		return 1;
	wanted = STEP->pc - STEP->code + STEP->is_interrupted;
#pragma nounroll
	for (int n = 0; n < SEARCH_STEPS; n++) {
		u64 half = DTL_SHARED(STEP->pc_count) / 2, is_below;

		if (!half)
			break;
		if (fetch(f, STEP->pcs + PC_DESC_BYTES * (half - 1), 4))
			return 0;
		is_below = (MEMBER(s32, 0) - wanted) >> 63; /* all ones, or 0 */
		STEP->pcs += PC_DESC_BYTES * (half & is_below);
		STEP->pc_count = half + (STEP->pc_count & is_below & 1);
	}
	if (fetch(f, STEP->pcs, 8))
		return 0;
	if (MEMBER(s32, 0) >= wanted)
		STEP->scope = MEMBER(u32, 4);
	return MEMBER(s32, 0) == wanted || !STEP->is_called_by_java;
}

/* The next number in UNSIGNED5, from the buffer at `*at`. Each byte but the last is at least 192. */
DTL_INLINE u32 next_number(struct dtl_firing *f, u64 *at)
{
	u64 number = 0, bias = LAYOUT->version >= BIASED_NUMBERS;

#pragma unroll
	for (int n = 0; n < 5; n++) {
		u64 byte = MEMBER(u8, (*at)++);

		number += (byte - bias) << 6 * n;
		if (byte < 192)
			break;
	}
	return number;
}

/* Takes the method and the index of STEP->scope, and moves that to the scope of its caller. */
DTL_FUNCTION(dtl_java_read_scope, struct dtl_firing *f)
{
	u64 number;

	if (!f)
		return 0;
	STEP->index = JAVA_NO_INDEX;
	if (!STEP->scope)
		return 0;
	STEP->method = STEP->bytecode = 0; /* the second serves as the place in the buffer */
	if (fetch(f, STEP->scopes + STEP->scope, 15))
		return 0;
	STEP->scope = next_number(f, &DTL_SHARED(STEP->bytecode));
	number = next_number(f, &DTL_SHARED(STEP->bytecode));
	STEP->index = next_number(f, &DTL_SHARED(STEP->bytecode));
	if (number && STEP->index < JAVA_NO_INDEX)
		STEP->method = fetch_word(f, STEP->metadata + 8 * (number - 1));
	return 0;
}

/* Begins the description of STEP->method, and its key. False if it cannot be read. */
DTL_FUNCTION(dtl_java_read_method, struct dtl_firing *f)
{
	struct java_piece *lines;
	u64 code;

	if (!f || fetch(f, STEP->method, JAVA_BUFFER_BYTES))
		return 0;
	METHOD->const_method = MEMBER(u64, LAYOUT->method_const);
	METHOD->method_flags = LAYOUT->method_flags ? MEMBER(u16, LAYOUT->method_flags) : 0;
	if (fetch(f, METHOD->const_method, LAYOUT->const_bytes & (JAVA_BUFFER_BYTES - 1)))
		return 0;
	METHOD->const_flags = MEMBER(u16, LAYOUT->const_flags);
	METHOD->code_size = MEMBER(u16, LAYOUT->const_code_size);
	METHOD->has_pieces = 0;
	code = METHOD->const_method + LAYOUT->const_bytes;
	lines = &METHOD->pieces[JAVA_LINES];
	lines->address = METHOD->const_flags & HAS_LINES ? code + METHOD->code_size : 0;
	lines->size = 8 * MEMBER(u32, LAYOUT->const_words) - LAYOUT->const_bytes - METHOD->code_size;
	STEP->described_bytes = sizeof(struct java_method);
	STEP->key = mixed(METHOD->method_flags << 16 | METHOD->const_flags, METHOD->code_size);
	if (in_archive(f, STEP->method))
		STEP->key = mixed(0, STEP->method);
	if (STEP->where != IN_INTERPRETER)
		return 1;
	if (STEP->live_bytecode - code < METHOD->code_size)
		STEP->bytecode = STEP->live_bytecode;
	STEP->index = METHOD->code_size ? STEP->bytecode - code + 1 : JAVA_NO_INDEX;
	return !METHOD->code_size || STEP->bytecode - code < METHOD->code_size;
}

/* Finds the method's Symbols, while the buffer still holds its ConstMethod. False if that fails. */
DTL_FUNCTION(dtl_java_find_pieces, struct dtl_firing *f)
{
	u64 pool, name, source;

	if (!f)
		return 0;
	pool = MEMBER(u64, LAYOUT->const_pool);
	name = MEMBER(u16, LAYOUT->const_name);
	if (fetch(f, pool, JAVA_BUFFER_BYTES))
		return 0;
	source = MEMBER(u16, LAYOUT->pool_source);
	/* A method that the JVM makes up has a small pool, with the index from its class's. */
	if (source >= MEMBER(u32, LAYOUT->pool_length))
		source = 0;
	pool += LAYOUT->pool_bytes;
	METHOD->pieces[JAVA_CLASS].address =
		fetch_word(f, MEMBER(u64, LAYOUT->pool_holder) + LAYOUT->class_name);
	METHOD->pieces[JAVA_NAME].address = fetch_word(f, pool + 8 * name);
	METHOD->pieces[JAVA_SOURCE].address = source ? fetch_word(f, pool + 8 * source) : 0;
	METHOD->has_pieces = METHOD->pieces[JAVA_CLASS].address && METHOD->pieces[JAVA_NAME].address &&
			     (!source || METHOD->pieces[JAVA_SOURCE].address);
	return METHOD->has_pieces;
}

/*
 * Adds a piece to the description and to the key. False if it cannot be read. A page of the archive
 * may not be in memory, but neither does it change, so Python can read that later.
 */
DTL_FUNCTION(dtl_java_copy_piece, struct dtl_firing *f, u64 number)
{
	u64 address, size, at, *words;
	struct java_piece *piece;

	if (!f)
		return 0;
	piece = &METHOD->pieces[number % JAVA_PIECES];
	piece->copied = 0;
	if (!(address = piece->address))
		return 1;
	if (in_archive(f, address) && !in_archive(f, STEP->method))
		STEP->key = mixed(STEP->key, address);
	size = piece->size;
	if (number != JAVA_LINES) {
		fetch(f, address + LAYOUT->symbol_length, 2);
		piece->size = size = MEMBER(u16, 0);
		size = size < JAVA_TEXT_BYTES ? size : JAVA_TEXT_BYTES;
		address += LAYOUT->symbol_body;
	}
	at = STEP->described_bytes;
	DTL_OPAQUE(size);
	if (size > JAVA_LINES_BYTES)
		size = JAVA_LINES_BYTES;
	if (!size || at > LAST_PIECE_AT)
		return in_archive(f, address);
	words = (u64 *)((u8 *)runtime_description(f) + (at & -8));
	words[(size - 1) / 8 & 255] = 0;
	if (DTL_READ_USER(words, size, address))
		return in_archive(f, address);
	piece->copied = size;
	STEP->described_bytes += (size + 7) & -8;
	if (in_archive(f, address) || in_archive(f, STEP->method))
		return 1;
	/* The addresses tell apart two pieces that are too long to be copied, and begin alike. */
	address = mixed(mixed(STEP->key, piece->size), size < piece->size ? address : number);
	DTL_OPAQUE(size);
#pragma nounroll
	for (u64 n = 0; n < JAVA_LINES_BYTES / 8; n++) {
		DTL_OPAQUE(n);
		if (8 * n >= size)
			break;
		address = mixed(address, words[n]);
	}
	STEP->key = address;
	return 1;
}

#endif
