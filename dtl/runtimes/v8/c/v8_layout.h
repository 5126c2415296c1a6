/* What V8's hook shares with the Python beside it. */
#ifndef DTL_V8_LAYOUT_H
#define DTL_V8_LAYOUT_H

/*
 * RuntimeFile.data: types of V8's objects, and offsets in them. layouts.py has their values.
 * "shared" is a SharedFunctionInfo, "scope" a ScopeInfo and "deopt" the DeoptimizationData.
 */
struct v8_layout {
	u16 function_type, shared_type, script_type, debug_type, scope_type, code_type, bytecode_type;
	u16 builtin_exit; /* the type of the frame in which a built-in calls C++ */
	u8 function_shared;
	u8 shared_name, shared_script, shared_literal;
	u8 script_url, scope_locals;
	u8 bytecode_positions, bytecode_header;
	u8 code_header; /* of the object that holds the instructions */
	u8 code_stream; /* leads to that object; 0 if it is the Code itself */
	u8 code_deopt, code_positions, code_flags, code_size, code_metadata;
	u8 deopt_literals, deopt_id, deopt_shared, deopt_inlinings;
	u8 regexp_kind, baseline_kind;
	u8 unused[3];
};

#define V8_SCRIPT_SOURCE 8
#define V8_SCRIPT_NAME 16
#define V8_SCRIPT_LINE_OFFSET 24
#define V8_SCRIPT_ID 64

/*
 * Where an instruction's return address is. These are the parts of claims, beside PART_INTERPRETER,
 * which is V8_FRAMED in the built-in that holds an interpreted function's frame.
 */
enum v8_part {
	V8_FRAMED = 2, /* the frame pointer is this code's own */
	V8_LOST,
	V8_IN_REGISTER = 16, /* plus the register's number */
	V8_ON_STACK = 32, /* plus the number of words above the stack pointer */
	V8_HANDLER = 128, /* added to any of them, in the code that runs one bytecode */
};

/*
 * The `code` of a notice. Scripts and frames' code are described by any number of pieces, and then
 * by a notice of their own, whose `check` is the key that the pieces name as their owner.
 */
enum v8_notice {
	V8_PIECE,
	V8_SCRIPT,
	V8_PLAIN, /* a function, with no position in it */
	V8_INTERPRETED,
	V8_BASELINE,
	V8_MAGLEV,
	V8_TURBOFAN,
	V8_REGEXP,
};

enum v8_field {
	V8_FILE,
	V8_URL,
	V8_SOURCE,
	V8_POSITIONS, /* from offsets in bytecode, or in optimized code, to those in the source */
	V8_BYTECODE,
	V8_SPANS, /* how much baseline code each bytecode has */
	V8_INLININGS,
	V8_SAFEPOINTS,
	V8_TRANSLATIONS, /* the frames that optimized code stands for, at each of its deopt points */
	V8_DEOPT,
	V8_FUNCTIONS, /* from here on, the fields of one function after another */
};

enum v8_function_field {
	V8_SCRIPT_KEY,
	V8_NAME,
	V8_OWN_POSITIONS, /* of its bytecode, for Maglev's code, which has none of its own */
	V8_FUNCTION_FIELDS,
};

/* Part of a field, followed by its content. */
struct v8_piece {
	u64 owner, address;
	u32 field, width; /* of a unit: 2 in a two-byte string, and otherwise 1 */
	u32 offset, length, total; /* in units */
	u32 is_left; /* no content follows, and Python has to read it at `address` */
};

struct v8_script {
	u64 address, id, source, line_offset; /* as V8 has them, tags and all */
};

#define V8_MOST_TABLE_BYTES 524288
#define V8_MOST_INLINED 512
#define V8_HINTS 16384

#endif
