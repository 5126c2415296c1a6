"""The reasons for which dtl may decline to answer.

Each holds only where the build or the journal shows its cause, so that a dtl which refused
everything would fail.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from tests.matrix.builds import Build
from tests.matrix.journal import Call, Function

_GO_WITHOUT_CALLER = re.compile(r"(.* __restore_rt )?(_rt0_amd64|(runtime\.)?gogo(\.abi0)?) ")
_HUGIFY_ENTRY = "__bolt_hugify_start_program"
_ENTERING_HANDLER = re.compile(
    r"(uw_install_context\S* |_Unwind_DebugHook )?_Unwind_(Raise|Resume)"
)


class Question(NamedTuple):
    check: str
    build: Build
    function: Function | None = None
    call: Call | None = None
    type: str = ""  # of the value in args[]
    frames: tuple[str, ...] = ()

    @property
    def may_drop_parameters(self):
        return bool(self.function and self.function.may_be_changed) and not self.build.has("O0")


class Reason(NamedTuple):
    text: str
    pattern: str  # in one of dtl's messages
    has_cause: Callable[[Question], bool]
    warns: bool = False  # dtl gives a value all the same, and says that it may be false


REASONS = [
    Reason(
        "The program has moved its code out of the file, so probes there cannot fire.",
        r"cannot fire",
        lambda asked: asked.build.has("hugify"),
    ),
    Reason(
        "The call left by a jump through a pointer, so its result is not known.",
        r"tail jump",
        lambda asked: bool(asked.call and asked.call.left_through_pointer),
        warns=True,
    ),
    Reason(
        "The parameter is optimized away.",
        r"optimized away",
        lambda asked: asked.may_drop_parameters and asked.type.endswith("?"),
    ),
    Reason(
        "The compiler changed the function's parameters, so `argN` is not the source's.",
        r"optimized away or moved parameters",
        lambda asked: asked.check == "arguments" and asked.may_drop_parameters,
        warns=True,
    ),
    Reason(
        "libgcc is overwriting its own frame to enter an exception's handler, so the stack ends.",
        r"\[stack ends: ",
        lambda asked: bool(_ENTERING_HANDLER.match(" ".join(asked.frames))),
    ),
    Reason(
        "BOLT's own start-up code has no call-frame information, so the stack ends.",
        r"\[stack ends: ",
        lambda asked: asked.build.has("hugify") and asked.frames[:1] == (_HUGIFY_ENTRY,),
    ),
    Reason(
        "The stack met moved code before dtl had examined that, and is larger than a snapshot.",
        r"\[stack ends: unwind table was not loaded yet",
        lambda asked: asked.build.has("hugify"),
    ),
    Reason(
        "Go's assembly is starting the program or resuming a goroutine, so the stack ends.",
        r"\[stack ends: ",
        lambda asked: bool(_GO_WITHOUT_CALLER.match(" ".join(asked.frames))),
    ),
    Reason(
        "Go's own linker drops the debug information of C code, so `args[]` has no types there.",
        r"own_in_c:\w+ has no args",
        lambda asked: asked.build.has("cgo", "internal"),
    ),
    Reason(
        "Go's own linker drops the call-frame information of C code, so the stack ends.",
        r"\[stack ends: no unwind information",
        lambda asked: asked.build.has("cgo", "internal") and "cgo" in "".join(asked.frames[-2:]),
    ),
    Reason(
        "The instances of a generic function differ in the parameter's type.",
        r'args\[\d\] is ".*, but "',
        lambda asked: bool(asked.function) and "generic" in asked.function.name,
    ),
]


def excuse(question, messages, *, gave_value=False):
    """The text of the reason that the messages give and that has a cause, or None."""
    for reason in REASONS:
        said = any(re.search(reason.pattern, message) for message in messages)
        if said and reason.has_cause(question) and (reason.warns or not gave_value):
            return reason.text
    return None
