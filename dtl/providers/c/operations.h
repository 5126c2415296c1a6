/* The rows that operations.py writes, and that locate.h runs to get a value of the target's. */
#ifndef DTL_OPERATIONS_H
#define DTL_OPERATIONS_H

#include "firing.h"

/*
 * Which of its probe's instructions is firing, counted from 0. The copies of a return probe are its
 * exits, each by its offset plus one. A uprobe has no other use for f->named.
 */
#define COPY(f) ((f)->named[DTL_NAMED_VALUES - 1])
#define COPY_AFTER_TAIL_CALL 0x7ffffffe /* another function is returning, with this one's result */
#define COPY_UNKNOWN 0x7fffffff

struct operation_key {
	u32 probe;
	u32 copy;
	u32 request;
	u32 number; /* of the operation, from 0 */
};

/* An operand is a register's place in f->regs, or else one of these. */
#define OPERAND_ZERO 63
#define FIRST_CELL 64
#define CELLS 32

#define MOST_OPERATIONS 8192
#define LONGEST_COPY 256

enum operation_code {
	/* These end a piece: they put bits of the result, or fail to. */
	OP_PUT, /* the right operand */
	OP_COPY, /* from the address in the right operand */
	OP_LACK,
	/* The rest fill the cell `to`. */
	OP_LOAD, /* `bits` from the address in the right operand */
	OP_ENTRY, /* the register at the place `start`, as recorded; see struct entry_key */
	OP_ADD, OP_SUBTRACT, OP_MULTIPLY, OP_AND, OP_OR, OP_XOR, OP_LEFT, OP_RIGHT, OP_RIGHT_SIGNED,
	OP_EQUAL, OP_LESS, OP_LESS_SIGNED,
	OP_DIVIDE, OP_DIVIDE_SIGNED, OP_REMAINDER,
};

struct operation {
	u64 constant; /* is added to the right operand */
	u32 start; /* in bits, from the start of the result */
	u32 bits;
	u32 flag; /* if not 0, the byte of the result that is set when the piece fails */
	u8 code;
	u8 to;
	u8 left;
	u8 right;
	u64 is_last;
};

/* A call of a function whose entry values are recorded. The next call there overwrites it. */
struct entry_key {
	u64 cfa; /* the left operand */
	u64 recorded_at; /* the right one */
	u64 process;
};

#define ENTRY_REGISTERS 16 /* arguments are among the first places */

struct entry_values {
	u64 regs[ENTRY_REGISTERS];
};

#endif
