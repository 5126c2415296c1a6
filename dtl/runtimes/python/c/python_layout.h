/* What CPython's hook shares with the Python beside it. */
#ifndef DTL_PYTHON_LAYOUT_H
#define DTL_PYTHON_LAYOUT_H

/*
 * Offsets in CPython's structures; layouts.py has their values, and their names in CPython.
 * "thread" is a PyThreadState, and "frame" a PyFrameObject or, from 3.11, a _PyInterpreterFrame.
 */
struct python_layout {
	u16 interpreter_next, interpreter_threads;
	u8 minor; /* 11 for Python 3.11 */
	u8 thread_frame, thread_id;
	u8 cframe_frame, cframe_previous;
	u8 frame_previous, frame_code, frame_position, frame_owner, frame_is_entry, frame_copy;
	u8 code_name, code_file, code_table, code_line, code_first_traceable, code_copies;
	u8 code_bytes; /* tp_basicsize, which from 3.11 is where the bytecode starts */
	u8 object_bytes; /* a PyObject, which ends with its type */
	u8 ascii_bytes, compact_bytes, kind_shift;
	u8 unused[6];
};

/* One instruction of a trampoline of `-X perf`. */
struct python_trampoline {
	u64 code; /* eight bytes, of which `before` precede the instruction */
	u8 before;
	u8 depth; /* from the stack pointer to the caller's; 0 ends the list */
	u8 saved_fp;
};

#define PYTHON_TRAMPOLINES 12

/* RuntimeFile.data. */
struct python_file {
	u64 interpreters; /* the address of _PyRuntime.interpreters.head */
	u64 start, size; /* of all that is loaded from the file */
	struct python_layout layout;
	struct python_trampoline trampolines[PYTHON_TRAMPOLINES];
};

/* The three objects that name a function's frames. */
enum python_part {
	PYTHON_NAME,
	PYTHON_FILE,
	PYTHON_TABLE,
	PYTHON_PARTS,
};

/*
 * The description of a function, whose `code` is 0. Its objects have been sent before it, each in
 * pieces: there `code` is 1 + the piece's offset, and `check` is the object's digest.
 */
struct python_function {
	u64 first_line;
	u64 digests[PYTHON_PARTS]; /* for an object in the file, its address; 0 for one too large */
	u32 sizes[PYTHON_PARTS]; /* 0 for both of those */
};

#define PYTHON_PIECE_BYTES 4096
#define PYTHON_MOST_TEXT_BYTES 32768
#define PYTHON_MOST_TABLE_BYTES 262144

/* Kept with a thread, so that its state need not be searched for at each hit. */
struct python_known_thread {
	u64 interpreter, thread;
};

#endif
