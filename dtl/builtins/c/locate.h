/*
 * Gets a value of the target's from its registers and memory, when a clause reads it. The rows of
 * the map `operations` say how, for each place of each probe, so the C depends on none of that.
 */
#include "operations.h"
#include "script.h"

/* It lies at the start of f->named. */
struct locating {
	u64 request;
	u64 result; /* an offset in the firing's memory */
	u64 wanted_start, wanted_end; /* in bits; the rest may be missing */
	u64 piece_failed; /* enum lack */
	u64 failure; /* likewise, of the whole */
	u64 word;
	u64 cells[CELLS];
};

#define STATE ((struct locating *)f->named)
#define GO_ON 0
#define STOP 1

DTL_INLINE u64 operand(struct dtl_firing *f, u64 which)
{
	DTL_OPAQUE(which);
	if (which < DTL_REGS)
		return f->regs[which];
	which -= FIRST_CELL;
	DTL_OPAQUE(which);
	return which < CELLS ? STATE->cells[which] : 0;
}

/* The firing's memory has LONGEST_COPY bytes to spare beyond any result. */
DTL_INLINE u8 *result_at(struct dtl_firing *f, u64 offset)
{
	return DTL_AT(dtl_bound(STATE->result + offset, DTL_CONST(memory_bytes) - LONGEST_COPY));
}

DTL_IMPORT(dtl_recall_entry, struct dtl_firing *f, u64 cfa, u64 recorded_at, u64 place);
DTL_FUNCTION(dtl_recall_entry, struct dtl_firing *f, u64 cfa, u64 recorded_at, u64 place)
{
	struct entry_key key = { cfa, recorded_at, bpf_get_current_pid_tgid() >> 32 };
	struct entry_values *row = bpf_map_lookup_elem(DTL_MAP(entry_values), &key);

	if (!f)
		return 0;
	if (row)
		return row->regs[place & (ENTRY_REGISTERS - 1)];
	STATE->piece_failed = LACK_ENTRY;
	return 0;
}

DTL_IMPORT(dtl_operate, u64 code, u64 left, u64 right);
DTL_FUNCTION(dtl_operate, u64 code, u64 left, u64 right)
{
	switch (code) {
	case OP_ADD:
		return left + right;
	case OP_SUBTRACT:
		return left - right;
	case OP_MULTIPLY:
		return left * right;
	case OP_AND:
		return left & right;
	case OP_OR:
		return left | right;
	case OP_XOR:
		return left ^ right;
	case OP_LEFT:
		return right < 64 ? left << right : 0;
	case OP_RIGHT:
		return right < 64 ? left >> right : 0;
	case OP_RIGHT_SIGNED:
		return (s64)left >> (right < 64 ? right : 63);
	case OP_EQUAL:
		return left == right;
	case OP_LESS:
		return left < right;
	case OP_LESS_SIGNED:
		return (s64)left < (s64)right;
	case OP_DIVIDE:
		return left / right;
	case OP_DIVIDE_SIGNED:
		return dtl_quotient(left, right);
	}
	return left % right;
}

DTL_INLINE void compute(struct dtl_firing *f, struct operation *op, u64 right)
{
	u64 value;

	if (op->code == OP_LOAD) {
		STATE->word = 0;
		if (DTL_READ_USER(&STATE->word, dtl_bound(op->bits / 8, 8), right))
			STATE->piece_failed = STATE->piece_failed ?: LACK_MEMORY;
		value = STATE->word;
	} else if (op->code == OP_ENTRY) {
		value = dtl_recall_entry(f, operand(f, op->left), right, op->start);
	} else {
		if (op->code >= OP_DIVIDE && !right)
			STATE->piece_failed = STATE->piece_failed ?: LACK_PLACE;
		value = dtl_operate(op->code, operand(f, op->left), right);
	}
	STATE->cells[op->to & (CELLS - 1)] = value;
}

/* Gives why the piece is not there, or 0. The bits of an OP_PUT lie within eight bytes. */
DTL_INLINE u64 put_piece(struct dtl_firing *f, struct operation *op, u64 right)
{
	u8 *to = result_at(f, op->start / 8);
	u64 spare = (64 - op->bits) & 63;

	if (STATE->piece_failed || op->code == OP_LACK)
		return STATE->piece_failed ?: LACK_PLACE;
	if (op->code == OP_COPY)
		return DTL_READ_USER(to, dtl_bound(op->bits / 8, LONGEST_COPY), right) ? LACK_MEMORY : 0;
	*(u64 *)to |= right << spare >> spare << op->start % 8;
	return 0;
}

DTL_STATIC(dtl_fetch_step, u64 number, struct dtl_firing **firing)
{
	struct dtl_firing *f = *firing;
	struct operation_key key = { f->probe, COPY(f), STATE->request, number };
	struct operation *op = bpf_map_lookup_elem(DTL_MAP(operations), &key);
	u64 right, lack;

	if (!op)
		return STOP;
	right = operand(f, op->right) + op->constant;
	if (op->code > OP_LACK) {
		compute(f, op, right);
		return GO_ON;
	}
	lack = put_piece(f, op, right);
	if (lack && op->flag) {
		*result_at(f, op->flag) = 1;
	} else if (lack && op->start < STATE->wanted_end && STATE->wanted_start < op->start + op->bits) {
		STATE->failure = lack;
		return STOP;
	}
	STATE->piece_failed = 0;
	if (!op->is_last)
		return GO_ON;
	STATE->failure = LACK_NONE;
	return STOP;
}

/* The result has been zeroed. Gives why some of the wanted bits could not be had, or 0. */
DTL_FUNCTION(dtl_fetch, struct dtl_firing *f, u64 request, u64 result, u64 start, u64 end)
{
	struct dtl_firing *firing;

	if (!f)
		return LACK_PLACE;
	STATE->request = request, STATE->result = result;
	STATE->wanted_start = start, STATE->wanted_end = end;
	STATE->piece_failed = LACK_NONE;
	STATE->failure = LACK_PLACE;
	dtl_load_regs(f);
	firing = f;
	bpf_loop(MOST_OPERATIONS, DTL_CALLBACK(dtl_fetch_step), &firing, 0);
	return STATE->failure;
}
