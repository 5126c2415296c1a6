/*
 * Keeps each distinct stack once. A chunk's id is the hash of its content, and the content is
 * compared on every hit: a chunk that collides with another takes the next id.
 * dtl/collect/stack_table.py says how chunks are freed.
 */
#ifndef DTL_WALK_STORE_H
#define DTL_WALK_STORE_H

#include "walk_tables.h"

#define DROPPED_ID 1
#define STORED_ID (1ull << 63) /* set in every real id, so that none is 0 or DROPPED_ID */
#define COLLISIONS 3
#define HASHED_AT_ONCE 6 /* words, between tests of whether the rest are unused */

DTL_IMPORT(dtl_close_chunk, struct dtl_firing *f);

DTL_INLINE void clear_chunk(union chunk *chunk, u64 previous)
{
	chunk->previous = previous;
#pragma unroll
	for (int n = 1; n < 2 + CHUNK_WORDS; n++)
		DTL_SHARED(chunk->all[n]) = 0;
}

/* Python cannot subtract atomically, so what it frees raises the limits. */
DTL_INLINE u64 stack_limit(void)
{
	return DTL_CONST(most_stacks) + DTL_SHARED(WALK_TOTALS->freed_stacks);
}

DTL_INLINE int has_room_for_snapshot(void)
{
	struct walk_totals *totals = WALK_TOTALS;

	return totals->snapshot_chunks < DTL_CONST(most_snapshot_chunks) + totals->freed_snapshot_chunks;
}

/* Only a stack's last chunk counts toward the limit, but no chunk is added once that is reached. */
DTL_INLINE void insert_chunk(u32 slot, u64 *id)
{
	/* Before Linux 6.2, a map's value cannot lie in a firing that came as an argument. */
	struct dtl_firing *f = bpf_map_lookup_elem(DTL_MAP(firings), &slot);
	struct walk_totals *totals = WALK_TOTALS;
	struct walk *w;
	u64 last;

	if (!f || DTL_SHARED(totals->stacks) >= stack_limit())
		return;
	w = walk_of(f);
	last = w->chunk.end != 0;
	if (__sync_fetch_and_add(&totals->stacks, last) >= stack_limit() ||
	    bpf_map_update_elem(DTL_MAP(stack_chunks), id, &w->chunk, BPF_NOEXIST))
		__sync_fetch_and_add(&totals->stacks, -last);
	else if (w->chunk.limit)
		__sync_fetch_and_add(&totals->snapshot_chunks, 1);
}

DTL_INLINE int same_chunk(union chunk *stored, union chunk *chunk)
{
	u64 differs = 0;

#pragma unroll
	for (int n = 0; n < 2 + CHUNK_WORDS; n++) {
		differs |= DTL_SHARED(stored->all[n]) ^ DTL_SHARED(chunk->all[n]);
		DTL_OPAQUE(differs);
	}
	return !differs;
}

DTL_INLINE u64 hash_of(union chunk *chunk)
{
	u64 hash = 0;

#pragma unroll
	for (int n = 0; n < 2 + CHUNK_WORDS; n++) {
		if (n % HASHED_AT_ONCE == 2 && chunk->count <= n - 2)
			break;
		hash = (hash ^ chunk->all[n]) * MIX;
		hash ^= hash >> 32;
	}
	return hash;
}

/* Gives the id under which w->chunk is now stored, or 0. */
DTL_INLINE u64 place_chunk(struct dtl_firing *f)
{
	struct walk *w = walk_of(f);
	u64 id = hash_of(&w->chunk);

#pragma nounroll
	for (int n = 0; n < COLLISIONS; n++) {
		union chunk *stored;

		/* LLVM must not move this load to the loop's end, which Linux 6.1 needs to be a jump. */
		id = (DTL_SHARED(id) + 1) | STORED_ID;
		stored = bpf_map_lookup_elem(DTL_MAP(stack_chunks), &id);
		if (!stored) {
			insert_chunk(f->slot, &id);
			stored = bpf_map_lookup_elem(DTL_MAP(stack_chunks), &id);
		}
		if (!stored)
			break;
		if (same_chunk(stored, &w->chunk))
			return id;
	}
	return 0;
}

/* Stores w->chunk, and starts the next one with its id. */
DTL_FUNCTION(dtl_close_chunk, struct dtl_firing *f)
{
	struct walk *w;
	u64 id = 0;

	if (!f)
		return 0;
	w = walk_of(f);
	/* Such a frame is unwound by its exact address, but named by the instruction before. */
	if (f->have_regs == DTL_REGS_AFTER_ACCESS && !w->chunk.previous &&
	    !(w->chunk.words[0] >> WORD_TAG_SHIFT & (WORD_TAGS - 1)))
		w->chunk.words[0] &= ~WORD_EXACT;
	if (w->storing && !w->dropped) {
		id = place_chunk(f);
		w->dropped = !id;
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
