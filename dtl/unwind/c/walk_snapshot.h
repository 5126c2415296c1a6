/*
 * A walk that reaches a module with no table yet is deferred: Python finishes it. Its stored words
 * are the frames found so far; then any frames that were drained from a runtime (walk_runtimes.h);
 * then one word with the walk's purpose; and then a snapshot of those registers and words of the
 * stack that a walk could use. Each of these is one word:
 *
 *     63..50     49..0
 *     position   a code address as a word; or, with module 0, a stack address less the base
 *
 * The first REG_SLOTS positions are the registers, and the stack follows from the base.
 * Code addresses are resolved here, so it does not matter what is mapped when Python looks.
 * Counters and heap pointers are left out, so a million hits in a loop make the same snapshot,
 * and it is stored once, as part of the stack.
 *
 * If a runtime's anchor gives a frame further out, the snapshot stops there. A last word has that
 * position and an odd value, twice the runtime's number plus one. The walk then goes on, and can be
 * deferred again.
 */
#ifndef DTL_WALK_SNAPSHOT_H
#define DTL_WALK_SNAPSHOT_H

#include "walk_ranges.h"
#include "walk_rules.h"
#include "walk_store.h"

#define SNAPSHOT_POSITIONS (1 << (64 - WORD_BITS))
#define SNAPSHOT_WORDS 640 /* the kernel can allocate the chunks for so many with interrupts off */
#define RED_ZONE 128 /* bytes below SP that an interrupted function may be using */
#define LOWEST_CODE 0x10000 /* nothing is mapped lower, with the usual vm.mmap_min_addr */
#define ADDRESS_BITS 48

DTL_IMPORT(dtl_bound_snapshot, struct dtl_firing *f);

/* Decides how much of the stack to look at. w->range is that of the stack pointer. */
DTL_FUNCTION(dtl_bound_snapshot, struct dtl_firing *f)
{
	u64 sp, base, end, arguments;
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	arguments = DTL_KERNEL(u64, w->stamp.mm + DTL_OFFSET(mm_struct, start_stack));
	sp = w->regs[REG_SP];
	base = (sp & -8) - (w->whole ? RED_ZONE : 0);
	end = w->range.start + w->range.size;
	if (arguments - sp < end - sp)
		end = arguments + 8;
	if (w->cfa - sp >= end - sp)
		w->has_anchor = 0;
	if (w->has_anchor)
		end = w->cfa;
	w->snapshot_base = base;
	w->snapshot_bytes = end - base;
	if (w->snapshot_bytes > 8 * (SNAPSHOT_POSITIONS - REG_SLOTS))
		w->snapshot_bytes = 8 * (SNAPSHOT_POSITIONS - REG_SLOTS);
	w->snapshot_position = w->snapshot_words = 0;
	return 0;
}

DTL_INLINE void begin_snapshot(struct dtl_firing *f)
{
	struct walk *w = walk_of(f);

	if (!have_range(f, w->regs[REG_SP]))
		return;
	add_word(f, w->purpose);
	dtl_bound_snapshot(f);
	w->stage = STAGE_SNAPSHOT;
}

/* The value at the position that is next, or 0 if it can be no address at all. */
DTL_INLINE u64 snapshot_value(struct dtl_firing *f)
{
	struct walk *w = walk_of(f);
	u64 position = w->snapshot_position, value;
	u64 address = w->snapshot_base + 8 * (position - REG_SLOTS);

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
	return value < LOWEST_CODE || value >> ADDRESS_BITS ? 0 : value;
}

/* Looks at one position. True once the snapshot is finished. */
DTL_INLINE int extend_snapshot(struct dtl_firing *f)
{
	struct walk *w = walk_of(f);
	u64 value = snapshot_value(f), word = value - w->snapshot_base, wanted = 0;

	if (value && word < w->snapshot_bytes) {
		/* A saved frame pointer or stack pointer points to an older frame. */
		wanted = !(word & 7) && REG_SLOTS + word / 8 >= w->snapshot_position;
	} else if (value) {
		if (!have_range(f, value))
			return 0;
		wanted = w->range.kind != RANGE_NOT_CODE;
		word = value + w->range.to_word;
	}
	if (wanted) {
		add_word(f, w->snapshot_position << WORD_BITS | word);
		w->snapshot_words++;
	}
	return ++w->snapshot_position >= REG_SLOTS + w->snapshot_bytes / 8 ||
	       w->snapshot_words == SNAPSHOT_WORDS;
}

/* Gives 0 if the walk goes on, or else why it ends. */
DTL_INLINE u64 end_snapshot(struct dtl_firing *f)
{
	struct walk *w = walk_of(f);
	u64 position = REG_SLOTS + w->snapshot_bytes / 8;

	if (!w->has_anchor)
		return END_DEFERRED;
	position -= position == SNAPSHOT_POSITIONS;
	add_word(f, position << WORD_BITS | (2 * w->runtime.number + 1));
	w->stage = STAGE_FRAME;
	w->uprobes_checked = 0;
	return w->depth >= w->limit ? END_FRAME_LIMIT : enter_given_caller(w);
}

#endif
