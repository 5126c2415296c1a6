/* What passes between HotSpot's hook and Python. */
#ifndef DTL_JAVA_LAYOUT_H
#define DTL_JAVA_LAYOUT_H

#include "dtl.h"

#define JAVA_HEAPS 3
#define JAVA_STUB_NAMES 8
#define JAVA_BLOB_BYTES 512 /* room for a heap block's header and an nmethod */
#define JAVA_BUFFER_BYTES 64 /* the members that are wanted of other structures lie within this */

/* Offsets and sizes that every frame needs. layouts.py has HotSpot's name for each. */
struct java_layout {
	u16 version;
	u16 block_used, block_bytes;
	u16 blob_name, blob_size, blob_header_size, blob_frame_words, blob_frame_complete, blob_code;
	u16 nmethod_bytes, nmethod_method, nmethod_id, nmethod_original_pc;
	u16 nmethod_deopt, nmethod_handle_deopt;
	u16 nmethod_pcs, nmethod_pcs_end, nmethod_scopes, nmethod_metadata;
	u16 nmethod_immutable, nmethod_mutable; /* from 25 */
	u16 method_const, method_flags;
	u16 const_pool, const_words, const_flags, const_code_size, const_name, const_bytes;
	u16 pool_holder, pool_source, pool_length, pool_bytes;
	u16 class_name, symbol_length, symbol_body;
};

/* Offsets that are seldom needed. */
struct java_rare_layout {
	u16 array_length, array_data;
	u16 heap_memory, heap_map, heap_shift, space_start, space_end;
	u16 queue_buffer, queue_limit, queue_end;
	u16 list_length, list_threads, thread_stack_end, thread_stack_size, thread_anchor;
	u16 wrapper_anchor;
};

/* The addresses of the JVM's variables. Those for virtual threads are 0 where they are unknown. */
struct java_variables {
	u64 heaps, interpreter, call_stub_return, shared_start, shared_end, threads;
	u64 return_barrier, continuation_return;
	u64 has_narrow_oops, oop_base, oop_shift;
	u64 continuation_tail, chunk_parent, chunk_sp, chunk_bottom, chunk_stack; /* each an offset */
};

/* Where things lie in one process. None of it changes once the JVM has started. */
struct java_bounds {
	u64 code_start, code_size;
	u64 interpreter_start, interpreter_size;
	u64 shared_start, shared_size; /* the archive of classes, which are never unloaded */
	u64 call_stub_return;
};

struct java_heap {
	u64 start, size, map, shift;
};

/* Instance.data(). Python gives it before the JVM has started, so the hook fills in the end. */
struct java_vm {
	struct java_layout layout;
	struct java_rare_layout rare;
	struct java_variables variables;
	u64 bias; /* of the names below, which are addresses in the JVM's file */
	u32 jumping_stubs[JAVA_STUB_NAMES]; /* they pass a call on, and have no frame */
	u32 unpacking_stubs[JAVA_STUB_NAMES]; /* they replace a compiled frame by interpreted ones */
	struct java_heap heaps[JAVA_HEAPS];
	struct java_bounds bounds;
	u64 is_learnt;
};

/*
 * The `code` of a notice is one of these, or else an address in compiled code. Then the description
 * is a word for each method that is running there, innermost first: a method's key, and in the bits
 * above that its bytecode index plus one.
 */
enum java_notice {
	JAVA_METHOD = 1, /* `check` is its key, and the description a java_method */
	JAVA_STUB, /* the description is the address of its name, and the name if that could be read */
	JAVA_INTERPRETER,
	JAVA_CALL_STUB,
};

#define JAVA_KEY_BITS 48
#define JAVA_NO_INDEX 0xffff /* plus one; no method has so many bytes of code */
#define JAVA_MOST_SCOPES 128

/* `lines` is all that follows the bytecode, which begins with the table of lines. */
enum java_piece_name { JAVA_CLASS, JAVA_NAME, JAVA_SOURCE, JAVA_LINES, JAVA_PIECES };
#define JAVA_TEXT_BYTES 512
#define JAVA_LINES_BYTES 1408

struct java_piece {
	u64 address; /* of a Symbol, or of the table; 0 if there is none */
	u32 size, copied;
};

/* What was copied of each piece follows it, padded to whole words. */
struct java_method {
	u64 const_method;
	u32 method_flags, const_flags, code_size;
	u32 has_pieces; /* 0 if the archive's pages that lead to them were not in memory */
	struct java_piece pieces[JAVA_PIECES];
};

/* The bits of a compiled frame's word. */
#define JAVA_HIDES 1 /* for jstack(), which leaves out what a stack trace does */
#define JAVA_BETWEEN_RECORDS 2 /* it was stopped where the JVM need not have recorded a position */

#endif
