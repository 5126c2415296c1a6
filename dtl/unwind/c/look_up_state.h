/* The state of a search for a rule that is not cached. look_up.h does the work. */
#ifndef DTL_LOOK_UP_STATE_H
#define DTL_LOOK_UP_STATE_H

#include "dtl.h"

/* How to get from a frame to its caller's. dtl/unwind/rules.py explains each name. */
enum { KIND_GUESS, KIND_FRAME, KIND_OUTERMOST, KIND_SIGNAL, KIND_DESCRIBED, KIND_REGION };
enum { WHERE_SAME, WHERE_AT_CFA, WHERE_AT_FP, WHERE_IN_REGISTER, WHERE_LOST };
enum { INDIRECT = 1, TRAMPOLINE = 2, INTERRUPTS = 4, SWITCHES = 8, NEEDS_HOOK = 16, WRAPPED = 32 };

union rule {
	struct {
		s32 offset, ra, fp;
		s16 spare, addend;
		u8 kind, base, flags, ra_where, fp_where, spare_where;
		u8 runtime, part;
	};
	u64 words[3];
};

enum seek_stage {
	SEEK_IN_TREE,
	SEEK_IN_INDEX,
	SEEK_ENTRY,
	SEEK_INSTRUCTION,
	SEEK_COLUMN,
	SEEK_RULE,
	SEEK_FOUND,
	SEEK_FAILED,
};

enum { FORM_UNKNOWN, FORM_DIRECT, FORM_INDIRECT, FORM_PLT };

/* How a frame's address is worked out. */
struct cfa {
	u64 form, base;
	s64 offset; /* in a PLT: how far into the function the stubs begin */
	s64 addend; /* in a PLT: the byte of a stub from which it has pushed a word */
};

enum { COLUMN_RA, COLUMN_FP, COLUMN_SPARE, COLUMN_SP, COLUMNS };

struct column {
	u32 where;
	u32 in_red_zone; /* the slot was below the stack pointer from the start */
	s64 value;
};

struct frame_row {
	struct cfa cfa;
	struct column columns[COLUMNS];
};

/* A LEB128 number, read both ways. */
struct operand {
	u64 value;
	s64 signed_value;
	u64 end; /* the position after it */
};

#define MOST_REMEMBERED 8

struct look_up {
	u64 word; /* whose rule is being sought, or has just been */
	u64 stage, steps;
	u64 tree;
	union rule rule;
	union rule marked; /* the first rule met, which has the marks of any runtime */

	/* Addresses count from .eh_frame_hdr, and positions from .eh_frame. */
	s64 address, start, entry, to_position;
	u64 low, high;
	u64 common_at, own_at, own_end; /* the CIE; the instructions of the FDE */
	u64 at, end, in_common;
	u64 here, goal; /* from the start of the function */
	u64 code_factor, ra_register;
	s64 data_factor;
	u64 opcode, fixed; /* the second is the four bytes after the first */
	struct operand first, second;
	struct cfa expression;
	struct frame_row row, initial;
	u64 depth, forgotten; /* of the rows that were remembered; only the last few are kept */
	struct frame_row remembered[MOST_REMEMBERED];
};

#endif
