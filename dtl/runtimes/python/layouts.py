"""Where each version of CPython keeps what the hook reads, on 64-bit machines.

These structures are frozen within a minor version. A test holds them to each version's own headers.
"""

from __future__ import annotations

from dtl.base.tuples import NamedTuple

_BIASED_COUNT_BYTES = 16  # what a free-threaded build adds to the head of every object


class Layout(NamedTuple):
    """As struct python_layout. A member that a version lacks is 0."""

    interpreter_next: int = 0  # PyInterpreterState.next
    interpreter_threads: int = 8  # tstate_head, or threads.head
    minor: int = 8
    thread_frame: int = 24  # PyThreadState.frame, cframe or current_frame
    thread_id: int = 176
    cframe_frame: int = 0  # _PyCFrame.current_frame
    cframe_previous: int = 0
    frame_previous: int = 24  # f_back, or previous
    frame_code: int = 32  # f_code, or f_executable
    frame_position: int = 104  # f_lasti, prev_instr or instr_ptr
    frame_owner: int = 0
    frame_is_entry: int = 0
    frame_copy: int = 0  # tlbc_index
    code_name: int = 112  # co_name, or from 3.11 co_qualname
    code_file: int = 104
    code_table: int = 120  # co_lnotab, or co_linetable
    code_line: int = 40  # co_firstlineno
    code_first_traceable: int = 0
    code_copies: int = 0  # co_tlbc
    code_bytes: int = 176
    object_bytes: int = 16
    ascii_bytes: int = 48  # PyASCIIObject
    compact_bytes: int = 72  # PyCompactUnicodeObject
    kind_shift: int = 2  # the bit of a str's state at which `kind` starts


_CHANGES: dict[int, dict[str, int]] = {
    8: {},
    9: {},
    10: {"frame_position": 96},
    11: {
        "interpreter_threads": 16,
        "thread_frame": 56,
        "thread_id": 152,
        "cframe_frame": 8,
        "cframe_previous": 16,
        "frame_previous": 48,
        "frame_position": 56,
        "frame_owner": 69,
        "frame_is_entry": 68,
        "code_name": 128,
        "code_file": 112,
        "code_table": 136,
        "code_line": 72,
        "code_first_traceable": 168,
        "code_bytes": 184,
    },
    12: {
        "interpreter_threads": 72,
        "thread_id": 136,
        "cframe_frame": 0,
        "cframe_previous": 8,
        "frame_previous": 8,
        "frame_code": 0,
        "frame_owner": 70,
        "frame_is_entry": 0,
        "code_line": 68,
        "code_first_traceable": 176,
        "code_bytes": 192,
        "ascii_bytes": 40,
        "compact_bytes": 56,
    },
    13: {
        "interpreter_threads": 0,  # this and interpreter_next now come from _Py_DebugOffsets
        "thread_frame": 72,
        "thread_id": 152,
        "cframe_previous": 0,
        "code_first_traceable": 184,
        "code_bytes": 200,
    },
    14: {"frame_owner": 74, "code_first_traceable": 192, "code_bytes": 208},
    15: {"thread_id": 176},
}
"""What each minor version changed in the one before it."""

MINORS = range(min(_CHANGES), max(_CHANGES) + 1)


def layout_of(minor: int, free_threaded: bool) -> Layout:
    members = Layout(minor=minor)._asdict()
    for version in range(MINORS.start, minor + 1):
        members |= _CHANGES[version]
    if free_threaded:
        for name, offset in members.items():
            if offset and (name.startswith("code_") or name.endswith("_bytes")):
                members[name] += _BIASED_COUNT_BYTES
    if free_threaded and minor >= 14:
        # Each thread can have a copy of the bytecode, and `interned` has a byte to itself.
        end = members["code_bytes"]
        members |= {"code_copies": end, "code_bytes": end + 8, "kind_shift": 8}
        members |= {"frame_copy": 72, "frame_owner": 78}
    return Layout(**members)


def interpreters_offset(minor: int) -> int:
    """Of interpreters.head in _PyRuntime, up to 3.12."""
    return 32 if minor <= 10 else 40
