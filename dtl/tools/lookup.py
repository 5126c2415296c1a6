"""From `MODULE:FUNCTION`, or a frame as dtl prints it, to the code that is meant."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from dtl.arch.base import Flow
from dtl.base.errors import DtlError, UsageError, did_you_mean
from dtl.base.tuples import NamedTuple
from dtl.binary.module import Module
from dtl.providers.base import Context
from dtl.providers.pid.code import Code
from dtl.providers.pid.names import find_symbols, function_names
from dtl.providers.pid.process import Process, Spot
from dtl.providers.pid.target import Knowledge
from dtl.tools.disassembly import Body, body_of

_MOST_FUNCTIONS = 500
_SPEC = re.compile(
    r"""
    (?: (?P<module> [^`:"]*) (?: ` | :(?!:) ) )?
    (?P<quote> "?) (?P<function> .+?) (?P=quote)
    (?: \+ (?P<offset> 0x[0-9a-f]+) )?
    (?: \ \[ (?P<mark> tail\ call | inlined | guessed) \] )?
    (?: \ \S+:\d+ )?
    """,
    re.VERBOSE,
)


class Spec(NamedTuple):
    module: str
    function: str  # a name, a pattern, or an address in the file such as 0x1a504
    offset: int | None = None
    mark: str = ""

    @property
    def address(self) -> int | None:
        return int(self.function, 16) if re.fullmatch("0x[0-9a-f]+", self.function) else None


def parse_spec(text: str) -> Spec:
    found = _SPEC.fullmatch(text.strip())
    if not found or text.strip().endswith((":", "`")):
        raise UsageError(f"'{text}' names no function; write MODULE:FUNCTION, as in libc:malloc")
    module, offset = found["module"] or "", found["offset"]
    return Spec(module, found["function"], int(offset, 16) if offset else None, found["mark"] or "")


def find_modules(process: Process, pattern: str) -> list[Module]:
    """As in a probe description; the vDSO, which has no probes, also goes by its usual names."""
    is_vdso = re.fullmatch(r"\[?(linux-)?vdso\]?", pattern)
    return [m for m in process.loaded if not m.open_path] if is_vdso else process.modules(pattern)


def find_bodies(context: Context, spec: Spec, *, hint: bool = True) -> list[Body]:
    """Every function that fits, in the first target. An IFUNC stands for its implementation."""
    if not (pids := context.targets()):
        raise DtlError("there is no target whose code could be shown")
    process = Process(pids[0], context)
    if not (modules := find_modules(process, spec.module)):
        names = ", ".join(module.name for module in process.loaded)
        raise DtlError(f"process {process.pid} has no module '{spec.module}'; it has {names}")
    spots = [spot for module in modules for spot in _spots(context, process, module, spec)]
    functions = dict.fromkeys((s.module, Code(s.module).function(s.address)) for s in spots)
    if len(functions) > _MOST_FUNCTIONS:
        raise DtlError(f"{len(functions)} functions match; the most is {_MOST_FUNCTIONS}")
    bodies = [body_of(module, function) for module, function in functions if function]
    if bodies := [body for body in bodies if body.parts]:
        return bodies
    if spec.mark == "inlined":
        raise DtlError(f"{spec.function} was inlined; its code is in the next real frame below")
    near = _near_names(modules, spec.function) if hint else ""
    where = spec.module or "any module"
    raise DtlError(f"no function '{spec.function}' in {where}" + (f"; {near}" if near else ""))


def _near_names(modules: Iterable[Module], word: str) -> str:
    names = (name for module in modules for name in function_names(module, "::" not in word))
    return did_you_mean(word, (name for name in names if abs(len(name) - len(word)) < 4))


def _spots(context: Context, process: Process, module: Module, spec: Spec) -> Iterator[Spot]:
    if spec.address is not None:
        # After a call that never returns, the return address is already past the function.
        function = Code(module).function(spec.address)
        before = Code(module).function(spec.address - 1)
        ends_in_call = before and before.end == spec.address and _ends_in_call(module, before.end)
        yield Spot(module, spec.address - bool(ends_in_call or not function))
        return
    for symbol in find_symbols(module, spec.function):
        spot = Spot(module, symbol.address)
        yield from Knowledge(context).bindings(process).of_ifunc(spot) if symbol.ifunc else [spot]


def _ends_in_call(module: Module, address: int) -> bool:
    return bool(Code(module).arch.call_before(module.read(address - 16, 16), address))


def frame_note(body: Body, spec: Spec) -> dict[int, str]:
    """The instruction that a frame stands for, with what to say of it; empty if there is none."""
    if spec.address is None and spec.offset is None:
        return {}
    address = spec.address or body.function.address + (spec.offset or 0)
    own = {instruction.address for instruction in body.instructions}
    for instruction in body.instructions:
        if instruction.end == address:
            if instruction.flow is Flow.CALL and spec.mark != "tail call":
                return {instruction.address: "the call that made this frame"}
            leaves = instruction.target not in own and not instruction.indirect
            if instruction.flow in (Flow.JUMP, Flow.BRANCH) and (
                leaves or spec.mark == "tail call"
            ):
                return {instruction.address: "the tail call that made this frame"}
        if instruction.address <= address < instruction.end:
            return {instruction.address: "the frame is here"}
    return {}
