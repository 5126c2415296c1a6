/*
 * Runs a function's entry in .eh_frame up to one address, as dtl/unwind/interpreter.py runs all of
 * it. Each call does one instruction and gives the next seek_stage. Whatever is not understood
 * fails, which leaves the walk to Python.
 */
#ifndef DTL_FRAME_INSTRUCTIONS_H
#define DTL_FRAME_INSTRUCTIONS_H

#include "walk_tables.h"

enum {
	CFA_NOP = 0x00, CFA_ADVANCE_1 = 0x02, CFA_ADVANCE_2, CFA_ADVANCE_4, CFA_OFFSET_EXTENDED,
	CFA_RESTORE_EXTENDED, CFA_UNDEFINED, CFA_SAME_VALUE, CFA_REGISTER, CFA_REMEMBER_STATE,
	CFA_RESTORE_STATE, CFA_DEFINE, CFA_DEFINE_REGISTER, CFA_DEFINE_OFFSET, CFA_DEFINE_EXPRESSION,
	CFA_EXPRESSION, CFA_OFFSET_EXTENDED_SF, CFA_DEFINE_SF, CFA_DEFINE_OFFSET_SF, CFA_VALUE_OFFSET,
	CFA_VALUE_OFFSET_SF, CFA_VALUE_EXPRESSION,
	CFA_NEGATE_RA_WITH_PC = 0x2c, CFA_NEGATE_RA, CFA_ARGUMENTS_SIZE, CFA_NEGATIVE_OFFSET,
	CFA_ADVANCE = 0x40, CFA_OFFSET = 0x80, CFA_RESTORE = 0xc0,
};

enum { OP_DEREF = 0x06, OP_PLUS_UCONST = 0x23, OP_LIT0 = 0x30, OP_BREG0 = 0x70 };

/* SP + 8, and 8 more if (PC & 15) >= N. The byte for N lies between these two. */
#define PLT_HEAD 0x1a3f00800877ull
#define PLT_TAIL 0x2224332a
#define PLT_EXPRESSION_BYTES 11
#define PLT_STUB_BYTES 16

#define EACH_BYTE 0x0101010101010101ull
#define LEB_BYTES (EACH_BYTE >> 24) /* a longer number fits no rule */
#define NOWHERE (1ull << 40) /* a position past the end of every entry */
#define UNDEFINED 1 /* as the value of a column that is lost */

DTL_IMPORT(dtl_read_entry, struct dtl_firing *f);
DTL_IMPORT(dtl_read_common_entry, struct dtl_firing *f);
DTL_IMPORT(dtl_fetch_instruction, struct dtl_firing *f);
DTL_IMPORT(dtl_read_expression, struct dtl_firing *f);
DTL_IMPORT(dtl_run_instruction, struct dtl_firing *f);
DTL_IMPORT(dtl_set_column, struct dtl_firing *f);
DTL_IMPORT(dtl_make_rule, struct dtl_firing *f);

/* FRAMES_OVERLAP bytes of .eh_frame, or NULL. */
DTL_INLINE u8 *frames_at(struct look_up *l, u64 position)
{
	u64 within = position % FRAMES_STRIDE;
	union table_page *page;

	if (position / FRAMES_STRIDE >= TREE_PAGES)
		return NULL;
	page = table_page(l->word, TREE_FRAMES, position / FRAMES_STRIDE);
	DTL_OPAQUE(within);
	return page && within < FRAMES_STRIDE ? page->bytes + within : NULL;
}

/* With no branch, so that it is one path for the verifier. Gives the bytes that it took. */
DTL_INLINE u64 read_operand(struct operand *to, u8 *from, u64 position)
{
	u64 bytes = *(u64 *)from, stops = ~bytes & LEB_BYTES << 7, mask = stops ^ (stops - 1);
	u64 size = (mask & LEB_BYTES) * LEB_BYTES >> 32 & 7, sign = 1ull << 7 * size >> 1;

	bytes &= mask;
	to->end = position + size + (mask & NOWHERE);
	to->value = bytes & 0x7f;
#pragma unroll
	for (int n = 1; n < 5; n++)
		DTL_SHARED(to->value) |= bytes >> n & 0x7full << 7 * n;
	to->signed_value = (to->value ^ sign) - sign;
	DTL_OPAQUE(size);
	return size & 7;
}

/* The head of the FDE that the index gave. */
DTL_FUNCTION(dtl_read_entry, struct dtl_firing *f)
{
	struct look_up *l;
	u64 position;
	s64 size;
	u8 *head;

	if (!f)
		return 0;
	l = &walk_of(f)->look_up;
	if (!(head = frames_at(l, l->entry + l->to_position)))
		return SEEK_FAILED;
	position = l->entry + l->to_position;
	size = *(s32 *)(head + 12);
	if (l->entry + 8 + *(s32 *)(head + 8) != l->start || size <= 0)
		return SEEK_FAILED;
	l->goal = l->address - l->start;
	if (l->goal >= size) {
		/* A whole table has rules of its own for all undescribed code, so this is padding. */
		if (l->tree == TREE_PROVISIONAL)
			return SEEK_FAILED;
		l->goal = size - 1;
	}
	l->own_end = position + 4 + *(u32 *)head;
	l->common_at = position + 4 - *(u32 *)(head + 4);
	read_operand(&l->first, head + 16, position + 16);
	l->own_at = l->first.end + l->first.value;
	return SEEK_INSTRUCTION;
}

/* Bit 7 is set in the first byte that is 0, and in none before it. */
DTL_INLINE u64 zero_bytes(u64 bytes)
{
	return (bytes - EACH_BYTE) & ~bytes & EACH_BYTE << 7;
}

/* The head of the FDE's CIE. */
DTL_FUNCTION(dtl_read_common_entry, struct dtl_firing *f)
{
	u64 letters, mask, size;
	struct look_up *l;
	u8 *head;

	if (!f)
		return 0;
	l = &walk_of(f)->look_up;
	if (!(head = frames_at(l, l->common_at)) || *(u32 *)(head + 4) || (head[8] | 2) != 3)
		return SEEK_FAILED;
	letters = *(u64 *)(head + 9);
	mask = zero_bytes(letters);
	if ((u8)letters != 'z' || !mask)
		return SEEK_FAILED;
	mask ^= mask - 1;
	if (zero_bytes(letters ^ 'S' * EACH_BYTE) & mask) {
		l->rule = (union rule){ .kind = KIND_SIGNAL, .flags = TRAMPOLINE | INTERRUPTS };
		return SEEK_FOUND;
	}
	l->end = l->common_at + 4 + *(u32 *)head;
	size = (mask & EACH_BYTE) * EACH_BYTE >> 56;
	DTL_OPAQUE(size);
	head += 9 + (size & 15);
	head += read_operand(&l->first, head, l->common_at + 9 + size);
	l->code_factor = l->first.value;
	head += read_operand(&l->first, head, l->first.end);
	l->data_factor = l->first.signed_value;
	l->ra_register = *head;
	read_operand(&l->first, head + 1, l->first.end + 1);
	l->at = l->first.end + l->first.value;
	l->in_common = 1;
	l->here = l->depth = l->forgotten = 0;
	l->row = (struct frame_row){};
	l->initial = (struct frame_row){};
	return l->ra_register > REG_PC ? SEEK_FAILED : SEEK_INSTRUCTION;
}

/* Reads two operands, whether or not it has them, and steps over the opcode. */
DTL_FUNCTION(dtl_fetch_instruction, struct dtl_firing *f)
{
	struct look_up *l;
	u8 *code;

	if (!f)
		return 0;
	l = &walk_of(f)->look_up;
	if (l->at >= l->end || !(code = frames_at(l, l->at)))
		return SEEK_FAILED;
	l->at++;
	l->opcode = *code++;
	l->fixed = *(u32 *)code;
	if (l->opcode >= CFA_ADVANCE) {
		l->first.value = l->opcode % CFA_ADVANCE;
		l->first.end = l->at;
		l->opcode -= l->first.value;
	} else {
		code += read_operand(&l->first, code, l->at);
	}
	read_operand(&l->second, code, l->first.end);
	return SEEK_INSTRUCTION;
}

DTL_INLINE int has_expression(u64 opcode)
{
	return opcode == CFA_DEFINE_EXPRESSION || opcode == CFA_EXPRESSION ||
	       opcode == CFA_VALUE_EXPRESSION;
}

/* Of the forms that compilers and linkers write. It steps over it, and spoils the second operand. */
DTL_FUNCTION(dtl_read_expression, struct dtl_firing *f)
{
	struct look_up *l;
	u8 *code;

	if (!f)
		return 0;
	l = &walk_of(f)->look_up;
	if (l->opcode == CFA_DEFINE_EXPRESSION)
		l->second = l->first;
	l->at = l->second.end + l->second.value;
	l->expression = (struct cfa){ .form = FORM_UNKNOWN };
	if (!l->second.value || !(code = frames_at(l, l->second.end)))
		return 0;
	if (l->second.value == PLT_EXPRESSION_BYTES && *(u64 *)code << 16 == PLT_HEAD << 16 &&
	    *(u32 *)(code + 7) == PLT_TAIL) {
		l->expression.offset = l->here;
		l->expression.addend = code[6] - OP_LIT0;
		if ((u64)l->expression.addend - 1 < PLT_STUB_BYTES - 1)
			l->expression.form = FORM_PLT;
		return 0;
	}
	if ((u8)(*code - OP_BREG0) >= 32)
		return 0;
	l->expression.base = *code++ - OP_BREG0;
	code += read_operand(&l->second, code, l->second.end + 1);
	l->expression.offset = l->second.signed_value;
	if (l->second.end == l->at) {
		l->expression.form = FORM_DIRECT;
	} else if (*code == OP_DEREF && l->second.end + 1 == l->at) {
		l->expression.form = FORM_INDIRECT;
	} else if (*code == OP_DEREF && code[1] == OP_PLUS_UCONST) {
		read_operand(&l->second, code + 2, l->second.end + 2);
		l->expression.addend = l->second.value;
		l->expression.form = l->second.end == l->at ? FORM_INDIRECT : FORM_UNKNOWN;
	}
	return 0;
}

DTL_INLINE u64 column_of(struct look_up *l, u64 number)
{
	if (number == l->ra_register)
		return COLUMN_RA;
	if (number == REG_FP)
		return COLUMN_FP;
	return number == REG_SPARE ? COLUMN_SPARE : number == REG_SP ? COLUMN_SP : COLUMNS;
}

/* An instruction that says where a register is. */
DTL_FUNCTION(dtl_set_column, struct dtl_firing *f)
{
	struct column *column;
	struct look_up *l;
	u64 index;

	if (!f)
		return 0;
	l = &walk_of(f)->look_up;
	index = column_of(l, l->first.value);
	DTL_OPAQUE(index);
	if (index >= COLUMNS)
		return SEEK_INSTRUCTION;
	column = &l->row.columns[index];
	*column = (struct column){ .where = WHERE_LOST };
	switch (l->opcode) {
	case CFA_RESTORE:
	case CFA_RESTORE_EXTENDED:
		*column = l->initial.columns[index];
		return SEEK_INSTRUCTION;
	case CFA_UNDEFINED:
		column->value = UNDEFINED;
		return SEEK_INSTRUCTION;
	case CFA_VALUE_OFFSET:
	case CFA_VALUE_OFFSET_SF:
		if (index != COLUMN_SP || l->second.value)
			return SEEK_INSTRUCTION;
		/* fall through */
	case CFA_SAME_VALUE:
		column->where = WHERE_SAME;
		return SEEK_INSTRUCTION;
	case CFA_REGISTER:
		if (l->second.value <= REG_PC)
			*column = (struct column){ .where = WHERE_IN_REGISTER, .value = l->second.value };
		return SEEK_INSTRUCTION;
	case CFA_EXPRESSION:
		if (l->expression.base == REG_FP && l->expression.form == FORM_DIRECT)
			*column = (struct column){ .where = WHERE_AT_FP, .value = l->expression.offset };
		/* fall through */
	case CFA_VALUE_EXPRESSION:
		return SEEK_INSTRUCTION;
	case CFA_OFFSET_EXTENDED_SF:
		column->value = l->second.signed_value * l->data_factor;
		break;
	case CFA_NEGATIVE_OFFSET:
		column->value = -l->second.value * l->data_factor;
		break;
	default:
		column->value = l->second.value * l->data_factor;
	}
	column->where = WHERE_AT_CFA;
	column->in_red_zone = l->row.cfa.base == REG_SP && column->value < -l->row.cfa.offset;
	return SEEK_INSTRUCTION;
}

DTL_INLINE u64 advance(struct look_up *l, u64 distance, u64 operand_bytes)
{
	l->at += operand_bytes;
	if (!l->in_common)
		l->here += distance * l->code_factor;
	return l->here > l->goal ? SEEK_RULE : SEEK_INSTRUCTION;
}

/* At the end of the CIE's instructions come the FDE's. */
DTL_INLINE u64 end_instructions(struct look_up *l)
{
	if (!l->in_common)
		return SEEK_RULE;
	l->initial = l->row;
	l->in_common = l->depth = l->forgotten = 0;
	l->at = l->own_at;
	l->end = l->own_end;
	return SEEK_INSTRUCTION;
}

DTL_INLINE struct frame_row *remembered_row(struct look_up *l)
{
	u64 index = l->depth;

	DTL_OPAQUE(index);
	return &l->remembered[index % MOST_REMEMBERED];
}

/* It has been fetched, with any expression. */
DTL_FUNCTION(dtl_run_instruction, struct dtl_firing *f)
{
	struct look_up *l;
	struct cfa *cfa;

	if (!f)
		return 0;
	l = &walk_of(f)->look_up;
	cfa = &l->row.cfa;
	switch (l->opcode) {
	case CFA_ADVANCE:
		return advance(l, l->first.value, 0);
	case CFA_ADVANCE_1:
		return advance(l, (u8)l->fixed, 1);
	case CFA_ADVANCE_2:
		return advance(l, (u16)l->fixed, 2);
	case CFA_ADVANCE_4:
		return advance(l, l->fixed, 4);
	case CFA_NOP:
	case CFA_NEGATE_RA:
	case CFA_NEGATE_RA_WITH_PC:
		return SEEK_INSTRUCTION;
	case CFA_REMEMBER_STATE:
		*remembered_row(l) = l->row;
		l->forgotten += ++l->depth - l->forgotten > MOST_REMEMBERED;
		return SEEK_INSTRUCTION;
	case CFA_RESTORE_STATE:
		if (l->depth-- == l->forgotten)
			return SEEK_FAILED;
		l->row = *remembered_row(l);
		return SEEK_INSTRUCTION;
	case CFA_DEFINE:
		*cfa = (struct cfa){ FORM_DIRECT, l->first.value, l->second.value };
		l->at = l->second.end;
		return SEEK_INSTRUCTION;
	case CFA_DEFINE_SF:
		*cfa = (struct cfa){ FORM_DIRECT, l->first.value, l->second.signed_value * l->data_factor };
		l->at = l->second.end;
		return SEEK_INSTRUCTION;
	case CFA_DEFINE_EXPRESSION:
		*cfa = l->expression;
		return SEEK_INSTRUCTION;
	case CFA_DEFINE_REGISTER:
		*cfa = (struct cfa){ FORM_DIRECT, l->first.value, cfa->form == FORM_PLT ? 0 : cfa->offset };
		break;
	case CFA_DEFINE_OFFSET:
		cfa->offset = l->first.value;
		break;
	case CFA_DEFINE_OFFSET_SF:
		cfa->offset = l->first.signed_value * l->data_factor;
		break;
	case CFA_ARGUMENTS_SIZE:
		break;
	case CFA_RESTORE:
	case CFA_RESTORE_EXTENDED:
	case CFA_UNDEFINED:
	case CFA_SAME_VALUE:
		l->at = l->first.end;
		return SEEK_COLUMN;
	case CFA_EXPRESSION:
	case CFA_VALUE_EXPRESSION:
		return SEEK_COLUMN;
	case CFA_OFFSET:
	case CFA_OFFSET_EXTENDED:
	case CFA_OFFSET_EXTENDED_SF:
	case CFA_NEGATIVE_OFFSET:
	case CFA_REGISTER:
	case CFA_VALUE_OFFSET:
	case CFA_VALUE_OFFSET_SF:
		l->at = l->second.end;
		return SEEK_COLUMN;
	default:
		return SEEK_FAILED;
	}
	l->at = l->first.end;
	return SEEK_INSTRUCTION;
}

/* Compilers do not say that a `pop` restores a register, and go on naming the old slot. */
DTL_INLINE void forget_if_popped(struct column *column, s64 height)
{
	if (column->where == WHERE_AT_CFA && column->value < -height && !column->in_red_zone)
		*column = (struct column){ .where = WHERE_SAME };
}

DTL_INLINE void lose_if_at_cfa(struct column *column)
{
	if (column->where == WHERE_AT_CFA)
		*column = (struct column){ .where = WHERE_LOST };
}

/* Nonzero if a signed number does not fit in so many bits. */
DTL_INLINE u64 beyond(s64 number, int bits)
{
	return (u64)(number + (1ull << (bits - 1))) >> bits;
}

/* From the row, which it spoils. */
DTL_FUNCTION(dtl_make_rule, struct dtl_firing *f)
{
	struct column *ra, *fp, *spare, *sp;
	struct look_up *l;
	struct cfa *cfa;

	if (!f)
		return 0;
	l = &walk_of(f)->look_up;
	cfa = &l->row.cfa;
	ra = &l->row.columns[COLUMN_RA];
	fp = &l->row.columns[COLUMN_FP];
	spare = &l->row.columns[COLUMN_SPARE];
	sp = &l->row.columns[COLUMN_SP];
	l->rule = (union rule){ .kind = KIND_GUESS };
	if (ra->where == WHERE_LOST && ra->value == UNDEFINED) {
		l->rule.kind = KIND_OUTERMOST;
		return SEEK_FOUND;
	}
	if (cfa->form == FORM_PLT) {
		l->rule = (union rule){ .kind = KIND_FRAME, .base = REG_SP, .ra_where = WHERE_AT_CFA };
		l->rule.offset = (l->goal - cfa->offset) % PLT_STUB_BYTES < cfa->addend ? 8 : 16;
		l->rule.ra = -8;
		return SEEK_FOUND;
	}
	if (cfa->base == REG_SP && cfa->form == FORM_DIRECT) {
		forget_if_popped(fp, cfa->offset);
		forget_if_popped(spare, cfa->offset);
	}
	if (ra->where == WHERE_SAME && l->ra_register < REG_PC)
		*ra = (struct column){ .where = WHERE_IN_REGISTER, .value = l->ra_register };
	if (sp->where == WHERE_IN_REGISTER) {
		/* longjmp: the CFA is the jump buffer, and the registers to go to are at hand. */
		*cfa = (struct cfa){ FORM_DIRECT, sp->value, 0, cfa->addend };
		sp->where = WHERE_SAME;
		lose_if_at_cfa(ra);
		lose_if_at_cfa(fp);
		lose_if_at_cfa(spare);
	}
	asm volatile("" ::: "memory"); /* else so many values stay live that they spill */
	if (cfa->form == FORM_UNKNOWN || cfa->base >= REG_PC || sp->where != WHERE_SAME ||
	    ra->where == WHERE_SAME || ra->where == WHERE_LOST ||
	    beyond(cfa->offset, 32) | beyond(cfa->addend, 16) | beyond(ra->value, 32) |
		    beyond(fp->value, 32))
		return SEEK_FOUND;
	if (beyond(spare->value, 16) | beyond(-spare->value, 16))
		*spare = (struct column){ .where = WHERE_LOST };
	l->rule.kind = KIND_FRAME;
	l->rule.flags = cfa->form == FORM_INDIRECT ? INDIRECT : 0;
	l->rule.base = cfa->base;
	l->rule.offset = cfa->offset;
	l->rule.addend = cfa->addend;
	l->rule.ra_where = ra->where;
	l->rule.ra = ra->value;
	l->rule.fp_where = fp->where;
	l->rule.fp = fp->value;
	l->rule.spare_where = spare->where;
	l->rule.spare = spare->value;
	return SEEK_FOUND;
}

#endif
