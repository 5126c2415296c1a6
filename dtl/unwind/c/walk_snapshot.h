/*
 * A walk that reaches a module with no table yet is finished by Python, from a snapshot: those
 * registers and words of the stack that a walk could use. Each is one word:
 *
 *     63..50     49..0
 *     position   a code address as a word; or, with module 0, a stack address less the base
 *
 * The first REG_SLOTS positions are the registers, and the stack follows from the base.
 * Code addresses are resolved here, so it does not matter what is mapped when Python looks.
 * Counters and heap pointers are left out, so a million hits in a loop make the same snapshot,
 * and it is stored once, as part of the stack.
 */
#ifndef DTL_WALK_SNAPSHOT_H
#define DTL_WALK_SNAPSHOT_H

#include "walk_rules.h"
#include "walk_store.h"

#define SNAPSHOT_POSITIONS (1 << (64 - WORD_BITS))
#define SNAPSHOT_WORDS 640 /* so many chunks can be had with interrupts off */
#define RED_ZONE 128
#define LOWEST_CODE 0x10000

DTL_IMPORT(dtl_snapshot_word, struct dtl_firing *f, u64 position);

/* The value at a position, unless it can be no address at all. */
DTL_FUNCTION(dtl_snapshot_word, struct dtl_firing *f, u64 position)
{
	struct walk *w;
	u64 address, value;

	if (!f)
		return 0;
	w = walk_of(f);
	address = w->snapshot_base + 8 * (position - REG_SLOTS);
	if (position < REG_SLOTS) {
		value = position < REG_PC ? register_value(w, position) : 0;
	} else {
		/* After a page that cannot be read, try again at the next one. */
		if (!in_window(w, address) &&
		    (w->window_size || position == REG_SLOTS || !(address % PAGE_BYTES)))
			dtl_move_window(f, address);
		value = in_window(w, address) ? *(u64 *)window_at(w, address) : 0;
	}
	value = unsigned_address(w, value);
	return value < LOWEST_CODE || value >> 48 ? 0 : value;
}

DTL_STATIC(dtl_snapshot_step, u64 index, struct dtl_firing **firing)
{
	struct dtl_firing *f = *firing;
	struct walk *w = walk_of(f);
	u64 position = w->snapshot_position++, value = dtl_snapshot_word(f, position), word;

	if (!value)
		return 0;
	word = value - w->snapshot_base;
	if (word < w->snapshot_bytes) {
		/* A saved frame pointer or stack pointer points to an older frame. */
		if (word & 7 || REG_SLOTS + word / 8 < position)
			return 0;
	} else {
		find_range(f, value);
		if (w->range.kind == RANGE_NOT_CODE)
			return 0;
		word = value + w->range.to_word;
	}
	add_word(f, position << WORD_BITS | word);
	return ++w->snapshot_words == SNAPSHOT_WORDS;
}

/* Appends the snapshot to the frames that have been found. */
DTL_INLINE void snapshot_stack(struct dtl_firing *f)
{
	struct walk *w = walk_of(f);
	u64 sp = w->regs[REG_SP], base = sp & -8, end;
	u64 arguments = DTL_KERNEL(u64, w->stamp.mm + DTL_OFFSET(mm_struct, start_stack));

	find_range(f, sp);
	if (w->depth == w->whole_at)
		base -= RED_ZONE;
	end = w->range.size ? w->range.start + w->range.size : base;
	if (arguments - sp < end - sp)
		end = arguments + 8;
	w->snapshot_base = base;
	w->snapshot_bytes = end - base;
	if (w->snapshot_bytes > 8 * (SNAPSHOT_POSITIONS - REG_SLOTS))
		w->snapshot_bytes = 8 * (SNAPSHOT_POSITIONS - REG_SLOTS);
	w->snapshot_position = w->snapshot_words = 0;
	w->end = END_DEFERRED;
	bpf_loop(REG_SLOTS + w->snapshot_bytes / 8, DTL_CALLBACK(dtl_snapshot_step), &f, 0);
}

#endif
