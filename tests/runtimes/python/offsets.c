/* Prints the members of Layout, in dtl/runtimes/python/layouts.py, as Python's headers have them. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_pystate.h>
#include <stddef.h>

#define MINOR PY_MINOR_VERSION
#if MINOR >= 9
#include <internal/pycore_interp.h>
#endif
#if MINOR >= 14
#include <internal/pycore_interpframe.h>
#elif MINOR >= 11
#include <internal/pycore_frame.h>
#endif

#define SHOW(name, value) printf(#name " %zu\n", (size_t)(value))
#define AT(name, type, member) SHOW(name, offsetof(type, member))

int main(void)
{
	PyASCIIObject text = { .state.kind = 1 };

	SHOW(minor, MINOR);
	SHOW(object_bytes, sizeof(PyObject));
	SHOW(ascii_bytes, sizeof(PyASCIIObject));
	SHOW(compact_bytes, sizeof(PyCompactUnicodeObject));
	SHOW(kind_shift, __builtin_ctz(*(unsigned *)&text.state));
	AT(thread_id, PyThreadState, thread_id);
	AT(code_file, PyCodeObject, co_filename);
	AT(code_line, PyCodeObject, co_firstlineno);
#if MINOR <= 9
	AT(code_table, PyCodeObject, co_lnotab);
#else
	AT(code_table, PyCodeObject, co_linetable);
#endif
#if MINOR <= 12
	AT(interpreters, _PyRuntimeState, interpreters.head);
	AT(interpreter_next, PyInterpreterState, next);
#endif
#if MINOR <= 10
	AT(interpreter_threads, PyInterpreterState, tstate_head);
	AT(thread_frame, PyThreadState, frame);
	AT(frame_previous, PyFrameObject, f_back);
	AT(frame_code, PyFrameObject, f_code);
	AT(frame_position, PyFrameObject, f_lasti);
	AT(code_name, PyCodeObject, co_name);
	SHOW(code_bytes, sizeof(PyCodeObject));
#else
	AT(frame_previous, _PyInterpreterFrame, previous);
	AT(frame_owner, _PyInterpreterFrame, owner);
	AT(code_name, PyCodeObject, co_qualname);
	AT(code_first_traceable, PyCodeObject, _co_firsttraceable);
	AT(code_bytes, PyCodeObject, co_code_adaptive);
#endif
#if MINOR == 11
	AT(frame_is_entry, _PyInterpreterFrame, is_entry);
#endif
#if MINOR == 11 || MINOR == 12
	AT(interpreter_threads, PyInterpreterState, threads.head);
	AT(thread_frame, PyThreadState, cframe);
	AT(cframe_frame, _PyCFrame, current_frame);
	AT(cframe_previous, _PyCFrame, previous);
	AT(frame_code, _PyInterpreterFrame, f_code);
	AT(frame_position, _PyInterpreterFrame, prev_instr);
#elif MINOR >= 13
	AT(thread_frame, PyThreadState, current_frame);
	AT(frame_code, _PyInterpreterFrame, f_executable);
	AT(frame_position, _PyInterpreterFrame, instr_ptr);
#endif
#if MINOR >= 14 && defined(Py_GIL_DISABLED)
	AT(frame_copy, _PyInterpreterFrame, tlbc_index);
	AT(code_copies, PyCodeObject, co_tlbc);
#endif
}
