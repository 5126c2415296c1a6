/*
 * The programs behind pid and USDT probes. dtl/providers/steps.py writes what they read.
 *
 * Most sites fire one probe in the usual way, and their cookie says all about it. The cookie
 * of any other site is the key of its first step, and steps run until a key is missing.
 *
 * The architecture comes in as ARG_REGISTERS, ARG_PLACES (a byte for each), RESULT_PLACE and
 * STACK_ARGS (the offset of the first argument in memory).
 */
#include "fire.h"

#define BITS(word, low, count) ((word) >> (low) & ((1ull << (count)) - 1))

#define COOKIE_PROBE(cookie) BITS(cookie, 0, 21)
#define COOKIE_GROUP(cookie) BITS(cookie, 21, 16)
#define COOKIE_EXIT(cookie) BITS(cookie, 37, 24)
#define COOKIE_PAST_ENTRY(cookie) BITS(cookie, 37, 8)
#define COOKIE_BELOW_ENTRY(cookie) BITS(cookie, 45, 15)
#define COOKIE_REWINDS(cookie) BITS(cookie, 60, 1)
#define COOKIE_READS_STACK(cookie) BITS(cookie, 61, 1)
#define COOKIE_RETURNS(cookie) BITS(cookie, 62, 1)
#define COOKIE_HAS_STEPS(cookie) BITS(cookie, 63, 1)

#define REWRITTEN 2 /* in f->have_regs */

DTL_INLINE void take_arguments(struct dtl_firing *f, u64 *regs, u64 from_stack, u64 below_entry)
{
	u64 first = regs[DTL_REG_SP] + below_entry + STACK_ARGS;

#pragma unroll
	for (int n = 0; n < ARG_REGISTERS; n++)
		f->arg[n] = regs[BITS(ARG_PLACES, 8 * n, 8)];
	if (!from_stack)
		return;
#pragma unroll
	for (int n = ARG_REGISTERS; n < DTL_ARGS; n++)
		if (DTL_READ_USER(&f->arg[n], 8, first + 8 * (n - ARG_REGISTERS)))
			f->bad_args |= 1 << n;
}

DTL_INLINE void take_result(struct dtl_firing *f, u64 exit, u64 result)
{
	f->arg[0] = exit;
	f->arg[1] = result;
#pragma unroll
	for (int n = 2; n < DTL_ARGS; n++)
		f->arg[n] = 0;
}

/* Shows the script, and the unwinder, another place than that of the trap. */
DTL_INLINE void show_place(struct dtl_firing *f, u64 pc, u64 sp)
{
	f->regs[DTL_REG_PC] = pc;
	f->regs[DTL_REG_SP] = sp;
	f->have_regs = REWRITTEN;
	f->walked = 0;
}

DTL_INLINE void fire_cookie(struct dtl_firing *f, u64 *regs, u64 cookie)
{
	if (COOKIE_RETURNS(cookie)) {
		take_result(f, COOKIE_EXIT(cookie), regs[RESULT_PLACE]);
	} else {
		take_arguments(f, regs, COOKIE_READS_STACK(cookie), COOKIE_BELOW_ENTRY(cookie));
		if (COOKIE_REWINDS(cookie)) {
			dtl_load_regs(f);
			show_place(f, f->regs[DTL_REG_PC] - COOKIE_PAST_ENTRY(cookie),
				   f->regs[DTL_REG_SP] + COOKIE_BELOW_ENTRY(cookie));
		}
	}
	dtl_fire(f, COOKIE_PROBE(cookie), COOKIE_GROUP(cookie));
}

/* For files in which no site has steps. It loads faster, and needs no table. */
DTL_PROGRAM(dtl_uprobe, u64 *regs)
{
	struct dtl_firing *f = dtl_enter(DTL_HOOK_UPROBE);

	if (!f)
		return 0;
	fire_cookie(f, regs, bpf_get_attach_cookie(regs));
	dtl_leave(f);
	return 0;
}

/* steps.py says what each kind does, and packs the same members in the same order. */
enum step_kind { ARGUMENTS, VALUE, FIRE, RETURN, WHEN, WITHIN, FOLLOWED, MARK, MARKED, DEFER,
		 ARRIVE, GUARD, DRAIN };

struct step {
	u64 kind;
	union {
		struct { u64 from_stack, depth; } arguments;
		struct { u64 slot, base, scaled, scale, displacement, form, size; } value;
		struct { u64 probe, group, past, depth; } fire;
		struct { u64 probe, group, exit, known, size, form; } result;
		struct { u64 skip, place, table, masks[5]; } when;
		struct { u64 skip, start, size; } within;
		struct { u64 skip, chain; } followed;
		struct { u64 chain, depth, skip; } mark;
		struct { u64 chain, depth, result, first, past; } defer;
		struct { u64 chain, depth, known; } drain;
	};
};

#define FORM_SIGNED 1
#define FORM_MEMORY 2
#define FORM_HIGH_BYTE 4
#define FORM_NARROW_INDEX 8
#define FORM_MISSING 16
#define TYPED_SLOT 16 /* slots are numbered as the bits of f->bad_args */
#define DESTINATION(f) ((f)->arg[DTL_ARGS - 1]) /* of an indirect jump, until a probe fires */

#define FIRES (1ull << 63)
#define MOST_TURNS 1024
#define LONGEST_CHAIN 900

/*
 * A function that has left by a tail jump returns when some other function does, at the stack
 * pointer with which it was entered. Such returns wait in a chain: link 0 is its head.
 */
struct link_key {
	u32 chain;
	u32 number;
	u64 sp;
};

union link {
	struct { u64 length, arriving; } head;
	struct { u64 result, pc; } waiting;
};

DTL_INLINE u64 register_at(struct dtl_firing *f, u64 place)
{
	DTL_OPAQUE(place);
	return place < DTL_REGS ? f->regs[place] : 0;
}

DTL_INLINE u64 resized(u64 value, u64 size, u64 form)
{
	u64 spare = (64 - 8 * size) & 63;

	value <<= spare;
	return form & FORM_SIGNED ? (u64)((s64)value >> spare) : value >> spare;
}

DTL_INLINE void take_value(struct dtl_firing *f, struct step *s)
{
	u64 form = s->value.form, size = s->value.size, slot = s->value.slot;
	u64 index = register_at(f, s->value.scaled);
	u64 value = register_at(f, s->value.base) + s->value.displacement;
	u64 missing = form & FORM_MISSING, loaded = 0;

	value += (form & FORM_NARROW_INDEX ? (u64)(s32)index : index) * s->value.scale;
	DTL_OPAQUE(size);
	if (form & FORM_MEMORY && size <= sizeof(loaded)) {
		missing |= DTL_READ_USER(&loaded, size, value);
		value = loaded;
	}
	value = resized(form & FORM_HIGH_BYTE ? value >> 8 : value, size, form);
	f->bad_args &= ~(1u << slot);
	if (missing)
		f->bad_args |= 1u << slot;
	if (slot < DTL_ARGS)
		f->arg[slot] = value;
	slot -= TYPED_SLOT;
	DTL_OPAQUE(slot);
	if (slot < DTL_TYPED_ARGS)
		f->typed[slot] = value;
}

DTL_INLINE void prepare_return(struct dtl_firing *f, struct step *s, u64 known)
{
	take_result(f, s->result.exit, known ? f->regs[RESULT_PLACE] : 0);
	f->typed[0] = f->arg[0];
	f->typed[1] = resized(f->arg[1], s->result.size, s->result.form);
	f->bad_args = 0;
	f->probe = s->result.probe;
	f->group = s->result.group;
}

DTL_INLINE u64 is_taken(struct dtl_firing *f, struct step *s)
{
	u64 value = register_at(f, s->when.place), index = 0;

#pragma unroll
	for (int n = 0; n < 5; n++) {
		u64 bits = value & s->when.masks[n];

		DTL_OPAQUE(bits); /* with no branch here, the verifier has one path and not 32 */
		bits |= -bits;
		DTL_OPAQUE(bits);
		index |= bits >> 63 << n;
	}
	return s->when.table >> index & 1;
}

/* Gives FIRES if there is no room to wait, so that the return has to fire now, with no value. */
DTL_INLINE u64 defer(struct dtl_firing *f, struct step *s, struct link_key *key)
{
	void *links = DTL_MAP(uprobe_links);
	union link *head = s->defer.first ? NULL : bpf_map_lookup_elem(links, key);
	u64 length = head ? head->head.length + 1 : 1;
	union link link = { .waiting = { s->defer.result, f->regs[DTL_REG_PC] - s->defer.past } };

	if (head)
		head->head.arriving = 1;
	key->number = length;
	if (length <= LONGEST_CHAIN && !bpf_map_update_elem(links, key, &link, BPF_ANY)) {
		key->number = 0;
		link = (union link){ .head = { length, 1 } };
		if (!bpf_map_update_elem(links, key, &link, BPF_ANY))
			return 0;
	}
	s = bpf_map_lookup_elem(DTL_MAP(uprobe_steps), &s->defer.result);
	if (!s)
		return 0;
	prepare_return(f, s, 0);
	f->bad_args = 1u << 1 | 1u << (TYPED_SLOT + 1);
	return FIRES;
}

/* Takes the innermost waiting return. Gives the next turn: the same step, while there are more. */
DTL_INLINE u64 drain(struct dtl_firing *f, struct step *s, struct link_key *key, u64 turn)
{
	void *links = DTL_MAP(uprobe_links);
	union link *link = bpf_map_lookup_elem(links, key);
	u64 known = s->drain.known, length;

	if (!link)
		return turn + 1;
	length = link->head.length;
	link->head.length = length - 1;
	if (length <= 1) {
		bpf_map_delete_elem(links, key);
		turn++;
	}
	key->number = length;
	link = bpf_map_lookup_elem(links, key);
	s = link ? bpf_map_lookup_elem(DTL_MAP(uprobe_steps), &link->waiting.result) : NULL;
	if (s) {
		prepare_return(f, s, known);
		show_place(f, link->waiting.pc, key->sp);
		turn |= FIRES;
	}
	bpf_map_delete_elem(links, key);
	return turn;
}

/*
 * Runs one step, and gives the key of the next, or 0. With FIRES set, the firing is ready for
 * dtl_fire: the caller does that, so that clauses have this function's share of the stack.
 */
DTL_IMPORT(dtl_uprobe_step, struct dtl_firing *f, u64 turn);
DTL_FUNCTION(dtl_uprobe_step, struct dtl_firing *f, u64 turn)
{
	void *links = DTL_MAP(uprobe_links);
	struct link_key key;
	union link *head;
	struct step *s;

	key.sp = turn &= ~FIRES;
	s = bpf_map_lookup_elem(DTL_MAP(uprobe_steps), &key.sp);
	if (!f || !s)
		return 0;
	if (f->have_regs == REWRITTEN)
		f->have_regs = f->walked = 0;
	dtl_load_regs(f);
	/* Every step that has a chain starts as a mark does. */
	key = (struct link_key){ s->mark.chain, 0, f->regs[DTL_REG_SP] + s->mark.depth };

	switch (s->kind) {
	case ARGUMENTS:
		f->bad_args = 0;
		take_arguments(f, f->regs, s->arguments.from_stack, s->arguments.depth);
		break;
	case VALUE:
		take_value(f, s);
		break;
	case FIRE:
		if (s->fire.past)
			show_place(f, f->regs[DTL_REG_PC] - s->fire.past,
				   f->regs[DTL_REG_SP] + s->fire.depth);
		f->probe = s->fire.probe;
		f->group = s->fire.group;
		return (turn + 1) | FIRES;
	case RETURN:
		prepare_return(f, s, s->result.known);
		return (turn + 1) | FIRES;
	case WHEN:
		return turn + 1 + (is_taken(f, s) ? 0 : s->when.skip);
	case WITHIN:
		if (DESTINATION(f) - f->regs[DTL_REG_PC] - s->within.start < s->within.size)
			turn += s->within.skip;
		break;
	case FOLLOWED:
		key = (struct link_key){ s->followed.chain, 0, DESTINATION(f) };
		if (!bpf_map_lookup_elem(DTL_MAP(uprobe_followed), &key))
			turn += s->followed.skip;
		break;
	case MARK:
		bpf_map_update_elem(links, &key, s, BPF_ANY); /* any value will do */
		break;
	case MARKED:
		if (!bpf_map_delete_elem(links, &key))
			turn += s->mark.skip;
		break;
	case DEFER:
		return (turn + 1) | defer(f, s, &key);
	case ARRIVE:
	case GUARD:
		head = bpf_map_lookup_elem(links, &key);
		if (head && s->kind == GUARD && !head->head.arriving)
			bpf_map_delete_elem(links, &key);
		else if (head)
			head->head.arriving = s->kind == ARRIVE;
		break;
	case DRAIN:
		return drain(f, s, &key, turn);
	}
	return turn + 1;
}

DTL_PROGRAM(dtl_uprobe_steps, u64 *regs)
{
	struct dtl_firing *f = dtl_enter(DTL_HOOK_UPROBE);
	u64 turn;

	if (!f)
		return 0;
	turn = bpf_get_attach_cookie(regs);
	if (!COOKIE_HAS_STEPS(turn)) {
		fire_cookie(f, regs, turn);
	} else {
#pragma nounroll
		for (u64 n = 0; n < MOST_TURNS && (turn = dtl_uprobe_step(f, turn)); n++)
			if (turn & FIRES)
				dtl_fire(f, f->probe, f->group);
	}
	dtl_leave(f);
	return 0;
}
