/*
 * Keeps each distinct stack once. A chunk's id is the hash of its content, and the content is
 * compared on every hit: a chunk that collides with another takes the next id.
 */
#ifndef DTL_WALK_STORE_H
#define DTL_WALK_STORE_H

#include "walk_tables.h"

#define DROPPED_ID 1
#define STORED_ID (1ull << 63)
#define COLLISIONS 3

enum { CHUNK_STORED, CHUNK_REFUSED, CHUNK_COLLIDES };

DTL_IMPORT(dtl_place_chunk, struct dtl_firing *f, u64 id);
DTL_IMPORT(dtl_close_chunk, struct dtl_firing *f);

DTL_INLINE void clear_chunk(union chunk *chunk, u64 previous)
{
	chunk->previous = previous;
#pragma unroll
	for (int n = 1; n < 2 + CHUNK_WORDS; n++)
		DTL_SHARED(chunk->all[n]) = 0;
}

/* Only a stack's last chunk counts toward the limit, but no chunk is added once that is reached. */
DTL_INLINE void insert_chunk(u32 slot, u64 *id)
{
	/* Before Linux 6.2, a value cannot come from the frame as a subprogram's argument. */
	struct dtl_firing *f = bpf_map_lookup_elem(DTL_MAP(firings), &slot);
	struct walk_totals *totals = WALK_TOTALS;
	struct walk *w;
	u64 last;

	if (!f || DTL_SHARED(totals->stacks) >= DTL_CONST(most_stacks))
		return;
	w = walk_of(f);
	last = w->chunk.end != 0;
	if (__sync_fetch_and_add(&totals->stacks, last) >= DTL_CONST(most_stacks) ||
	    bpf_map_update_elem(DTL_MAP(stack_chunks), id, &w->chunk, BPF_NOEXIST))
		__sync_fetch_and_add(&totals->stacks, -last);
	else if (w->end == END_DEFERRED)
		__sync_fetch_and_add(&totals->snapshot_chunks, 1);
}

DTL_FUNCTION(dtl_place_chunk, struct dtl_firing *f, u64 id)
{
	u64 key = id, differs = 0;
	union chunk *stored;
	struct walk *w;

	if (!f)
		return CHUNK_REFUSED;
	w = walk_of(f);
	stored = bpf_map_lookup_elem(DTL_MAP(stack_chunks), &key);
	if (!stored) {
		insert_chunk(f->slot, &key);
		stored = bpf_map_lookup_elem(DTL_MAP(stack_chunks), &key);
		if (!stored)
			return CHUNK_REFUSED;
	}
#pragma unroll
	for (int n = 0; n < 2 + CHUNK_WORDS; n++) {
		differs |= stored->all[n] ^ w->chunk.all[n];
		DTL_OPAQUE(differs);
	}
	return differs ? CHUNK_COLLIDES : CHUNK_STORED;
}

DTL_INLINE u64 hash_of(union chunk *chunk)
{
	u64 hash = 0;

#pragma unroll
	for (int n = 0; n < 2 + CHUNK_WORDS; n++) {
		hash = (hash ^ chunk->all[n]) * MIX;
		hash ^= hash >> 32;
	}
	return hash;
}

/* Stores w->chunk, and starts the next one with its id. */
DTL_FUNCTION(dtl_close_chunk, struct dtl_firing *f)
{
	u64 id = 0, placed = CHUNK_COLLIDES;
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	if (w->storing && !w->dropped) {
		id = hash_of(&w->chunk);
		for (int n = 0; n < COLLISIONS && placed == CHUNK_COLLIDES; n++) {
			id = (id + 1) | STORED_ID;
			placed = dtl_place_chunk(f, id);
		}
		w->dropped = placed != CHUNK_STORED;
	}
	clear_chunk(&w->chunk, id);
	return 0;
}

DTL_INLINE void add_word(struct dtl_firing *f, u64 word)
{
	union chunk *chunk = &walk_of(f)->chunk;
	u64 slot = chunk->count;

	DTL_OPAQUE(slot);
	if (slot >= CHUNK_WORDS) {
		dtl_close_chunk(f);
		slot = 0;
	}
	chunk->words[slot] = word;
	chunk->count = slot + 1;
}

#endif
