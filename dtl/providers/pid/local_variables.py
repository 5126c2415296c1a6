"""The parameters and local variables that a pid or line probe offers by name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial

from dtl.binary.dwarf import codes, terms
from dtl.binary.dwarf.entries import Die
from dtl.binary.dwarf.scopes import variables_of
from dtl.binary.dwarf.terms import Pieces
from dtl.lang import types
from dtl.lang.types import Pointer, Type
from dtl.providers.base import Argument, Probe
from dtl.providers.located import identity
from dtl.providers.pid import frames
from dtl.providers.pid.analysis import Analysis
from dtl.providers.pid.compiled import Compiled, compiled_at
from dtl.providers.pid.debug_info import DebugInfo, debug_info
from dtl.providers.pid.prototypes import Parameter, located, parameters
from dtl.providers.pid.signature import is_in_frame
from dtl.providers.pid.target import ENTRY, INLINE, RETURN, place_of

_DECL_LINE, _IS_RESULT = 0x3B, 0x4B
_OUT_OF_SCOPE = "is not in scope there"
_ON_HEAP = "&"  # Go puts it before the name of a variable that has escaped, and gives its address


class Copy:
    """One of the instructions at which a probe fires, in the frame that the probe is about."""

    def __init__(
        self, function: Compiled, address: int, frame: int = 0, line: int = 0, name: str = ""
    ) -> None:
        """`name` is that of a pid probe."""
        self.function, self.address, self.frame = function, address, frame
        self.line, self._name = line, name
        self._found: dict[str, Parameter] = {}

    @cached_property
    def variables(self) -> dict[str, Die]:
        """Those in scope, in the order of the source. An inner one hides an outer one."""
        first, *blocks = self.function.blocks(self.frame)
        found: dict[str, Die] = {}
        for scope in (first, *(each for each in blocks if each.holds(self.address))):
            for name, entry in _named(variables_of(self.function.die, scope)):
                if name not in found or not self._is_undeclared(entry):
                    found[name] = entry
        return found

    @cached_property
    def others(self) -> dict[str, Die]:
        """All those of the frame."""
        scopes, die = self.function.blocks(self.frame), self.function.die
        return dict(_named(entry for scope in scopes for entry in variables_of(die, scope)))

    def _is_undeclared(self, entry: Die) -> bool:
        """A block's scope starts with its code, but a variable's only after its declaration."""
        if entry.tag == codes.PARAMETER:
            return False
        declared = entry.number(_DECL_LINE) or 0
        return 0 < self.line < declared or (self.line == declared and is_in_frame(entry))

    def is_unset(self, name: str) -> bool:
        """Whether it has a slot in the frame that the program has yet to fill."""
        entry = self.variables[name]
        return is_in_frame(entry) and self._is_undeclared(entry)

    def variable(self, name: str) -> Parameter | None:
        if name in self.variables and name not in self._found:
            self._found[name] = self._read(name, self.variables[name])
        return self._found.get(name)

    def _read(self, name: str, entry: Die) -> Parameter:
        function, kind = self.function, self.function.info.types.of(entry)
        is_argument = entry.tag == codes.PARAMETER and not entry.number(_IS_RESULT)
        is_entry = self.address == function.entry and not self.frame
        if is_argument and self._name == ENTRY and (passed := self._passed.get(name)):
            return passed
        entering = is_entry or self._name == INLINE
        pieces = frames.locate(function, entry, kind, self.address, entering=entering)
        if is_argument and is_entry and terms.lack_of(pieces) == frames.NOT_YET:
            return self._passed.get(name) or Parameter(name, kind, None, frames.NOT_YET)
        if entry.name.startswith(_ON_HEAP) and isinstance(kind, Pointer):
            kind = kind.target
            pieces = _pointed_to(pieces, kind)
        return Parameter(name, kind, None, terms.lack_of(pieces), pieces)

    @cached_property
    def _passed(self) -> dict[str, Parameter]:
        return {each.name: each for each in parameters(self.function.analysis, self.address)}


def _named(entries: Iterator[Die]) -> Iterator[tuple[str, Die]]:
    for entry in entries:
        name = entry.name.removeprefix(_ON_HEAP)
        if name.isidentifier() and codes.DECLARATION not in entry.attributes:
            yield name, entry


def _pointed_to(pointer: Pieces, target: Type) -> Pieces:
    term = pointer[0].term if len(pointer) == 1 else None
    if term is None:
        return terms.missing(target.size, terms.lack_of(pointer) or terms.OPTIMIZED_AWAY)
    address = terms.load(term) if pointer[0].memory else term
    return (terms.Piece(0, 8 * target.size, address, memory=True),)


def copies_of(analysis: Analysis, info: DebugInfo, probe: Probe) -> dict[int, Copy]:
    """By their numbers in c/operations.h. Those without debug information are left out."""
    place, found = place_of(probe), {}
    for number, address in enumerate(place.addresses):
        function = compiled_at(analysis, info, address)
        if function is None:
            continue
        if place.frames:
            found[number] = Copy(function, address, place.frames[number], int(probe.name))
        elif probe.name == RETURN:
            exits = analysis.outline(address).exits if len(place.addresses) == 1 else ()
            returns = (each.address for each in exits if each.returns)
            found |= {at - address + 1: Copy(function, at) for at in returns}
        elif probe.name == INLINE:
            row = next(
                each for each in info.catalogue.copies[place.origin] if each.address == address
            )
            position = row.offset - function.die.unit.offset
            for frame in (
                n for n, scope in enumerate(function.scopes) if scope.position == position
            ):
                found[number] = Copy(function, address, frame, name=INLINE)
        else:
            found[number] = Copy(function, address, name=probe.name)
    return found


class Locals(Mapping[str, Argument]):
    """It has those of the function's other blocks too, as unavailable. Damage gives a warning."""

    def __init__(self, analysis: Analysis, info: DebugInfo, probe: Probe) -> None:
        self._info = info
        self.copies = info.attempt(lambda: copies_of(analysis, info, probe), dict[int, Copy]())
        self._arguments: dict[str, Argument] = {}

    @classmethod
    def of(cls, analysis: Analysis, probe: Probe) -> Locals | None:
        info = debug_info(analysis.module)
        return cls(analysis, info, probe) if info else None

    @cached_property
    def _in_scope(self) -> dict[str, None]:
        names = (name for each in self.copies.values() for name in each.variables)
        return self._info.attempt(lambda: dict.fromkeys(names), {})

    @cached_property
    def _elsewhere(self) -> dict[str, Die]:
        pairs = (pair for each in self.copies.values() for pair in each.others.items())
        return self._info.attempt(lambda: dict(pairs), {})

    def __iter__(self) -> Iterator[str]:
        return iter(self._in_scope)

    def __len__(self) -> int:
        return len(self._in_scope)

    def __getitem__(self, name: str) -> Argument:
        if name not in self._in_scope and name not in self._elsewhere:
            raise KeyError(name)
        if name not in self._arguments:
            damaged = Argument(types.VOID, unavailable="its debug information is damaged")
            self._arguments[name] = self._info.attempt(partial(self._describe, name), damaged)
        return self._arguments[name]

    def variable(self, copy: Copy, name: str) -> Parameter | None:
        return self._info.attempt(partial(copy.variable, name), None)

    def _describe(self, name: str) -> Argument:
        copies = list(self.copies.values())
        found = [copy.variable(name) for copy in copies]
        advice = partial(self._advise, name)
        if not any(found):
            kind = self._info.types.of(self._elsewhere[name])
            return located([Parameter(name, kind, None, _OUT_OF_SCOPE)], advice)
        kind, alike = _commonest([each for each in found if each])
        doubt = ""
        if len(alike) < sum(map(bool, found)):
            doubt = f"is {kind.name} in only some copies of the code; the others give an error"
        absent = [Parameter(name, kind, None, _OUT_OF_SCOPE)] * (len(found) - len(alike))
        argument = located([*alike, *absent], advice)
        if all(copy.is_unset(name) for copy in copies if name in copy.variables):
            assert argument.located
            argument = argument._replace(located=argument.located._replace(is_unset=True))
            doubt = "has not been given a value yet, and holds whatever was in its place"
        return argument._replace(doubt=f"{name} {doubt}" if doubt else "")

    def _advise(self, name: str) -> str:
        from dtl.providers.line.advice import where_readable

        return self._info.attempt(lambda: where_readable(list(self.copies.values()), name), "")


def _commonest(found: Sequence[Parameter]) -> tuple[Type, list[Parameter]]:
    """The instances of a template can give one name several types."""
    by_type: dict[object, list[Parameter]] = {}
    for each in found:
        by_type.setdefault(identity(each.type), []).append(each)
    alike = max(by_type.values(), key=lambda group: sum(not each.lack for each in group))
    return alike[0].type, alike
