"""Every reason that a walk can end. unwind/c/walk_state.h has the same numbers."""

from __future__ import annotations

from enum import IntEnum


class End(IntEnum):
    text: str

    def __new__(cls, number: int, text: str = "") -> End:
        end = int.__new__(cls, number)
        end._value_, end.text = number, text
        return end

    COMPLETE = 1, "complete"
    FRAME_LIMIT = 2, "frame limit reached"
    NOT_CODE = 3, "next address is in no executable mapping"
    UNREADABLE = 4, "stack memory is unreadable"
    NO_FRAME_POINTER = 5, "no unwind information and no frame pointer"
    LOST_REGISTER = 6, "a register that the next frame needs was not saved"
    CYCLE = 7, "the frames form a cycle"
    NO_TABLE = 8, "unwind table was not loaded yet"
    OTHER_THREAD = 9, "the thread is not the running one"
    THIRTY_TWO_BIT = 10, "32-bit process"
    DEFERRED = 11, "finished outside the kernel"
    DROPPED = 12, "stack dropped; raise -x maxstacks"
