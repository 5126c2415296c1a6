/*
 * The unit that defines what ustack.h declares. docs/unwinding.md describes the method.
 *
 * BPF allows 8 levels of calls, and a clause runs at the third or fourth. So a walk is one loop, and
 * the functions that a step of it calls make no calls of their own. Work that would need an inner loop
 * is a stage, which goes on over several steps. That leaves levels for the hooks of runtimes.
 */
#include "thread_marks.h"
#include "ustack.h"
#include "walk_runtimes.h"
#include "walk_snapshot.h"

#define MOST_STEPS (1 << 20) /* a last resort: every stage has a tighter bound of its own */

#ifdef DTL_AARCH64
enum { EXECVE = 221, EXECVEAT = 281 };
#define SYSTEM_CALL_PLACE 8 /* x8, which holds the number if the thread is in a system call */
#define COMPAT_MODE_BIT 0x10 /* in PSTATE, which follows PC */
#else
enum { EXECVE = 59, EXECVEAT = 322 };
#define SYSTEM_CALL_PLACE PT_SYSTEM_CALL
#define COMPAT_CODE_SEGMENT 0x23
#endif

DTL_IMPORT(dtl_begin_walk, struct dtl_firing *f, u64 limit, u64 purpose);
DTL_IMPORT(dtl_check_stillness, struct dtl_firing *f);
DTL_IMPORT(dtl_end_walk, struct dtl_firing *f);

/* Puts the registers in DWARF's order. False for a 32-bit process. */
DTL_INLINE int take_registers(struct dtl_firing *f)
{
	struct walk *w = walk_of(f);

	COPY_REGISTERS(w->regs, f->regs, PT);
	w->marks = WORD_EXACT;
	w->whole = 1;
#ifdef DTL_AARCH64
	w->address_mask = DTL_KERNEL(u64, w->stamp.mm + DTL_OFFSET(mm_struct, task_size)) - 1;
	return !(f->regs[DTL_REG_PC + 1] & COMPAT_MODE_BIT);
#else
	/* In a system call the address is one to return to, and RCX holds it too. */
	if (f->regs[PT_SYSTEM_CALL] != (u64)-1 && f->regs[PT_CX] == f->regs[PT_PC])
		w->marks = 0;
	return (u16)f->regs[PT_CS] != COMPAT_CODE_SEGMENT;
#endif
}

DTL_INLINE int may_be_in_exec(struct dtl_firing *f)
{
	return f->regs[SYSTEM_CALL_PLACE] == EXECVE || f->regs[SYSTEM_CALL_PLACE] == EXECVEAT;
}

/* Gives 0, or why there is nothing to walk. */
DTL_FUNCTION(dtl_begin_walk, struct dtl_firing *f, u64 limit, u64 purpose)
{
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	w->limit = limit;
	w->purpose = purpose;
	w->storing = purpose >= WALK_MACHINE_FRAMES;
	w->stage = STAGE_FRAME;
	w->depth = w->bad_call_depth = w->dropped = w->has_deferred = 0;
	w->descents = w->odd_descents = w->last_descent = 0;
	w->window_size = w->window_room = w->uprobes_checked = 0;
	w->runtime.met = w->runtime.calls = w->runtime.generator = 0;
	w->look_up.word = w->look_up.steps = 0;
	clear_chunk(&w->chunk, 0);
	if (f->bystander)
		return END_BYSTANDER;
	if (f->task)
		return END_OTHER_THREAD;
	dtl_load_regs(f);
	/* A kernel thread has no user stack, nor has a thread in the last steps of its exit. */
	if (!check_ranges(w) || !f->regs[DTL_REG_SP])
		return END_COMPLETE;
	if (!take_registers(f))
		return END_THIRTY_TWO_BIT;
	/* The registers are still the old program's, while the new one is being loaded. */
	if (may_be_in_exec(f) && !DTL_KERNEL(u64, w->stamp.mm + DTL_OFFSET(mm_struct, end_code)))
		return END_EXEC;
	if (f->have_regs == DTL_REGS_AFTER_RETURN) {
		w->stage = STAGE_RETURNED;
		w->marks = w->whole = w->cfa = 0;
	}
	dtl_move_window(f, w->regs[REG_SP]);
	return w->limit ? 0 : END_FRAME_LIMIT;
}

/* The frame at hand has an address that is no code. Gives 0, or why the walk ends. */
DTL_INLINE u64 meet_no_code(struct dtl_firing *f)
{
	struct walk *w = walk_of(f);

	if (!w->depth)
		return may_be_in_exec(f) ? END_EXEC : END_NOT_CODE;
	if (w->whole)
		return dtl_leave_bad_call(f);
	if (w->marks & WORD_GUESSED && w->bad_call_depth != w->depth)
		return END_NO_FRAME_POINTER;
	return END_NOT_CODE;
}

/* The frame's rule is not in the kernel yet. Gives 0 if the walk goes on to take a snapshot. */
DTL_INLINE u64 defer(struct dtl_firing *f, int all)
{
	struct walk *w = walk_of(f);

	add_word(f, w->word);
	w->depth++;
	if (!w->storing || !has_room_for_snapshot())
		return END_NO_TABLE;
	w->has_deferred = 1;
	w->has_anchor = 0;
	w->stage = STAGE_SNAPSHOT_BOUNDS;
	if (all && CHAINED_RUNTIMES && begin_drain(f))
		w->stage = STAGE_DRAIN;
	else if (ANCHORED_RUNTIMES && begin_seeking(f))
		w->stage = STAGE_ANCHOR;
	return 0;
}

/*
 * Adds the native frame, unless a runtime's frames stand for it, and moves to its caller.
 * Gives 0, or why the walk ends.
 */
DTL_INLINE u64 leave_frame(struct dtl_firing *f, u64 verdict)
{
	struct walk *w = walk_of(f);
	u64 end;

	if (!w->runtime.added) {
		add_word(f, w->word);
		w->depth++;
	}
	w->stage = STAGE_FRAME;
	w->uprobes_checked = 0;
	if (verdict && verdict < END_SLOTS)
		return verdict;
	if (!verdict && w->rule.kind == KIND_OUTERMOST)
		return END_COMPLETE;
	if (w->depth >= w->limit)
		return END_FRAME_LIMIT;
	if (verdict)
		return enter_given_caller(w);
	if (w->rule.kind == KIND_SIGNAL)
		return dtl_leave_signal(f);
	if (w->rule.kind == KIND_GUESS)
		dtl_guess_rule(f);
	end = dtl_find_caller(f);
	return end ?: dtl_enter_caller(f);
}

/* Sets w->rule and w->word for a frame in w->range. Gives what dtl_find_rule does. */
DTL_INLINE u64 choose_rule(struct dtl_firing *f)
{
	struct walk *w = walk_of(f);
	u64 word = rule_address(w) + w->range.to_word, outcome;

	w->frame_pc = w->regs[REG_PC];
	w->word = (w->frame_pc + w->range.to_word) | w->marks;
	w->runtime.added = 0;
	if (w->range.kind != RANGE_MODULE) {
		/* The fast path leaves w->cfa alone, so this tells that w->rule is the callee's. */
		if (w->rule.flags & WRAPPED && w->depth && w->cfa == w->regs[REG_SP] &&
		    w->purpose != WALK_ALL_FRAMES) {
			w->rule = (union rule){ .kind = KIND_FRAME, .base = REG_SP, .offset = 16 };
			w->rule.ra = -8;
			w->rule.fp = -16;
			w->rule.ra_where = WHERE_AT_CFA;
			w->rule.fp_where = w->regs[REG_FP] == w->cfa ? WHERE_AT_CFA : WHERE_SAME;
			return SEEK_FOUND;
		}
		w->rule = (union rule){ .kind = KIND_GUESS, .part = PART_GENERATED };
		w->rule.runtime = find_generator(f);
		/* A runtime that knows the process's code need not wait for it to be examined. */
		return w->rule.runtime || w->range.kind != RANGE_UNEXAMINED ? SEEK_FOUND : SEEK_FAILED;
	}
	if ((outcome = dtl_find_rule(f, word)) != SEEK_FOUND)
		return outcome;
	if (w->rule.flags & TRAMPOLINE && w->depth)
		w->word |= WORD_EXACT;
	if (w->rule.kind == KIND_FRAME)
		dtl_remember_plain_rule(f, word);
	if (w->rule.runtime) {
		w->runtime.module = word >> WORD_MODULE_SHIFT;
		w->runtime.origin = rule_address(w) - (u32)word;
	}
	return SEEK_FOUND;
}

#define WAITING ((u64)-1)

/*
 * Takes as many frames as the fast path can, and then finds the rule of one more. Gives 0 if it
 * has that rule, WAITING if the work goes on in another step, or else why the walk ends.
 */
DTL_INLINE u64 reach_frame(struct dtl_firing *f, int all)
{
	struct walk *w = walk_of(f);
	u64 wanted = dtl_run_plain_rules(f), address, outcome;

	if (w->chunk.count >= CHUNK_WORDS) {
		dtl_close_chunk(f);
		return WAITING;
	}
	if (wanted) {
		dtl_move_window(f, wanted);
		if (window_has_frame(w, wanted))
			return WAITING;
	}
	/* A probed return goes to the very start of the page for uprobes, so minus one is outside. */
	address = w->regs[REG_PC];
	if (w->uprobes_checked || address % PAGE_BYTES)
		address = rule_address(w);
	if (!in_range(&w->range, address)) {
		have_range(f, address);
		return WAITING;
	}
	if (!w->uprobes_checked && (w->range.kind == RANGE_UPROBES || address != rule_address(w))) {
		w->uprobes_checked = 1;
		if (w->range.kind == RANGE_UPROBES)
			dtl_leave_uprobes(f);
		return WAITING;
	}
	if (w->range.kind == RANGE_NOT_CODE)
		return meet_no_code(f) ?: WAITING;
	if ((outcome = choose_rule(f)) == SEEK_FAILED)
		return defer(f, all) ?: WAITING;
	return outcome == SEEK_FOUND ? 0 : WAITING;
}

/* Gives 0, or why the walk ends. */
DTL_INLINE u64 take_step(struct dtl_firing *f, int all)
{
	struct walk *w = walk_of(f);
	u64 verdict = RUNTIME_UNWIND;

	if (w->learning) {
		go_on_learning(f);
		return 0;
	}
	switch (w->stage) {
	case STAGE_FRAME:
		if ((verdict = reach_frame(f, all)))
			return verdict == WAITING ? 0 : verdict;
		if (!w->rule.runtime || !begin_hook(f, all))
			break;
		w->stage = STAGE_RUNTIME;
		return 0;
	case STAGE_LOOK_UP:
		w->stage = dtl_look_up(f);
		return 0;
	case STAGE_RUNTIME:
	case STAGE_DRAIN:
	case STAGE_ANCHOR:
		verdict = run_hook(f, all);
		if (ANCHORED_RUNTIMES && w->stage == STAGE_ANCHOR) {
			w->has_anchor = verdict == RUNTIME_STEPPED;
			if (verdict != RUNTIME_AGAIN)
				w->stage = STAGE_SNAPSHOT_BOUNDS;
			return 0;
		}
		if (all && CHAINED_RUNTIMES && w->stage == STAGE_DRAIN) {
			if (!go_on_draining(f, verdict))
				w->stage = STAGE_SNAPSHOT_BOUNDS;
			return 0;
		}
		w->depth += w->runtime.frame != 0;
		if (verdict == RUNTIME_AGAIN)
			return w->depth >= w->limit ? END_FRAME_LIMIT : 0;
		break;
	case STAGE_RETURNED: /* the registers are the caller's already */
		if (!have_range(f, DTL_EXIT_TAKEN(f)))
			return 0;
		if (w->range.kind == RANGE_NOT_CODE)
			return END_NOT_CODE;
		add_word(f, (DTL_EXIT_TAKEN(f) + w->range.to_word) | WORD_EXACT);
		w->stage = STAGE_FRAME;
		return ++w->depth >= w->limit ? END_FRAME_LIMIT : 0;
	case STAGE_PROBED_RETURN:
		return dtl_leave_uprobes(f);
	case STAGE_SNAPSHOT_BOUNDS:
		begin_snapshot(f);
		return 0;
	default:
		return extend_snapshot(f) ? end_snapshot(f) : 0;
	}
	return leave_frame(f, verdict);
}

DTL_STATIC(dtl_walk_step, u64 step, struct dtl_firing **firing)
{
	return (walk_of(*firing)->end = take_step(*firing, 0)) != 0;
}

/* The same with the hooks of interpreters, which only a script that calls jstack() has to load. */
DTL_STATIC(dtl_walk_all_step, u64 step, struct dtl_firing **firing)
{
	return (walk_of(*firing)->end = take_step(*firing, 1)) != 0;
}

/* A visited thread can wake at any time, and then nothing that was read of it can be trusted. */
DTL_FUNCTION(dtl_check_stillness, struct dtl_firing *f)
{
	struct walk *w;

	if (!f || !DTL_CONST(visiting))
		return 0;
	w = walk_of(f);
	if (w->mark && w->mark != switch_mark(bpf_get_current_task_btf())) {
		w->end = END_MOVED;
		w->depth = w->has_deferred = 0;
		clear_chunk(&w->chunk, 0);
	}
	return 0;
}

/* Gives what the walk was for. A stack's last chunk has been stored by now. */
DTL_FUNCTION(dtl_end_walk, struct dtl_firing *f)
{
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	if (w->purpose == WALK_CALLER && w->depth == 2)
		return w->frame_pc;
	if (!w->storing && w->end == END_COMPLETE)
		return w->purpose == WALK_DEPTH ? w->depth : 0;
	if (!w->storing)
		return w->end == END_NO_TABLE ? DTL_WALK_TOO_EARLY : DTL_WALK_BROKEN;
	if (w->dropped) {
		w->end = END_DROPPED;
		__sync_fetch_and_add(&WALK_TOTALS->drops, 1);
	}
	if (DTL_CONST(count_walks))
		__sync_fetch_and_add(&WALK_TOTALS->ends[w->end & (END_SLOTS - 1)], 1);
	w->id = w->dropped ? DROPPED_ID : w->chunk.previous;
	return w->id;
}

DTL_INLINE u64 walk(struct dtl_firing *f, u64 limit, u64 purpose, int all)
{
	struct dtl_firing *context = f;
	struct walk *w = walk_of(f);

	if (purpose >= WALK_MACHINE_FRAMES) {
		/* Clauses often ask for the same stack in one firing. */
		if (f->walked == (purpose << 32 | limit))
			return w->id;
		f->walked = purpose << 32 | limit;
	}
	w->end = dtl_begin_walk(f, limit, purpose);
	if (!w->end && all)
		bpf_loop(MOST_STEPS, DTL_CALLBACK(dtl_walk_all_step), &context, 0);
	else if (!w->end)
		bpf_loop(MOST_STEPS, DTL_CALLBACK(dtl_walk_step), &context, 0);
	w->end = w->end ?: END_CYCLE;
	if (DTL_CONST(visiting))
		dtl_check_stillness(f);
	if (w->storing) {
		w->chunk.end = w->end;
		w->chunk.depth = w->depth;
		if (w->has_deferred)
			w->chunk.limit = w->limit;
		dtl_close_chunk(f);
	}
	return dtl_end_walk(f);
}

DTL_FUNCTION(dtl_walk, struct dtl_firing *f, u64 limit, u64 purpose)
{
	return f ? walk(f, limit, purpose, 0) : DROPPED_ID;
}

DTL_FUNCTION(dtl_jstack, struct dtl_firing *f, u64 frames)
{
	return f ? walk(f, frames, WALK_ALL_FRAMES, 1) : DROPPED_ID;
}

DTL_STATIC(dtl_locate_step, u64 step, struct dtl_firing **firing)
{
	go_on_learning(*firing);
	return !walk_of(*firing)->learning;
}

DTL_FUNCTION(dtl_locate, struct dtl_firing *f, u64 address)
{
	struct dtl_firing *context = f;
	struct walk *w;

	if (!f || f->task)
		return 0;
	w = walk_of(f);
	if (!check_ranges(w))
		return 0;
	if (!have_range(f, address))
		bpf_loop(MOST_LEARNING_STEPS, DTL_CALLBACK(dtl_locate_step), &context, 0);
	if (w->learning || w->range.kind == RANGE_NOT_CODE)
		return 0;
	return (address + w->range.to_word) | WORD_EXACT;
}
