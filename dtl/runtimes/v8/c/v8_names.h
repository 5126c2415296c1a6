/*
 * Identifies a frame's code, and sends Python what names it.
 *
 * The collector moves objects, so Python cannot follow a pointer later. Here the thread stands
 * still, and all is copied: names, tables of positions, and the source, which alone tells lines.
 * A function is known by its script and its number there, which no move of its own changes.
 */
#ifndef DTL_V8_NAMES_H
#define DTL_V8_NAMES_H

#include "v8_state.h"

#define SHARED_DATA 8
#define DEBUG_SCRIPT 24
#define WRAPPED 8 /* in a SharedFunctionInfoWrapper, and an InterpreterData */
#define DEOPT_INLINED_COUNT (ARRAY_CONTENT + 8)
#define SCOPE_LOCAL_COUNT 24
#define SCOPE_MOST_NAMES 74 /* with more locals, one table stands for all their names */
#define SCOPE_INFERRED_NAME 16 /* from the function's own name */
#define WEAK 2

/* In the type of a string. */
#define NOT_STRING 128
#define STRING_SHAPE 7
#define STRING_ONE_BYTE 8
#define STRING_UNCACHED 16
enum { SEQUENTIAL, CONCATENATED, EXTERNAL, SLICED, THIN = 5 };

#define STRING_LENGTH 12
#define STRING_FIRST 16 /* the content, or else the string that has it, or its first part */
#define STRING_SECOND 24 /* the second part, a slice's offset, or the address of external content */

#define PIECE_BYTES (DESCRIPTION_BYTES - sizeof(struct v8_piece))
#define LONGEST_NAME 8192
#define LARGEST_MOVABLE (128 << 10)
#define MOST_SOURCE_BYTES (1 << 20) /* in one walk; Python reads larger ones, which never move */

DTL_IMPORT(dtl_v8_fill_piece, struct dtl_firing *f);

/* Sets the script, name and literal of a SharedFunctionInfo. False if it is none. */
DTL_INLINE int identify(struct dtl_firing *f, u64 shared)
{
	u64 type;

	if (dtl_v8_load(f, shared) != LAYOUT->shared_type)
		return 0;
	STEP->name = WORD(LAYOUT->shared_name);
	STEP->literal = MEMBER(u32, LAYOUT->shared_literal);
	type = dtl_v8_load(f, WORD(LAYOUT->shared_script));
	if (type == LAYOUT->debug_type)
		type = dtl_v8_load(f, WORD(DEBUG_SCRIPT));
	STEP->script = STEP->script_key = 0;
	if (type == LAYOUT->script_type) {
		/* Each worker numbers its scripts anew, and can be given a dead one's memory. */
		STEP->script = STEP->address;
		STEP->script_key = mixed(0, bpf_get_current_pid_tgid());
		STEP->script_key = mixed(mixed(STEP->script_key, STEP->script), WORD(V8_SCRIPT_ID)) | 1;
	}
	return type != NO_OBJECT;
}

DTL_INLINE void begin_field(struct dtl_firing *f, u64 field, u64 address, u64 bytes)
{
	STEP->piece.owner = field <= V8_SOURCE ? STEP->script_key : STEP->key;
	STEP->piece.field = field;
	STEP->piece.address = address;
	STEP->piece.width = 1;
	STEP->piece.offset = 0;
	STEP->piece.total = STEP->piece.length = bytes <= V8_MOST_TABLE_BYTES ? bytes : 0;
}

DTL_INLINE void begin_array(struct dtl_firing *f, u64 field, u64 array)
{
	if (dtl_v8_load(f, array) == NO_OBJECT || MEMBER(u32, ARRAY_LENGTH))
		return;
	begin_field(f, field,
		    STEP->address - 1 + (field == V8_BYTECODE ? LAYOUT->bytecode_header : ARRAY_CONTENT),
		    (u64)SMALL_INTEGER(ARRAY_LENGTH) * (field == V8_DEOPT ? 8 : 1));
}

DTL_INLINE u64 function_field(struct dtl_firing *f, u64 field)
{
	return V8_FUNCTIONS + V8_FUNCTION_FIELDS * STEP->function + field;
}

/* Any small number is the type of some string, so the map must be shown to be a map. */
DTL_INLINE int load_string(struct dtl_firing *f, u64 string)
{
	u64 map_of_maps;

	if (dtl_v8_load(f, string) >= NOT_STRING)
		return 0;
	map_of_maps = read_word(f, STEP->object[0] - 1);
	return map_of_maps != STEP->object[0] && read_word(f, map_of_maps - 1) == map_of_maps;
}

/* False if it is no string, or too long. If it is empty, nothing is pending afterwards. */
DTL_INLINE int begin_string(struct dtl_firing *f, u64 field, u64 string)
{
	if (!load_string(f, string) ||
	    (field != V8_SOURCE && MEMBER(u32, STRING_LENGTH) > LONGEST_NAME))
		return 0;
	begin_field(f, field, 0, 0);
	STEP->end = STEP->piece.total = MEMBER(u32, STRING_LENGTH);
	STEP->strings[0] = STEP->address;
	STEP->pending = STEP->end != 0;
	return 1;
}

DTL_INLINE void push_string(struct dtl_firing *f, u64 string)
{
	STEP->strings[STEP->pending++ % PENDING_STRINGS] = string;
}

/*
 * Takes the last pending string apart, or makes it the piece to send. Going from right to left
 * leaves few pending, as strings grow by appending. Python notices what could not be had.
 */
DTL_INLINE void open_string(struct dtl_firing *f)
{
	u64 type = dtl_v8_load(f, STEP->strings[--STEP->pending % PENDING_STRINGS]);

	if (type >= NOT_STRING || STEP->pending > PENDING_STRINGS - 2 ||
	    MEMBER(u32, STRING_LENGTH) > STEP->end) {
		STEP->pending = 0;
		return;
	}
	if ((type & STRING_SHAPE) == CONCATENATED || (type & STRING_SHAPE) == THIN) {
		push_string(f, WORD(STRING_FIRST));
		if ((type & STRING_SHAPE) == CONCATENATED)
			push_string(f, WORD(STRING_SECOND));
		return;
	}
	STEP->piece.length = MEMBER(u32, STRING_LENGTH);
	STEP->piece.offset = STEP->end -= STEP->piece.length;
	STEP->piece.address = 0;
	if ((type & STRING_SHAPE) == SLICED) {
		STEP->piece.address = SMALL_INTEGER(STRING_SECOND);
		type = dtl_v8_load(f, WORD(STRING_FIRST));
		if ((type & (-NOT_STRING | STRING_SHAPE)) == THIN)
			type = dtl_v8_load(f, WORD(STRING_FIRST));
	}
	STEP->piece.width = type & STRING_ONE_BYTE ? 1 : 2;
	STEP->piece.address *= STEP->piece.width;
	type &= -NOT_STRING | STRING_UNCACHED | STRING_SHAPE;
	STEP->piece.address += type == EXTERNAL ? WORD(STRING_SECOND) : STEP->address - 1 + STRING_FIRST;
	if (type != EXTERNAL && type != SEQUENTIAL)
		STEP->piece.length = 0;
	/* Node's own sources are external, and lie in its file. */
	STEP->piece.is_left = STEP->piece.field == V8_SOURCE &&
			      (type == EXTERNAL || (STEP->piece.length > LARGEST_MOVABLE &&
						    STEP->piece.length * STEP->piece.width +
								    WALK->source_bytes > MOST_SOURCE_BYTES));
}

/* Moves the next piece of the field into the description, and gives its size there. */
DTL_FUNCTION(dtl_v8_fill_piece, struct dtl_firing *f)
{
	struct v8_piece *piece;
	u64 bytes;

	if (!f)
		return 0;
	piece = runtime_description(f);
#pragma unroll
	for (int n = 0; n < sizeof(*piece) / 8; n++)
		DTL_SHARED(((u64 *)piece)[n]) = ((u64 *)&STEP->piece)[n];
	bytes = (u64)piece->length * piece->width;
	DTL_OPAQUE(bytes);
	if (bytes > PIECE_BYTES)
		bytes = PIECE_BYTES;
	if (piece->is_left || runtime_read(piece + 1, bytes, piece->address)) {
		piece->is_left = 1;
		STEP->piece.length = STEP->piece.is_left = 0;
		return sizeof(*piece);
	}
	piece->length = bytes >> (piece->width >> 1 & 1);
	STEP->piece.address += bytes;
	STEP->piece.offset += piece->length;
	STEP->piece.length -= piece->length;
	if (piece->field == V8_SOURCE)
		WALK->source_bytes += bytes;
	return sizeof(*piece) + bytes;
}

/* Sends what is in the description. False if it was lost. */
DTL_INLINE int send(struct dtl_firing *f, u64 notice, u64 key, u64 size)
{
	runtime_select_code(f, notice, key);
	return dtl_describe_code(f, size);
}

/*
 * The name that the source gives a function, or else the one that V8 infers from its use. It may
 * have neither. False if what should be a name is none.
 */
DTL_INLINE int begin_name(struct dtl_firing *f)
{
	u64 field = function_field(f, V8_NAME), locals;

	if (dtl_v8_load(f, STEP->name) != LAYOUT->scope_type)
		return !STEP->name || begin_string(f, field, STEP->name);
	if (!STEP->literal) /* a script's top level */
		return 1;
	locals = SMALL_INTEGER(SCOPE_LOCAL_COUNT);
	STEP->name = STEP->address - 1 + LAYOUT->scope_locals;
	STEP->name += 8 * (locals + (locals > SCOPE_MOST_NAMES ? 1 : locals));
	if (read_word(f, STEP->name) && !begin_string(f, field, STEP->word))
		return 0;
	if (!STEP->pending)
		begin_string(f, field, read_word(f, STEP->name + SCOPE_INFERRED_NAME));
	return 1;
}

/* Function 0 is the frame's own. Those that were inlined into it are its first literals. */
DTL_INLINE u64 function_at_hand(struct dtl_firing *f)
{
	if (!STEP->function)
		return STEP->shared;
	if (dtl_v8_load(f, STEP->literals) == NO_OBJECT)
		return 0;
	return read_word(f, STEP->address - 1 + ARRAY_CONTENT + 8 * (STEP->function - 1)) & ~WEAK;
}

/* Loads bytecode, or what has taken its place: baseline code, or a copy of the interpreter. */
DTL_INLINE int load_bytecode(struct dtl_firing *f, u64 data)
{
	u64 type = dtl_v8_load(f, data);

	if (type == LAYOUT->code_type)
		type = dtl_v8_load(f, WORD(LAYOUT->code_deopt));
	return type == LAYOUT->bytecode_type ||
	       (type != NO_OBJECT && dtl_v8_load(f, WORD(WRAPPED)) == LAYOUT->bytecode_type);
}

DTL_INLINE void begin_own_positions(struct dtl_firing *f)
{
	if (dtl_v8_load(f, function_at_hand(f)) == LAYOUT->shared_type &&
	    load_bytecode(f, WORD(SHARED_DATA)))
		begin_array(f, function_field(f, V8_OWN_POSITIONS), WORD(LAYOUT->bytecode_positions));
}

DTL_INLINE void begin_script_field(struct dtl_firing *f, u64 field)
{
	u64 offset = field == V8_FILE ? V8_SCRIPT_NAME : V8_SCRIPT_SOURCE;

	begin_string(f, field,
		     read_word(f, STEP->script - 1 + (field == V8_URL ? LAYOUT->script_url : offset)));
}

DTL_INLINE int end_script(struct dtl_firing *f)
{
	struct v8_script *script = runtime_description(f);

	dtl_v8_load(f, STEP->script);
	script->address = STEP->address;
	script->id = WORD(V8_SCRIPT_ID);
	script->source = WORD(V8_SCRIPT_SOURCE);
	script->line_offset = WORD(V8_SCRIPT_LINE_OFFSET);
	return send(f, V8_SCRIPT, STEP->script_key, sizeof(*script));
}

/* Python takes a function that has no such piece for unknown. */
DTL_INLINE int send_function(struct dtl_firing *f)
{
	struct v8_piece *piece = runtime_description(f);

	piece->owner = STEP->key;
	piece->field = function_field(f, V8_SCRIPT_KEY);
	piece->offset = piece->is_left = 0;
	piece->width = 1;
	piece->length = piece->total = sizeof(u64);
	*(u64 *)(piece + 1) = STEP->script_key;
	return send(f, V8_PIECE, 0, sizeof(*piece) + sizeof(u64));
}

/* Each kind of code has only some of the tables. False if none is left. */
DTL_INLINE int begin_table(struct dtl_firing *f)
{
	u64 table, address = 0;

#pragma unroll
	for (table = 0; table < TABLES; table++) {
		if ((address = STEP->tables[table])) {
			DTL_SHARED(STEP->tables[table]) = 0;
			break;
		}
	}
	if (table == TABLE(V8_SAFEPOINTS))
		begin_field(f, V8_SAFEPOINTS, address, STEP->metadata_bytes);
	else if (address)
		begin_array(f, V8_POSITIONS + table, address);
	return address != 0;
}

/* Begins the next field. False when there is no more to do, or a notice was lost. */
DTL_INLINE int begin_next(struct dtl_firing *f)
{
	u64 stage = STEP->stage++;

	if (stage == NEXT_FUNCTION && STEP->function < STEP->functions) {
		if (!identify(f, function_at_hand(f)))
			STEP->stage = SEND_POSITIONS;
		else if (!STEP->script || !runtime_select_code(f, V8_SCRIPT, STEP->script_key))
			STEP->stage = SEND_FUNCTION;
		return 1;
	}
	if (stage >= SEND_FILE && stage < END_SCRIPT) {
		begin_script_field(f, stage - SEND_FILE + V8_FILE);
		return 1;
	}
	if (stage == END_SCRIPT)
		return end_script(f);
	if (stage == SEND_FUNCTION)
		return !begin_name(f) || send_function(f);
	if (stage == SEND_POSITIONS) {
		if (STEP->kind == V8_MAGLEV)
			begin_own_positions(f);
		STEP->function++;
		STEP->stage = NEXT_FUNCTION;
		return 1;
	}
	STEP->stage = SEND_TABLES;
	if (begin_table(f))
		return 1;
	*(u64 *)runtime_description(f) = STEP->functions;
	send(f, STEP->kind, STEP->key, sizeof(u64));
	return 0;
}

/* One step of describing the frame's code. If that ends early, the next hit tries again. */
DTL_INLINE int go_on_describing(struct dtl_firing *f)
{
	if (WALK->repeats > MOST_REPEATS)
		return 0;
	if (!STEP->piece.length && !STEP->pending && !begin_next(f))
		return 0;
	if (!STEP->piece.length && STEP->pending)
		open_string(f);
	return !STEP->piece.length || send(f, V8_PIECE, 0, dtl_v8_fill_piece(f));
}

#endif
