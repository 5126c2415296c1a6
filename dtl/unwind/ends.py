"""Every reason that a walk can end, with the words that a stack shows for it."""

from __future__ import annotations

from enum import IntEnum

from dtl.abi.headers import header

_C = header("walk_state.h")


class End(IntEnum):
    text: str

    def __new__(cls, number: int, text: str = "") -> End:
        end = int.__new__(cls, number)
        end._value_, end.text = number, text
        return end

    COMPLETE = _C["END_COMPLETE"], "complete"
    FRAME_LIMIT = _C["END_FRAME_LIMIT"], "frame limit reached"
    NOT_CODE = _C["END_NOT_CODE"], "next address is in no executable mapping"
    UNREADABLE = _C["END_UNREADABLE"], "stack memory is unreadable"
    NO_FRAME_POINTER = _C["END_NO_FRAME_POINTER"], "no unwind information and no frame pointer"
    LOST_REGISTER = _C["END_LOST_REGISTER"], "a register that the next frame needs was not saved"
    CYCLE = _C["END_CYCLE"], "the frames form a cycle"
    NO_TABLE = _C["END_NO_TABLE"], "unwind table was not loaded yet"
    OTHER_THREAD = _C["END_OTHER_THREAD"], "the thread is not the running one"
    THIRTY_TWO_BIT = _C["END_THIRTY_TWO_BIT"], "32-bit process"
    DEFERRED = _C["END_DEFERRED"], "finished outside the kernel"
    DROPPED = _C["END_DROPPED"], "stack dropped; raise -x maxstacks"
    EXEC = _C["END_EXEC"], "the thread is in execve, between two programs"
    BAD_RUNTIME = _C["END_BAD_RUNTIME"], "a runtime's structures make no sense"
    BYSTANDER = _C["END_BYSTANDER"], "the running thread did not cause this event"
    MOVED = _C["END_MOVED"], "the thread kept running while its stack was read"
