/* The unit that defines what ustack.h declares. docs/unwinding.md describes the method. */
#include "ustack.h"
#include "walk_snapshot.h"

#define MOST_FRAMES 1024
#define MOST_COUNTED_FRAMES 65536
#define COMPAT_CODE_SEGMENT 0x23
#define COMPAT_MODE_BIT 0x10

DTL_IMPORT(dtl_begin_walk, struct dtl_firing *f, u64 limit, u64 storing);

/* Puts the registers in DWARF's order. False for a 32-bit process. */
DTL_INLINE int take_registers(struct dtl_firing *f)
{
	struct walk *w = walk_of(f);

	w->marks = WORD_EXACT;
#ifdef DTL_AARCH64
#pragma unroll
	for (int number = 0; number <= REG_PC; number++)
		w->regs[number] = f->regs[number];
	w->address_mask = DTL_KERNEL(u64, w->stamp.mm + DTL_OFFSET(mm_struct, task_size)) - 1;
	return !(f->regs[DTL_REG_PC + 1] & COMPAT_MODE_BIT);
#else
	enum { RCX = 11, ORIG_RAX = 15, CS = 17 };

#pragma unroll
	for (int number = 0; number < REG_PC; number++)
		w->regs[number] = f->regs[0x01236789f4ed5bcaull >> 4 * number & 15];
	w->regs[REG_SP] = f->regs[DTL_REG_SP];
	w->regs[REG_PC] = f->regs[DTL_REG_PC];
	/* In a system call the address is one to return to, and RCX holds it too. */
	if (f->regs[ORIG_RAX] != (u64)-1 && f->regs[RCX] == f->regs[DTL_REG_PC])
		w->marks = 0;
	return (u16)f->regs[CS] != COMPAT_CODE_SEGMENT;
#endif
}

/* Gives 0, or why there is nothing to walk. */
DTL_FUNCTION(dtl_begin_walk, struct dtl_firing *f, u64 limit, u64 storing)
{
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	w->limit = limit;
	w->storing = storing;
	w->whole_at = 1;
	w->depth = w->descents = w->last_descent = w->dropped = 0;
	w->window_size = w->window_room = 0;
	clear_chunk(&w->chunk, 0);
	if (f->task)
		return END_OTHER_THREAD;
	dtl_load_regs(f);
	/* A kernel thread has no user stack, nor has a thread in the last steps of its exit. */
	if (!check_ranges(w) || !f->regs[DTL_REG_SP])
		return END_COMPLETE;
	if (!take_registers(f))
		return END_THIRTY_TWO_BIT;
	return limit ? 0 : END_FRAME_LIMIT;
}

/* Sets w->rule for a word of w->range. False if its table has not been loaded. */
DTL_INLINE int choose_rule(struct dtl_firing *f, u64 word)
{
	struct walk *w = walk_of(f);

	if (w->range.kind == RANGE_MODULE)
		return recall_rule(&w->rule, word) || dtl_find_rule(f, word);
	w->rule.kind = KIND_GUESS;
	w->rule.flags = 0;
	return 1;
}

/* Any one frame. Gives 0, or why the walk ends. */
DTL_INLINE u64 walk_frame(struct dtl_firing *f)
{
	struct walk *w = walk_of(f);
	u64 word, has_rule;

	find_range(f, w->regs[REG_PC]);
	if (w->range.kind == RANGE_UPROBES && dtl_leave_uprobes(f))
		return 0;
	find_range(f, rule_address(w));
	if (w->range.kind == RANGE_NOT_CODE && w->depth && w->whole_at == w->depth + 1)
		return leave_bad_call(f);
	if (w->range.kind == RANGE_NOT_CODE)
		return w->marks & WORD_GUESSED ? END_NO_FRAME_POINTER : END_NOT_CODE;
	word = rule_address(w) + w->range.to_word;
	has_rule = choose_rule(f, word);
	if (has_rule && w->rule.flags & TRAMPOLINE && w->depth) {
		word += 1 - (w->marks >> 63);
		w->marks |= WORD_EXACT;
	}
	add_word(f, (word + 1 - (w->marks >> 63)) | w->marks);
	w->depth++;
	if (!has_rule)
		return END_NO_TABLE;
	if (w->rule.kind == KIND_OUTERMOST)
		return END_COMPLETE;
	if (w->depth >= w->limit)
		return END_FRAME_LIMIT;
	if (w->rule.kind == KIND_SIGNAL)
		return dtl_leave_signal(f);
	if (w->rule.kind == KIND_FRAME)
		dtl_remember_plain_rule(f, word);
	return dtl_run_rule(f);
}

DTL_STATIC(dtl_walk_step, u64 step, struct dtl_firing **firing)
{
	struct dtl_firing *f = *firing;

	dtl_run_plain_rules(f);
	walk_of(f)->end = walk_frame(f);
	return walk_of(f)->end != 0;
}

DTL_INLINE void walk(struct dtl_firing *f, u64 limit, u64 storing)
{
	struct walk *w = walk_of(f);

	w->end = dtl_begin_walk(f, limit, storing);
	if (!w->end)
		bpf_loop(2 * w->limit, DTL_CALLBACK(dtl_walk_step), &f, 0);
}

DTL_FUNCTION(dtl_ustack, struct dtl_firing *f, u64 frames)
{
	struct walk *w;

	if (!f)
		return DROPPED_ID;
	w = walk_of(f);
	if (frames > MOST_FRAMES)
		frames = MOST_FRAMES;
	if (f->walked == frames + 1)
		return w->id;
	f->walked = frames + 1;
	walk(f, frames, 1);
	if (w->end == END_NO_TABLE && WALK_TOTALS->snapshot_chunks < DTL_CONST(most_snapshot_chunks))
		snapshot_stack(f);
	w->chunk.end = w->end ?: END_CYCLE;
	w->chunk.depth = w->depth;
	if (w->end == END_DEFERRED)
		w->chunk.limit = w->limit;
	dtl_close_chunk(f);
	if (w->dropped) {
		w->end = END_DROPPED;
		__sync_fetch_and_add(&WALK_TOTALS->drops, 1);
	}
	if (DTL_CONST(count_walks))
		__sync_fetch_and_add(&WALK_TOTALS->ends[w->end & (END_SLOTS - 1)], 1);
	w->id = w->dropped ? DROPPED_ID : w->chunk.previous;
	return w->id;
}

DTL_FUNCTION(dtl_ucaller, struct dtl_firing *f)
{
	if (!f)
		return 0;
	walk(f, 2, 0);
	return walk_of(f)->depth == 2 ? walk_of(f)->regs[REG_PC] : 0;
}

DTL_FUNCTION(dtl_ustackdepth, struct dtl_firing *f)
{
	if (!f)
		return 0;
	walk(f, MOST_COUNTED_FRAMES, 0);
	return walk_of(f)->depth;
}

DTL_FUNCTION(dtl_locate, struct dtl_firing *f, u64 address)
{
	if (!f || f->task || !check_ranges(walk_of(f)))
		return 0;
	find_range(f, address);
	if (walk_of(f)->range.kind == RANGE_NOT_CODE)
		return 0;
	return (address + walk_of(f)->range.to_word) | WORD_EXACT;
}
