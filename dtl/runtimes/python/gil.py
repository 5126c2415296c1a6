"""Reads which thread has the GIL. From 3.12, an interpreter can have one of its own."""

from __future__ import annotations

import struct

from dtl.base.tuples import NamedTuple
from dtl.binary.module import Module
from dtl.model.threads import Gil
from dtl.runtimes.python.builds import known_layout
from dtl.runtimes.python.layouts import Layout
from dtl.unwind.runtime import Process

_IN_RUNTIME = {8: 1152, 9: 352, 10: 352, 11: 360}  # offsetof(_PyRuntimeState, ceval.gil)
_POINTER_IN_3_12 = 384  # offsetof(PyInterpreterState, ceval.gil)
# From 3.13: the word of _Py_DebugOffsets that is interpreter_state.ceval_gil. It is followed by the
# offsets of the interpreter's own GIL, and of that one's `enabled`, `locked` and `last_holder`.
_DEBUG_WORD = {13: 14, 14: 15, 15: 15}
_DEBUG_OFFSETS = struct.Struct("<5Q")

_STATE = struct.Struct("<Qi4xQ")  # in _gil_runtime_state: last_holder, locked and switch_number
_CONDITION_BYTES = 48  # of the pthread_cond_t that follows those
_MOST_INTERPRETERS = 256


class GilReader(NamedTuple):
    """The addresses are those of the file."""

    layout: Layout
    interpreters: int
    only: int = 0  # the one GIL, up to 3.11
    pointer_at: int = _POINTER_IN_3_12  # in an interpreter
    state_at: int = 8  # in a GIL
    is_optional: bool = False  # the GIL begins with an int that says whether it is enabled

    def read(self, process: Process) -> list[Gil]:
        """Those that are in use. Raises ValueError if the memory cannot be read."""

        def word(address: int, size: int = 8) -> int:
            return int.from_bytes(process.read(address, size), "little")

        addresses, interpreter = set(), word(process.bias + self.interpreters)
        for _ in range(_MOST_INTERPRETERS):
            if not interpreter:
                break
            only = self.only and process.bias + self.only
            addresses.add(only or word(interpreter + self.pointer_at))
            interpreter = word(interpreter + self.layout.interpreter_next)
        found = []
        for address in sorted(addresses - {0}):
            state = address + self.state_at
            holder, locked, switches = _STATE.unpack(process.read(state, _STATE.size))
            if locked not in (-1, 0, 1):
                raise ValueError("its GIL is not laid out as dtl knows it")
            if locked >= 0 and (not self.is_optional or word(address, 4)):
                thread = word(holder + self.layout.thread_id) if locked and holder else 0
                room = range(state + _STATE.size, state + _STATE.size + _CONDITION_BYTES)
                found.append(Gil(address, room, bool(locked), thread, switches))
        return found


def gil_reader(module: Module) -> GilReader | None:
    """None for a file that is not a Python which dtl knows."""
    if not (known := known_layout(module)):
        return None
    layout, interpreters, runtime = known
    if layout.minor in _IN_RUNTIME:
        return GilReader(layout, interpreters, only=runtime + _IN_RUNTIME[layout.minor])
    if layout.minor not in _DEBUG_WORD:
        return GilReader(layout, interpreters)
    offsets = module.read(runtime + 8 * _DEBUG_WORD[layout.minor], _DEBUG_OFFSETS.size)
    pointer, own, enabled, locked, holder = _DEBUG_OFFSETS.unpack(offsets)
    if locked != holder + 8 or not 0 < holder - own <= 16:
        raise ValueError("its _Py_DebugOffsets does not describe the GIL as dtl knows it")
    return GilReader(layout, interpreters, 0, pointer, holder - own, bool(enabled))
