"""The trampolines of `-X perf`: copies of a few instructions that call the interpreter."""

from __future__ import annotations

from collections.abc import Iterator

from dtl.abi.headers import header

_ROW = (
    header("python_layout.h")
    .struct("python_trampoline")
    .codec("code", "before", "depth", "saved_fp")
)

_Instruction = tuple[str, int, bool]
"""Its bytes; and on reaching it, the depth of the stack and whether that holds the frame pointer.

A depth of 0 is where the return address is in a register, which the hook cannot follow.
"""

_ENDBR64 = ("f30f1efa", 8, False)
_PLAIN = [
    ("4883ec08", 8, False),  # sub $8, %rsp
    ("ffd1", 16, False),  # call *%rcx
    ("4883c408", 16, False),  # add $8, %rsp
    ("c3", 8, False),  # ret
]
_WITH_FRAME_POINTER = [
    ("55", 8, False),  # push %rbp
    ("4889e5", 16, True),  # mov %rsp, %rbp
    ("ffd1", 16, True),  # call *%rcx
    ("5d", 16, True),  # pop %rbp
    ("c3", 8, False),  # ret
]
_AARCH64 = [
    ("fd7bbfa9", 0, False),  # stp x29, x30, [sp, #-16]!
    ("fd030091", 16, True),  # mov x29, sp
    ("60003fd6", 16, True),  # blr x3
    ("fd7bc1a8", 16, True),  # ldp x29, x30, [sp], #16
]
_FORMS = {"x86_64": ([_ENDBR64, *_WITH_FRAME_POINTER], [_ENDBR64, *_PLAIN]), "aarch64": (_AARCH64,)}


def table(machine: str) -> bytes:
    """Rows of struct python_trampoline. The hook tries them in turn, so return addresses lead."""
    rows = sorted(row for form in _FORMS[machine] for row in _rows(form))
    return b"".join(row for _, row in rows)


def _rows(form: list[_Instruction]) -> Iterator[tuple[bool, bytes]]:
    code = bytes.fromhex("".join(text for text, _, _ in form))
    offset, previous = 0, ""
    for text, depth, saved_fp in form:
        start = min(offset, len(code) - 8)
        if depth:
            window = int.from_bytes(code[start : start + 8], "little")
            is_returned_to = previous in ("ffd1", "60003fd6")
            yield not is_returned_to, _ROW.pack(window, offset - start, depth, saved_fp)
        offset, previous = offset + len(text) // 2, text
