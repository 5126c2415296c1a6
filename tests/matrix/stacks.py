"""Holds a stack that dtl printed to the chain of calls in a program's journal."""

import re
from typing import NamedTuple

from tests.matrix import witnesses
from tests.matrix.journal import INLINE, key_of
from tests.matrix.tracing import MODULE

_OUTERMOST = re.compile(
    r"_start|_*clone3?|_dl_start_user|_rt0_\w+_linux|runtime\.(goexit|mstart|rt0_go|clone)\S*"
)
# These let go of the thread's goroutine.
_GO_SCHEDULER = re.compile(
    r"runtime\.(schedule|goschedImpl|park_m|goexit0|preemptPark|exitsyscall0)"
)
_GO_SWITCH = re.compile(r"runtime\.(mcall|morestack)\S*")


class Frame(NamedTuple):
    name: str  # for the kind "end", the reason
    kind: str = "real"
    other_name: str = ""  # where an address is the end of one function and the start of the next

    def __str__(self):
        return self.name if self.kind == "real" else f"{self.name} [{self.kind}]"


def frames_of(value, symbols):
    """The frames of a stack in dtl's JSON."""
    return [
        Frame(
            frame.get("reason") or symbols.of_frame(frame, innermost=n == 0),
            frame["kind"],
            symbols.starting_at(frame),
        )
        for n, frame in enumerate(value["stack"])
    ]


def spell(frames):
    return " < ".join(map(str, frames))


def is_whole(frames):
    """Go's scheduler works for no goroutine, so its stack ends where the thread left the last."""
    if not frames or frames[-1].kind == "end":
        return False
    is_scheduling = any(_GO_SCHEDULER.fullmatch(each.name) for each in frames)
    last = frames[-1].name
    return bool(_OUTERMOST.fullmatch(last) or (is_scheduling and _GO_SWITCH.fullmatch(last)))


def ends(frames):
    """What dtl says of a stack that is cut short, as it prints that."""
    return [f"[stack ends: {each.name}]" for each in frames if each.kind == "end"]


def shows_described_calls(value, path):
    """Whether each caller in the program has as many inlined calls as llvm-symbolizer finds."""
    shown = 0
    for index, frame in enumerate(value["stack"]):
        is_caller = frame["module"] == MODULE and frame["kind"] == "real" and index > shown
        if is_caller and shown != witnesses.inlined_calls(path, frame["address"] - 1):
            return False
        shown = shown + 1 if frame["kind"] == "inlined" else 0
    return True


def without_inlined_exit(value, path):
    """A function that ends by calling an inlined one can have its exit in that one's code.

    The frames are taken off only if llvm-symbolizer finds as many inlined calls there.
    """
    frames = value["stack"]
    shown = next((n for n, frame in enumerate(frames) if frame["kind"] != "inlined"), 0)
    if shown and shown == witnesses.inlined_calls(path, frames[shown]["address"]):
        return value | {"stack": frames[shown:]}
    return value


def agrees(frames, chain, functions, *, inlined_are_known, within=None, may_end=False):
    """Whether the frames show the chain, with nothing added and only these calls left out:

    - inlined ones, where the program has no debug information;
    - those that ended in a tail call, if `[tail calls: unknown]` stands in their place;
    - the tail calls of a function that was called through a pointer, which leave no evidence.

    Other people's frames may come last, wherever the chain has a callback, and first if `within`
    names the function of theirs in which the stack was taken. If it `may_end`, a frame that
    says so can stand for all the rest.
    """
    callers = chain.callers

    def may_be_absent(level, marked):
        caller = callers[level]
        if functions[caller.key].kind == INLINE and (caller.in_tail_call or not inlined_are_known):
            return True
        if not caller.in_tail_call:
            return False
        while callers[level].reached_by == "call" and callers[level + 1].in_tail_call:
            level += 1
        return marked or callers[level].reached_by != "call"

    def match(index, level, marked=False):
        rest = frames[index:]
        if may_end and rest and rest[0].kind == "end":
            return True
        if level == len(callers):
            outer = " ".join(frame.name for frame in rest if frame.kind != "unknown-tail-calls")
            whole = re.fullmatch(_root(chain), outer)
            return bool(whole) and not any(key_of(frame.name) for frame in rest)
        if not rest:
            return False
        if rest[0].kind == "unknown-tail-calls":
            return match(index + 1, level, marked=True)
        key = key_of(rest[0].name)
        keys = (key, key_of(rest[0].other_name))
        if callers[level].key in keys and _fits(rest[0], callers[level], functions):
            if match(index + 1, level + 1):
                return True
        elif key is None and (callers[level - 1].reached_by == "callback" if level else within):
            return match(index + 1, level, marked)
        return may_be_absent(level, marked) and match(index, level + 1, marked)

    if not frames or (within and within not in frames[0].name):
        return False
    return (may_end or frames[-1].kind != "end") and match(0, 0)


def _root(chain):
    """A callback that is the outermost call has other people's frames before the root's."""
    return f"(.* )?{chain.root}" if chain.callers[-1].reached_by == "callback" else chain.root


def _fits(frame, caller, functions):
    """A frame's mark must be true. Go's and Rust's `inline` functions are always inlined too."""
    if frame.kind == "tail-call":
        return caller.in_tail_call or functions[caller.key].kind != INLINE
    return (frame.kind == "inlined") == (functions[caller.key].kind == INLINE)
