/*
 * The programs behind pid and USDT probes. dtl/providers/steps.py writes what they read.
 *
 * Most sites fire one probe in the usual way, and their cookie says all about it. The cookie
 * of any other site is the key of its first step, and steps run until a key is missing.
 *
 * No function here may use more than 48 bytes of stack, which the linker checks. That is why
 * the steps that need a map's key or value on the stack are functions of their own.
 *
 * A register's "place" is its index in struct pt_regs. The architecture comes in as ARG_REGISTERS,
 * ARG_PLACES (a byte for each), RESULT_PLACE and STACK_ARGS (the offset of the first argument in
 * memory).
 */
#include "fire.h"
#include "operations.h"
#include "returned.h"
#include "uprobe_steps.h"

#define BITS(word, low, count) ((word) >> (low) & ((1ull << (count)) - 1))
#define COOKIE(cookie, field) BITS(cookie, COOKIE_##field##_AT, COOKIE_##field##_BITS)

#define REWRITTEN 2 /* in f->have_regs: they are not those of the trap */
#define AHEAD 5 /* nor are they, and they stay so for the rest of the steps */

DTL_INLINE void take_arguments(struct dtl_firing *f, u64 *regs, u64 from_stack, u64 below_entry)
{
	u64 first = regs[DTL_REG_SP] + below_entry + STACK_ARGS;

	COPY(f) = 0;
#pragma unroll
	for (int n = 0; n < ARG_REGISTERS; n++)
		f->arg[n] = regs[BITS(ARG_PLACES, 8 * n, 8)];
	if (!from_stack)
		return;
#pragma unroll
	for (int n = ARG_REGISTERS; n < DTL_ARGS; n++) {
		DTL_OPAQUE(first); /* or the compiler works out every address first, on the stack */
		if (DTL_READ_USER(&f->arg[n], 8, first + 8 * (n - ARG_REGISTERS)))
			f->bad_args |= 1 << n;
	}
}

/* Shows the script, and the unwinder, another place than that of the trap. */
DTL_INLINE void show_place(struct dtl_firing *f, u64 pc, u64 sp)
{
	f->regs[DTL_REG_PC] = pc;
	f->regs[DTL_REG_SP] = sp;
	if (f->have_regs != AHEAD)
		f->have_regs = REWRITTEN;
	f->walked = 0;
}

DTL_INLINE void fire_cookie(struct dtl_firing *f, u64 *regs, u64 cookie)
{
	if (COOKIE(cookie, RETURNS)) {
		f->arg[0] = COOKIE(cookie, EXIT);
		COPY(f) = f->arg[0] + 1;
		f->arg[1] = regs[RESULT_PLACE];
		f->bad_args = ~3u; /* a return whose clauses read more than these two has steps */
	} else {
		take_arguments(f, regs, COOKIE(cookie, READS_STACK), COOKIE(cookie, BELOW_ENTRY));
		if (COOKIE(cookie, REWINDS)) {
			dtl_load_regs(f);
			show_place(f, f->regs[DTL_REG_PC] - COOKIE(cookie, PAST_ENTRY),
				   f->regs[DTL_REG_SP] + COOKIE(cookie, BELOW_ENTRY));
		}
	}
	dtl_fire(f, COOKIE(cookie, PROBE), COOKIE(cookie, GROUP));
}

/* The same as dtl_load_regs gives, with no call of a helper. */
DTL_INLINE void copy_registers(struct dtl_firing *f, u64 *regs)
{
#pragma unroll
	for (int n = 0; n < DTL_REGS; n++)
		f->regs[n] = DTL_SHARED(regs[n]);
	f->have_regs = 1;
}

/* For files in which no site has steps. It loads faster, and needs no table. */
DTL_PROGRAM(dtl_uprobe, u64 *regs)
{
	struct dtl_firing *f = dtl_enter(DTL_HOOK_UPROBE);

	if (!f)
		return 0;
	if (DTL_CONST(takes_user_stacks))
		copy_registers(f, regs);
	fire_cookie(f, regs, bpf_get_attach_cookie(regs));
	dtl_leave(f);
	return 0;
}

/* Result registers are among the first 16 places, so this mask bounds the index with no branch. */
#define RESULT_PLACE_BITS 4

#define DESTINATION(f) ((f)->arg[DESTINATION_SLOT])

/* A "turn" is the key of the step to run next. With this bit, a probe is to fire before that. */
#define FIRES (1ull << 63)
#define MOST_TURNS 1024 /* at one hit; the verifier needs a bound */
#define LONGEST_CHAIN 900 /* each waiting return takes a turn, and the site's steps take the rest */

DTL_INLINE struct step *step_at(u64 key)
{
	return bpf_map_lookup_elem(DTL_MAP(uprobe_steps), &key);
}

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

/* A return that fires at a tail jump has no `known` result. arg1 is then 0, and the rest are errors. */
DTL_INLINE void prepare_return(struct dtl_firing *f, struct step *s, u64 known)
{
	f->arg[0] = f->typed[0] = s->result.exit;
	RESULT_IS_KNOWN(f) = known;
	f->arg[1] = known ? f->regs[RESULT_PLACE] : 0;
#pragma unroll
	for (int n = 2; n < DTL_ARGS; n++)
		f->arg[n] = f->regs[BITS(s->result.places, 8 * (n - 2), RESULT_PLACE_BITS)];
	f->typed[1] = resized(f->arg[1], s->result.size, s->result.form);
	f->bad_args = s->result.missing | (known ? 0 : ~(3u | 1u << TYPED_SLOT));
	COPY(f) = known ? COPY_AFTER_TAIL_CALL : COPY_UNKNOWN;
	f->probe = s->result.probe;
	f->group = s->result.group;
}

/* Makes the registers those of the `ret` that lies ahead. Their values are in f->arg. */
DTL_INLINE void run_ahead(struct dtl_firing *f, struct step *s)
{
#pragma unroll
	for (int n = 0; n < MOST_AHEAD; n++) {
		u64 place = BITS(s->ahead.places, 8 * n, 8);

		DTL_OPAQUE(place);
		if (n >= s->ahead.count || place >= DTL_REGS)
			break;
		f->regs[place] = f->arg[n];
	}
	f->regs[DTL_REG_PC] += s->ahead.distance;
	f->have_regs = AHEAD;
	f->walked = 0;
}

DTL_INLINE u64 is_taken(struct dtl_firing *f, struct step *s)
{
	u64 value = register_at(f, s->when.place), index = 0;

#pragma unroll
	for (int n = 0; n < CONDITION_MASKS; n++) {
		u64 bits = value & s->when.masks[n];

		DTL_OPAQUE(bits); /* with no branch here, the verifier has one path and not 32 */
		bits |= -bits;
		DTL_OPAQUE(bits);
		index |= bits >> 63 << n;
	}
	return s->when.table >> index & 1;
}

/* Probes by file share their chains among processes, whose stacks can be at one address. */
#define LINK_BITS 10 /* of a key's number; the pid is above them */
#define LINK_MASK ((1u << LINK_BITS) - 1)

/* The key of a chain's head. The steps that use one all begin with the same members as `mark`. */
DTL_INLINE struct link_key head_key(struct dtl_firing *f, struct step *s)
{
	u32 process = (u32)(bpf_get_current_pid_tgid() >> 32) << LINK_BITS;

	return (struct link_key){ s->mark.chain, process, f->regs[DTL_REG_SP] + s->mark.depth };
}

/* Adds a return to its chain. Gives 0 if there is no room. */
DTL_IMPORT(dtl_uprobe_wait, struct dtl_firing *f, u64 turn);
DTL_FUNCTION(dtl_uprobe_wait, struct dtl_firing *f, u64 turn)
{
	struct link_key key = { .sp = turn };
	struct step *s = bpf_map_lookup_elem(DTL_MAP(uprobe_steps), &key.sp);
	union link link, *head;
	u64 length = 1;

	if (!f || !s)
		return 0;
	key = head_key(f, s);
	link.waiting.result = s->defer.result;
	link.waiting.pc = f->regs[DTL_REG_PC] - s->defer.past;
	head = s->defer.first ? NULL : bpf_map_lookup_elem(DTL_MAP(uprobe_links), &key);
	if (head) {
		head->head.arriving = 1;
		length += head->head.length;
	}
	key.number |= length & LINK_MASK;
	if (length > LONGEST_CHAIN || bpf_map_update_elem(DTL_MAP(uprobe_links), &key, &link, BPF_ANY))
		return 0;
	key.number &= ~LINK_MASK;
	link.head.length = length;
	link.head.arriving = 1;
	return !bpf_map_update_elem(DTL_MAP(uprobe_links), &key, &link, BPF_ANY);
}

/* Gives FIRES if there is no room to wait, so that the return has to fire now, with no value. */
DTL_INLINE u64 defer(struct dtl_firing *f, struct step *s, u64 turn)
{
	if (dtl_uprobe_wait(f, turn))
		return 0;
	s = bpf_map_lookup_elem(DTL_MAP(uprobe_steps), &s->defer.result);
	if (!s)
		return 0;
	prepare_return(f, s, 0);
	f->bad_args |= 1u << 1;
	return FIRES;
}

/* Takes the innermost waiting return. Gives the next turn: the same step, while there are more. */
DTL_IMPORT(dtl_uprobe_drain, struct dtl_firing *f, u64 turn);
DTL_FUNCTION(dtl_uprobe_drain, struct dtl_firing *f, u64 turn)
{
	struct step *s = step_at(turn);
	struct link_key key;
	union link *link;
	u64 known, length;

	if (!f || !s)
		return 0;
	key = head_key(f, s);
	known = s->drain.known;
	link = bpf_map_lookup_elem(DTL_MAP(uprobe_links), &key);
	if (!link)
		return turn + 1;
	length = link->head.length;
	link->head.length = length - 1;
	if (length <= 1) {
		bpf_map_delete_elem(DTL_MAP(uprobe_links), &key);
		turn++;
	}
	key.number |= length & LINK_MASK;
	link = bpf_map_lookup_elem(DTL_MAP(uprobe_links), &key);
	s = link ? bpf_map_lookup_elem(DTL_MAP(uprobe_steps), &link->waiting.result) : NULL;
	if (s) {
		prepare_return(f, s, known);
		show_place(f, link->waiting.pc, key.sp);
		turn |= FIRES;
	}
	bpf_map_delete_elem(DTL_MAP(uprobe_links), &key);
	return turn;
}

/*
 * Runs one step, and gives the next turn, or 0. The caller fires the probe, so that this function
 * is not one more level in the chain of calls that leads to the clauses.
 */
DTL_IMPORT(dtl_uprobe_step, struct dtl_firing *f, u64 turn);
DTL_FUNCTION(dtl_uprobe_step, struct dtl_firing *f, u64 turn)
{
	struct step *s = step_at(turn &= ~FIRES);
	struct link_key key;
	union link *head;

	if (!f || !s)
		return 0;
	if (f->have_regs == REWRITTEN)
		f->have_regs = f->walked = 0;
	dtl_load_regs(f);

	switch (s->kind) {
	case STEP_ARGUMENTS:
		f->bad_args = 0;
		take_arguments(f, f->regs, s->arguments.from_stack, s->arguments.depth);
		break;
	case STEP_VALUE:
		take_value(f, s);
		break;
	case STEP_COPY:
		COPY(f) = s->copy.number;
		break;
	case STEP_FIRE:
		if (s->fire.past)
			show_place(f, f->regs[DTL_REG_PC] - s->fire.past,
				   f->regs[DTL_REG_SP] + s->fire.depth);
		f->probe = s->fire.probe;
		f->group = s->fire.group;
		return (turn + 1) | FIRES;
	case STEP_RESULT:
		prepare_return(f, s, s->result.known);
		if (s->result.known)
			COPY(f) = s->result.exit + 1;
		return (turn + 1) | FIRES;
	case STEP_AHEAD:
		/* A stack that cannot be read will stop the thread too, short of its return. */
		if (f->bad_args & ((1u << s->ahead.count) - 1))
			return 0;
		run_ahead(f, s);
		break;
	case STEP_RETURNED:
		DTL_EXIT_TAKEN(f) = s->returned.exit;
		f->have_regs = DTL_REGS_AFTER_RETURN;
		break;
	case STEP_WHEN:
		return turn + 1 + (is_taken(f, s) ? 0 : s->when.skip);
	case STEP_WITHIN:
		if (DESTINATION(f) - f->regs[DTL_REG_PC] - s->within.start < s->within.size)
			turn += s->within.skip;
		break;
	case STEP_FOLLOWED:
		key = (struct link_key){ s->followed.chain, 0, DESTINATION(f) };
		if (!bpf_map_lookup_elem(DTL_MAP(uprobe_followed), &key))
			turn += s->followed.skip;
		break;
	case STEP_MARK:
		key = head_key(f, s);
		bpf_map_update_elem(DTL_MAP(uprobe_links), &key, s, BPF_ANY); /* any value will do */
		break;
	case STEP_MARKED:
		key = head_key(f, s);
		if (!bpf_map_delete_elem(DTL_MAP(uprobe_links), &key))
			turn += s->mark.skip;
		break;
	case STEP_DEFER:
		return (turn + 1) | defer(f, s, turn);
	case STEP_ARRIVE:
	case STEP_GUARD:
		key = head_key(f, s);
		head = bpf_map_lookup_elem(DTL_MAP(uprobe_links), &key);
		if (head && s->kind == STEP_GUARD && !head->head.arriving)
			bpf_map_delete_elem(DTL_MAP(uprobe_links), &key);
		else if (head)
			head->head.arriving = s->kind == STEP_ARRIVE;
		break;
	case STEP_DRAIN:
		return dtl_uprobe_drain(f, turn);
	}
	return turn + 1;
}

DTL_INLINE void run_site(struct dtl_firing *f, u64 *regs, u64 turn)
{
	if (!COOKIE(turn, HAS_STEPS)) {
		fire_cookie(f, regs, turn);
	} else {
#pragma nounroll
		for (u64 n = 0; n < MOST_TURNS && (turn = dtl_uprobe_step(f, turn)); n++)
			if (turn & FIRES)
				dtl_fire(f, f->probe, f->group);
	}
}

DTL_PROGRAM(dtl_uprobe_steps, u64 *regs)
{
	struct dtl_firing *f = dtl_enter(DTL_HOOK_UPROBE);

	if (!f)
		return 0;
	copy_registers(f, regs);
	run_site(f, regs, bpf_get_attach_cookie(regs));
	dtl_leave(f);
	return 0;
}

/* Whether any gate is open for this thread; see dtl/ir/gates.py. The script's unit defines it. */
DTL_IMPORT(dtl_awaits_return, struct dtl_firing *f);

DTL_HELPER(173, u64, bpf_get_func_ip, void *context);

#define SKIP_RETURN 1

/* It runs at an entry and, unless it gives SKIP_RETURN there, at that call's return too. */
DTL_PROGRAM(dtl_uprobe_session, u64 *regs)
{
	struct dtl_firing *f = dtl_enter(DTL_HOOK_UPROBE);
	struct step *s;
	u64 awaited;

	if (!f)
		return 0;
	s = step_at(bpf_get_attach_cookie(regs));
	if (s) {
		u64 is_entry = bpf_get_func_ip(regs) == regs[DTL_REG_PC];

		run_site(f, regs, is_entry ? s->pair.on_entry : s->pair.on_return);
	}
	awaited = dtl_awaits_return(f);
	dtl_leave(f);
	return awaited ? 0 : SKIP_RETURN;
}
