/* From a frame to its caller's. dtl/unwind/walker.py does the same for a deferred walk. */
#ifndef DTL_WALK_RULES_H
#define DTL_WALK_RULES_H

#include "walk_cache.h"

#define PAGE_BYTES 4096 /* the smallest that a page can be; every real one is a multiple */
#define MOST_DESCENTS 8
#define MOST_PROBED_RETURNS 64 /* the kernel's own limit for a thread */
#define STEP_SLOT_BYTES 16 /* the most that a stepped instruction takes in the page for uprobes */

DTL_IMPORT(dtl_move_window, struct dtl_firing *f, u64 address);
DTL_IMPORT(dtl_run_plain_rules, struct dtl_firing *f);
DTL_IMPORT(dtl_guess_rule, struct dtl_firing *f);
DTL_IMPORT(dtl_find_caller, struct dtl_firing *f);
DTL_IMPORT(dtl_enter_caller, struct dtl_firing *f);
DTL_IMPORT(dtl_leave_signal, struct dtl_firing *f);
DTL_IMPORT(dtl_leave_bad_call, struct dtl_firing *f);
DTL_IMPORT(dtl_leave_uprobes, struct dtl_firing *f);

/*
 * Copies the stack from a little before an address on. The first attempt cannot fault, which
 * makes it cheaper, and lets it run on into a page that may be no part of the stack.
 */
DTL_FUNCTION(dtl_move_window, struct dtl_firing *f, u64 address)
{
	u64 start = (address - SAVED_BEHIND) & -64, size = WINDOW_BYTES;
	u64 page = address & -PAGE_BYTES, last_page;
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	/* The main thread's outermost frames end where its arguments begin. */
	if (w->arguments - address < WINDOW_BYTES / 2)
		size = w->arguments - start + SAVED_BYTES;
	DTL_OPAQUE(size);
	if (size > WINDOW_BYTES)
		return 0;
	last_page = (start + size - 1) & -PAGE_BYTES;
	if (last_page == w->bad_page || bpf_probe_read_user(w->window, size, start)) {
		if (last_page != page)
			w->bad_page = last_page;
		if (start < page)
			start = page;
		size = page + PAGE_BYTES - start;
		DTL_OPAQUE(size);
		if (size > WINDOW_BYTES)
			size = WINDOW_BYTES;
		if (DTL_READ_USER(w->window, size, start))
			size = 0;
	}
	w->window_start = start;
	w->window_size = size;
	w->window_room = size < SAVED_BYTES ? 0 : size - SAVED_BYTES + 1;
	return 0;
}

DTL_INLINE int in_window(struct walk *w, u64 address)
{
	return address - w->window_start < w->window_size && !(address & 7);
}

DTL_INLINE char *window_at(struct walk *w, u64 address)
{
	return w->window + ((address - w->window_start) & (WINDOW_BYTES - 1));
}

/* Whether the window holds all that a plain frame saved, given where its return address is. */
DTL_INLINE int window_has_frame(struct walk *w, u64 return_at)
{
	return return_at - SAVED_BEHIND - w->window_start < w->window_room;
}

/*
 * The fast path, which nearly every frame takes: it lies in one of the last three ranges, and its
 * rule is cached and of the usual shape. It stops at a frame that needs anything more, and changes
 * nothing of that frame. If all that is lacking is stack memory, it gives the address to copy.
 */
DTL_FUNCTION(dtl_run_plain_rules, struct dtl_firing *f)
{
	u64 address, sp, first, slot, last;
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	if (w->marks & WORD_GUESSED)
		return 0;
	w->scratch = 0;
	slot = w->chunk.count;
	last = slot + w->limit - w->depth - 1;
	address = rule_address(w);
	sp = w->regs[REG_SP];
#pragma nounroll
	for (; slot != last; slot++) {
		volatile union plain_rule *plain = &w->plain;
		u64 word, rule, cfa, stretch;
		char *saved;

		DTL_OPAQUE(slot);
		if (slot >= CHUNK_WORDS)
			break;
		if (in_range(&w->range, address))
			word = address + w->range.to_word;
		else if (in_range(&w->other_range, address))
			word = address + w->other_range.to_word;
		else if (in_range(&w->third_range, address))
			word = address + w->third_range.to_word;
		else
			break;
		if (!(rule = recall_plain_rule(word)))
			break;
		plain->word = rule;
		cfa = sp + (u16)rule;
		if (rule & FROM_FP && (cfa = w->regs[REG_FP] + (u16)rule - FROM_FP) <= sp)
			break;
		stretch = cfa - (u16)(rule >> 16);
		if (stretch - w->window_start >= w->window_room) {
			w->scratch = stretch + SAVED_BEHIND;
			break;
		}
		saved = window_at(w, stretch);
		address = unsigned_address(w, *(u64 *)(saved + SAVED_BEHIND)) - 1;
		*(u64 *)((char *)w->regs + plain->fp_to) = *(u64 *)(saved + plain->fp_at);
		*(u64 *)((char *)w->regs + plain->spare_to) = *(u64 *)(saved + plain->spare_at);
		w->chunk.words[slot] = word + 1;
		sp = cfa;
	}
	first = DTL_SHARED(w->chunk.count);
	DTL_OPAQUE(first);
	if (first < CHUNK_WORDS && slot != first) {
		/* The loop took every address for a return address, and added 1 to its word. */
		w->chunk.words[first] += w->marks - (w->marks >> 63);
		w->chunk.count = slot;
		w->depth += slot - first;
		w->marks = w->whole = w->uprobes_checked = 0;
		w->regs[REG_PC] = address + 1;
		w->regs[REG_SP] = sp;
	}
	return DTL_SHARED(w->scratch);
}

/* A word of the stack. If it cannot be read it is 0, and w->unreadable is set. */
DTL_INLINE u64 stack_word(struct walk *w, u64 address)
{
	if (in_window(w, address))
		return *(u64 *)window_at(w, address);
	w->unreadable |= DTL_READ_USER(&w->scratch, sizeof(w->scratch), address);
	return w->scratch;
}

/* The caller's value of a register, whose value in the frame at hand is `same`. */
DTL_INLINE u64 saved_register(struct walk *w, u64 where, u64 value, u64 same)
{
	if (where == WHERE_SAME)
		return same;
	/* gcc's rules for a realigned frame stay in force after its epilogue has restored FP. */
	if (where == WHERE_AT_FP && w->regs[REG_FP] - w->regs[REG_SP] >= w->cfa - w->regs[REG_SP])
		return same;
	if (where == WHERE_IN_REGISTER)
		return register_value(w, value);
	if (where == WHERE_LOST)
		return 0;
	return stack_word(w, value + (where == WHERE_AT_CFA ? w->cfa : w->regs[REG_FP]));
}

/*
 * Makes w->rule that of a frame pointer. Interrupted code may be about to build its frame, or
 * have just left it, which the instruction at hand gives away.
 */
DTL_FUNCTION(dtl_guess_rule, struct dtl_firing *f)
{
	union rule *rule;
	struct walk *w;
	u32 code = 0;

	if (!f)
		return 0;
	w = walk_of(f);
	rule = &w->rule;
	rule->base = REG_FP;
	rule->offset = 16;
	rule->ra = -8;
	rule->fp = -16;
	rule->ra_where = rule->fp_where = WHERE_AT_CFA;
	rule->spare_where = WHERE_LOST;
	if (w->whole)
		DTL_READ_USER(&code, sizeof(code), w->regs[REG_PC]);
#ifdef DTL_AARCH64
	/* stp x29, x30, [sp, #N]!; mov x29, sp; ret; paciasp; autiasp; bti c */
	if ((code & 0xffc07fff) == 0xa9807bfd || code == 0x910003fd || code == 0xd65f03c0 ||
	    code == 0xd503233f || code == 0xd50323bf || code == 0xd503245f) {
		rule->base = REG_SP;
		rule->offset = 0;
		rule->ra_where = WHERE_IN_REGISTER;
		rule->ra = REG_LINK;
		rule->fp_where = WHERE_SAME;
	}
#else
	/* push %rbp; the two forms of ret; endbr64 */
	if ((u8)code == 0x55 || (u8)(code | 1) == 0xc3 || code == 0xfa1e0ff3) {
		rule->base = REG_SP;
		rule->offset = 8;
		rule->fp_where = WHERE_SAME;
	}
	/* the two forms of mov %rsp, %rbp */
	if ((code & 0xffffff) == 0xe58948 || (code & 0xffffff) == 0xec8b48)
		rule->base = REG_SP;
#endif
	return 0;
}

/*
 * A caller's frame lies at a higher address, unless it is on another stack. So every cycle moves
 * down somewhere, and is found by remembering the 1st, 2nd, 4th, 8th... such move (Brent's method).
 */
DTL_INLINE int comes_back(struct walk *w, u64 sp)
{
	if (sp > w->regs[REG_SP])
		return 0;
	if (sp == w->last_descent)
		return 1;
	if (!(w->descents & (w->descents + 1)))
		w->last_descent = sp;
	w->descents++;
	return 0;
}

/* Real stacks seldom change, so many moves down that no runtime vouches for count as a cycle. */
DTL_INLINE int goes_round(struct walk *w, u64 sp)
{
	return comes_back(w, sp) || (sp <= w->regs[REG_SP] && ++w->odd_descents > MOST_DESCENTS);
}

/* Sets w->cfa and w->ra by w->rule. Gives 0, or why the walk ends. */
DTL_FUNCTION(dtl_find_caller, struct dtl_firing *f)
{
	union rule *rule;
	struct walk *w;
	u64 base;

	if (!f)
		return 0;
	w = walk_of(f);
	rule = &w->rule;
	base = register_value(w, rule->base);
	if (!base)
		return rule->kind == KIND_GUESS ? END_NO_FRAME_POINTER : END_LOST_REGISTER;
	if (rule->kind == KIND_GUESS && !(rule->flags & SWITCHES) && base < w->regs[REG_SP])
		return END_NO_FRAME_POINTER;
	w->cfa = base + rule->offset;
#ifdef DTL_AARCH64
	/* A frame record can lie anywhere in its frame, so a guess leaves only FP to go by. */
	if (w->marks & WORD_GUESSED && rule->base == REG_SP && rule->fp_where == WHERE_AT_CFA)
		w->cfa = w->regs[REG_FP] - rule->fp;
#endif
	w->unreadable = 0;
	if (rule->flags & INDIRECT)
		w->cfa = stack_word(w, w->cfa) + rule->addend;
	w->ra = saved_register(w, rule->ra_where, rule->ra, 0);
	if (w->unreadable)
		return rule->kind == KIND_GUESS ? END_NO_FRAME_POINTER : END_UNREADABLE;
	if (rule->ra_where == WHERE_IN_REGISTER)
		return w->whole ? 0 : END_LOST_REGISTER;
	if ((w->cfa == w->regs[REG_SP] && w->ra == w->regs[REG_PC]) || goes_round(w, w->cfa))
		return END_CYCLE;
	return 0;
}

/* Makes the caller that dtl_find_caller found the frame at hand. */
DTL_FUNCTION(dtl_enter_caller, struct dtl_firing *f)
{
	union rule *rule;
	struct walk *w;
	u64 fp;

	if (!f)
		return 0;
	w = walk_of(f);
	rule = &w->rule;
	fp = saved_register(w, rule->fp_where, rule->fp, w->regs[REG_FP]);
	w->regs[REG_SPARE] = saved_register(w, rule->spare_where, rule->spare, w->regs[REG_SPARE]);
	w->regs[REG_FP] = fp;
	w->regs[REG_SP] = w->cfa;
	w->regs[REG_PC] = unsigned_address(w, w->ra);
	w->marks = (rule->kind == KIND_GUESS ? WORD_GUESSED : 0) |
		   (rule->flags & INTERRUPTS ? WORD_EXACT : 0);
	w->whole = 0;
	return 0;
}

/* Moves to the caller that a hook gave to runtime_step_to(). Gives 0, or why the walk ends. */
DTL_INLINE u64 enter_given_caller(struct walk *w)
{
	if (comes_back(w, w->cfa))
		return END_CYCLE;
	w->regs[REG_PC] = unsigned_address(w, w->ra);
	w->regs[REG_SP] = w->cfa;
	w->regs[REG_FP] = w->fp;
	w->regs[REG_SPARE] = w->marks = w->whole = 0;
#ifdef DTL_AARCH64
	w->regs[REG_LINK] = w->runtime.link;
	w->whole = w->runtime.link != 0;
#endif
	return 0;
}

/* Steps to the code that a signal interrupted. Gives 0, or why the walk ends. */
DTL_FUNCTION(dtl_leave_signal, struct dtl_firing *f)
{
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	if (DTL_READ_USER(w->context, sizeof(w->context), w->regs[REG_SP] + SIGNAL_CONTEXT_AT))
		return END_UNREADABLE;
	if (goes_round(w, w->context[SIGNAL_SP]))
		return END_CYCLE;
	COPY_REGISTERS(w->regs, w->context, SIGNAL);
	w->marks = WORD_EXACT;
	w->whole = 1;
	return 0;
}

/*
 * A signal came at an address that is no code, most likely after a call through a bad pointer.
 * Steps to where that call would have returned.
 */
DTL_FUNCTION(dtl_leave_bad_call, struct dtl_firing *f)
{
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
#ifdef DTL_AARCH64
	w->regs[REG_PC] = unsigned_address(w, w->regs[REG_LINK]);
#else
	w->regs[REG_PC] = stack_word(w, w->regs[REG_SP]);
	w->regs[REG_SP] += 8;
#endif
	w->marks = WORD_GUESSED;
	w->whole = 0;
	w->bad_call_depth = w->depth;
	return 0;
}

/* Tries one pending return probe, innermost first. False if there are more to try. */
DTL_INLINE int try_pending_return(struct walk *w)
{
	u64 pending = w->pending_return;
	u64 sp = DTL_KERNEL(u64, pending + DTL_OFFSET(return_instance, stack));

	if (!pending || !w->returns_left--)
		return 1;
#ifndef DTL_AARCH64
	sp += 8;
#endif
	if (sp == w->regs[REG_SP]) {
		pending += DTL_OFFSET(return_instance, orig_ret_vaddr);
		w->regs[REG_PC] = unsigned_address(w, DTL_KERNEL(u64, pending));
		w->marks = 0;
		return 1;
	}
	w->pending_return = DTL_KERNEL(u64, pending + DTL_OFFSET(return_instance, next));
	return 0;
}

/*
 * The address is in the kernel's page for uprobes: either a return probe of some tracer has
 * replaced it, or a probed instruction is being stepped there. Puts the real one back if it can.
 * To search the return probes takes further calls, in STAGE_PROBED_RETURN.
 */
DTL_FUNCTION(dtl_leave_uprobes, struct dtl_firing *f)
{
	u64 probes, into_slot;
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	if (w->stage == STAGE_PROBED_RETURN) {
		if (try_pending_return(w))
			w->stage = STAGE_FRAME;
		return 0;
	}
	probes = DTL_KERNEL(u64, bpf_get_current_task() + DTL_OFFSET(task_struct, utask));
	into_slot = w->regs[REG_PC] - DTL_KERNEL(u64, probes + DTL_OFFSET(uprobe_task, xol_vaddr));
	if (!w->depth && into_slot < STEP_SLOT_BYTES) {
		w->regs[REG_PC] = DTL_KERNEL(u64, probes + DTL_OFFSET(uprobe_task, vaddr)) + into_slot;
		return 0;
	}
	w->pending_return = DTL_KERNEL(u64, probes + DTL_OFFSET(uprobe_task, return_instances));
	w->returns_left = MOST_PROBED_RETURNS;
	w->stage = STAGE_PROBED_RETURN;
	return 0;
}

#endif
