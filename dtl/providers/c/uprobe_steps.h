/* The cookies and the table rows that steps.py writes and uprobe.h reads. */
#ifndef DTL_UPROBE_STEPS_H
#define DTL_UPROBE_STEPS_H

#include "firing.h"

/* The fields of a cookie: the lowest bit of each, and its width. */
enum cookie_field {
	COOKIE_PROBE_AT = 0, COOKIE_PROBE_BITS = 21,
	COOKIE_GROUP_AT = 21, COOKIE_GROUP_BITS = 16,
	/* Of a return: the offset of the exit in its function. */
	COOKIE_EXIT_AT = 37, COOKIE_EXIT_BITS = 24,
	/* Of any other: how far the trap and the stack pointer have moved from the entry. */
	COOKIE_PAST_ENTRY_AT = 37, COOKIE_PAST_ENTRY_BITS = 8,
	COOKIE_BELOW_ENTRY_AT = 45, COOKIE_BELOW_ENTRY_BITS = 15,
	COOKIE_REWINDS_AT = 60, COOKIE_REWINDS_BITS = 1, /* the script is shown the entry's place */
	COOKIE_READS_STACK_AT = 61, COOKIE_READS_STACK_BITS = 1, /* arguments in memory are wanted */
	COOKIE_RETURNS_AT = 62, COOKIE_RETURNS_BITS = 1,
	COOKIE_HAS_STEPS_AT = 63, COOKIE_HAS_STEPS_BITS = 1, /* the other bits are a step's key */
};

/* steps.py says what each kind does. */
enum step_kind {
	STEP_ARGUMENTS, STEP_VALUE, STEP_FIRE, STEP_RESULT, STEP_WHEN, STEP_WITHIN, STEP_FOLLOWED,
	STEP_MARK, STEP_MARKED, STEP_DEFER, STEP_ARRIVE, STEP_GUARD, STEP_DRAIN,
	STEP_COPY, /* says which copy of its probe is about to fire; see operations.h */
	STEP_AHEAD, STEP_RETURNED, STEP_PAIR,
};

#define CONDITION_MASKS 5
#define MOST_AHEAD 5 /* registers that STEP_AHEAD sets */

struct step {
	u64 kind;
	union {
		struct { u64 from_stack, depth; } arguments;
		struct { u64 slot, base, scaled, scale, displacement, form, size; } value;
		struct { u64 probe, group, past, depth; } fire;
		struct { u64 probe, group, exit, known, size, form, missing, places; } result;
		struct { u64 skip, place, table, masks[CONDITION_MASKS]; } when;
		struct { u64 skip, start, size; } within;
		struct { u64 skip, chain; } followed;
		struct { u64 chain, depth, skip; } mark; /* also for MARKED, ARRIVE and GUARD */
		struct { u64 chain, depth, result, first, past; } defer;
		struct { u64 chain, depth, known; } drain;
		struct { u64 number; } copy;
		struct { u64 count, places, distance; } ahead;
		struct { u64 exit; } returned;
		struct { u64 on_entry, on_return; } pair; /* each is a cookie */
	};
};

/* How a value is read. */
#define FORM_SIGNED 1
#define FORM_MEMORY 2
#define FORM_HIGH_BYTE 4 /* as %ah */
#define FORM_NARROW_INDEX 8 /* the scaled register holds a signed 32-bit value */
#define FORM_MISSING 16

#define NO_REGISTER DTL_REGS /* a place that reads as 0 */

/* Slots are numbered as the bits of f->bad_args: argN is N, and args[N] is TYPED_SLOT + N. */
#define TYPED_SLOT 16
#define DESTINATION_SLOT (DTL_ARGS - 1) /* holds an indirect jump's target, until a probe fires */

#define RESULT_IS_KNOWN(f) ((f)->notes[DTL_NOTES - 1]) /* at a return, for plockstat.h */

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

#endif
