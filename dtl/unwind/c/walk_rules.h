/* From a frame to its caller's. dtl/unwind/walker.py does the same for a deferred walk. */
#ifndef DTL_WALK_RULES_H
#define DTL_WALK_RULES_H

#include "walk_ranges.h"
#include "walk_tables.h"

#define PAGE_BYTES 4096 /* or a fraction of one */
#define MOST_DESCENTS 8
#define MOST_PROBED_RETURNS 64

DTL_IMPORT(dtl_move_window, struct dtl_firing *f, u64 address);
DTL_IMPORT(dtl_saved_register, struct dtl_firing *f, u64 where, u64 value, u64 cfa, u64 same);
DTL_IMPORT(dtl_run_plain_rules, struct dtl_firing *f);
DTL_IMPORT(dtl_guess_rule, struct dtl_firing *f);
DTL_IMPORT(dtl_run_rule, struct dtl_firing *f);
DTL_IMPORT(dtl_leave_signal, struct dtl_firing *f);
DTL_IMPORT(dtl_leave_uprobes, struct dtl_firing *f);

/*
 * Copies the stack from a little before an address on. The first attempt cannot fault, which
 * makes it cheaper, and lets it run on into a page that may be no part of the stack.
 */
DTL_FUNCTION(dtl_move_window, struct dtl_firing *f, u64 address)
{
	u64 start = (address - SAVED_BEHIND) & -64, size = WINDOW_BYTES;
	u64 page = address & -PAGE_BYTES, last_page = (start + size - 1) & -PAGE_BYTES;
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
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

/* aarch64 signs a return address in the bits above those that addresses use. */
DTL_INLINE u64 unsigned_address(struct walk *w, u64 address)
{
#ifdef DTL_AARCH64
	return address & w->address_mask;
#else
	return address;
#endif
}

/*
 * The fast path, which nearly every frame takes: its range and its rule are cached, and the rule
 * is of the usual shape. It stops at a frame that needs anything more, and changes nothing of it.
 */
DTL_FUNCTION(dtl_run_plain_rules, struct dtl_firing *f)
{
	u64 address, sp, first, slot, last;
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	first = w->chunk.count;
	if (w->marks & WORD_GUESSED)
		return 0;
	last = first + w->limit - w->depth - 1;
	address = rule_address(w);
	sp = w->regs[REG_SP];
#pragma nounroll
	for (slot = first; slot != last; slot++) {
		volatile union plain_rule *plain = &w->plain;
		u64 word, rule, cfa, stretch;
		char *saved;

		DTL_OPAQUE(slot);
		if (slot >= CHUNK_WORDS || !recall_range(f, address))
			break;
		word = address + w->range.to_word;
		if (!(rule = recall_plain_rule(word)))
			break;
		plain->word = rule;
		cfa = sp + (u16)rule;
		if (rule & FROM_FP && (cfa = w->regs[REG_FP] + (u16)rule - FROM_FP) <= sp)
			break;
		stretch = cfa - (u16)(rule >> 16);
		if (stretch - w->window_start >= w->window_room) {
			dtl_move_window(f, stretch + SAVED_BEHIND);
			if (stretch - w->window_start >= w->window_room)
				break;
		}
		saved = window_at(w, stretch);
		address = unsigned_address(w, *(u64 *)(saved + SAVED_BEHIND)) - 1;
		*(u64 *)((char *)w->regs + plain->fp_to) = *(u64 *)(saved + plain->fp_at);
		*(u64 *)((char *)w->regs + plain->spare_to) = *(u64 *)(saved + plain->spare_at);
		w->chunk.words[slot] = word + 1;
		sp = cfa;
	}
	DTL_OPAQUE(first);
	if (first >= CHUNK_WORDS || slot == first)
		return 0;
	w->chunk.words[first] += w->marks - (w->marks >> 63);
	w->chunk.count = slot;
	w->depth += slot - first;
	w->marks = 0;
	w->regs[REG_PC] = address + 1;
	w->regs[REG_SP] = sp;
	return 0;
}

/* The value of a register in the frame last added; 0 if the frames below did not keep it. */
DTL_INLINE u64 register_value(struct walk *w, u64 number)
{
	u64 kept = 1ull << REG_SP | 1ull << REG_FP | 1ull << REG_SPARE;

	number &= REG_SLOTS - 1;
	return w->depth == w->whole_at || kept >> number & 1 ? w->regs[number] : 0;
}

DTL_FUNCTION(dtl_saved_register, struct dtl_firing *f, u64 where, u64 value, u64 cfa, u64 same)
{
	struct walk *w;
	u64 address, word = 0;

	if (!f)
		return 0;
	w = walk_of(f);
	if (where == WHERE_SAME)
		return same;
	/* gcc's rules for a realigned frame stay in force after its epilogue has restored FP. */
	if (where == WHERE_AT_FP && w->regs[REG_FP] - w->regs[REG_SP] >= cfa - w->regs[REG_SP])
		return same;
	if (where == WHERE_IN_REGISTER)
		return register_value(w, value);
	if (where == WHERE_LOST)
		return 0;
	address = value + (where == WHERE_AT_CFA ? cfa : w->regs[REG_FP]);
	if (in_window(w, address))
		return *(u64 *)window_at(w, address);
	if (DTL_READ_USER(&word, sizeof(word), address))
		w->unreadable = 1;
	return word;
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
	if (w->depth == w->whole_at)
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

/* A caller lies higher up, unless it is on another stack. To go down often is to go round. */
DTL_INLINE int goes_round(struct walk *w, u64 sp)
{
	if (sp > w->regs[REG_SP])
		return 0;
	if (sp == w->last_descent || ++w->descents > MOST_DESCENTS)
		return 1;
	w->last_descent = sp;
	return 0;
}

/* Steps to the caller by w->rule. Gives 0, or why the walk ends. */
DTL_FUNCTION(dtl_run_rule, struct dtl_firing *f)
{
	u64 cfa, ra, fp, guess;
	union rule *rule;
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	rule = &w->rule;
	guess = rule->kind == KIND_GUESS;
	if (guess)
		dtl_guess_rule(f);
	cfa = register_value(w, rule->base);
	if (!cfa)
		return guess ? END_NO_FRAME_POINTER : END_LOST_REGISTER;
	if (guess && !(rule->flags & SWITCHES) && cfa < w->regs[REG_SP])
		return END_NO_FRAME_POINTER;
	cfa += rule->offset;
#ifdef DTL_AARCH64
	/* A frame record can lie anywhere in its frame, so a guess leaves only FP to go by. */
	if (w->marks & WORD_GUESSED && rule->base == REG_SP && rule->fp_where == WHERE_AT_CFA)
		cfa = w->regs[REG_FP] - rule->fp;
#endif
	w->unreadable = 0;
	if (rule->flags & INDIRECT)
		cfa = dtl_saved_register(f, WHERE_AT_CFA, 0, cfa, 0) + rule->addend;
	ra = dtl_saved_register(f, rule->ra_where, rule->ra, cfa, 0);
	if (w->unreadable)
		return rule->kind == KIND_GUESS ? END_NO_FRAME_POINTER : END_UNREADABLE;
	if (rule->ra_where == WHERE_IN_REGISTER) {
		if (w->depth != w->whole_at)
			return END_LOST_REGISTER;
	} else if ((cfa == w->regs[REG_SP] && ra == w->regs[REG_PC]) || goes_round(w, cfa)) {
		return END_CYCLE;
	}
	fp = dtl_saved_register(f, rule->fp_where, rule->fp, cfa, w->regs[REG_FP]);
	w->regs[REG_SPARE] =
		dtl_saved_register(f, rule->spare_where, rule->spare, cfa, w->regs[REG_SPARE]);
	w->regs[REG_FP] = fp;
	w->regs[REG_SP] = cfa;
	w->regs[REG_PC] = unsigned_address(w, ra);
	w->marks = (rule->kind == KIND_GUESS ? WORD_GUESSED : 0) |
		   (rule->flags & INTERRUPTS ? WORD_EXACT : 0);
	return 0;
}

/* Steps to the code that a signal interrupted. Gives 0, or why the walk ends. */
DTL_FUNCTION(dtl_leave_signal, struct dtl_firing *f)
{
#ifdef DTL_AARCH64
	const u64 context_at = 312;
#define SAVED_AT(number) (number)
#else
	const u64 context_at = 40;
#define SAVED_AT(number) ((number) == REG_PC ? 16 : 0x76543210fa89becdull >> 4 * (number) & 15)
#endif
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	if (DTL_READ_USER(w->context, sizeof(w->context), w->regs[REG_SP] + context_at))
		return END_UNREADABLE;
	if (goes_round(w, w->context[SAVED_AT(REG_SP)]))
		return END_CYCLE;
#pragma unroll
	for (int number = 0; number <= REG_PC; number++)
		w->regs[number] = w->context[SAVED_AT(number)];
	w->marks = WORD_EXACT;
	w->whole_at = w->depth + 1;
	return 0;
}

/*
 * A signal came at an address that is no code, most likely after a call through a bad pointer.
 * Steps to where that call would have returned. Gives 0, or why the walk ends.
 */
DTL_INLINE u64 leave_bad_call(struct dtl_firing *f)
{
	struct walk *w = walk_of(f);
	u64 pc = 0;

#ifdef DTL_AARCH64
	pc = unsigned_address(w, w->regs[REG_LINK]);
#else
	DTL_READ_USER(&pc, sizeof(pc), w->regs[REG_SP]);
	w->regs[REG_SP] += 8;
#endif
	w->regs[REG_PC] = pc;
	w->marks = WORD_GUESSED;
	w->whole_at = 0;
	find_range(f, pc - 1);
	return w->range.kind == RANGE_NOT_CODE ? END_NOT_CODE : 0;
}

/* Looks at one pending return probe, innermost first. */
DTL_STATIC(dtl_return_step, u64 step, struct walk **walk)
{
	struct walk *w = *walk;
	u64 pending = w->pending_return;
	u64 sp = DTL_KERNEL(u64, pending + DTL_OFFSET(return_instance, stack));

	if (!pending)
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
 */
DTL_FUNCTION(dtl_leave_uprobes, struct dtl_firing *f)
{
	u64 probes = DTL_KERNEL(u64, bpf_get_current_task() + DTL_OFFSET(task_struct, utask));
	u64 pc, into_slot;
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	pc = w->regs[REG_PC];
	into_slot = pc - DTL_KERNEL(u64, probes + DTL_OFFSET(uprobe_task, xol_vaddr));
	if (!w->depth && into_slot < 16) {
		pc = DTL_KERNEL(u64, probes + DTL_OFFSET(uprobe_task, vaddr));
		w->regs[REG_PC] = pc + into_slot;
		return 1;
	}
	w->pending_return = DTL_KERNEL(u64, probes + DTL_OFFSET(uprobe_task, return_instances));
	bpf_loop(MOST_PROBED_RETURNS, DTL_CALLBACK(dtl_return_step), &w, 0);
	return w->regs[REG_PC] != pc;
}

#endif
