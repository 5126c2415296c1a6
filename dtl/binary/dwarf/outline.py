"""All that stacks need of a function, or of a whole unit: its inlined calls and call sites."""

from __future__ import annotations

from bisect import bisect_right
from functools import cached_property

from dtl.base.tuples import NamedTuple
from dtl.binary import columns
from dtl.binary.dwarf import codes
from dtl.binary.dwarf.forms import Value
from dtl.binary.dwarf.lines import LineProgram, Place
from dtl.binary.dwarf.skim import WHOLE_UNIT, Skim
from dtl.binary.dwarf.units import Attributes, Unit
from dtl.binary.files import CorruptFile
from dtl.binary.ranges import Ranges, pack_ranges

_CALL_SITES = frozenset((codes.CALL_SITE, codes.GNU_CALL_SITE))
_CODE = frozenset((codes.SUBPROGRAM, codes.INLINED_SUBROUTINE, *_CALL_SITES))
_MAX_REFERENCES = 8  # from an inlined copy to its name; they could form a cycle
_MAX_DEPTH = 1024
_OUTSIDE, _DISCARDED = 0, -1  # in place of the number of an inlined call


class InlinedCall(NamedTuple):
    name: str  # mangled, or else qualified by its namespaces
    called_at: Place | None


class CallSite(NamedTuple):
    after: int  # the address after the instruction; only one past its start, if that is all we know
    is_tail: bool
    target: int  # 0 if the address is not known
    name: str  # of the target; "" for an indirect call


class Outline:
    def __init__(self, packed: bytes) -> None:
        ranges, owners, calls, self._texts, sites, complete = columns.unpack(packed)
        self._ranges = Ranges(ranges)
        self._owners = columns.numbers(owners)
        self._calls = [columns.numbers(column) for column in columns.unpack(calls)]
        self._sites = [columns.numbers(column) for column in columns.unpack(sites)]
        self._complete = columns.numbers(complete)

    @cached_property
    def _strings(self) -> list[str]:
        return columns.strings(self._texts)

    def inlined(self, address: int) -> list[InlinedCall]:
        """Innermost first."""
        index = self._ranges.innermost(address)
        number = _OUTSIDE if index is None else self._owners[index]
        found = []
        while number:
            name, file, line, number = (column[number - 1] for column in self._calls)
            place = (self._strings[file], line) if line and self._strings[file] else None
            found.append(InlinedCall(self._strings[name], place))
        return found

    def call_sites(self, start: int, end: int) -> list[CallSite]:
        """Those of the instructions that lie in a range."""
        after, tails, targets, names = self._sites
        return [
            CallSite(after[index], bool(tails[index]), targets[index], self._strings[names[index]])
            for index in range(bisect_right(after, start), bisect_right(after, end))
        ]

    def lists_all_tail_calls(self, function: int) -> bool:
        return function in self._complete


class _Callee(NamedTuple):
    name: str = ""  # as a frame shows it
    symbol: str = ""  # as the linker knows it


def pack_outline(unit: Unit | None) -> bytes:
    """What Outline takes."""
    return Outliner(unit).pack(WHOLE_UNIT) if unit else _Builder({}, {}).pack()


class Outliner:
    """What the outlines of one unit's functions have in common."""

    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self.skim = Skim(unit)
        self._skims = {(id(unit.sections), unit.offset): self.skim}
        self._callees: dict[tuple[int, Value], _Callee] = {}

    @cached_property
    def _files(self) -> list[str]:
        return LineProgram(self._unit).files if codes.STMT_LIST in self._unit.top else []

    def pack(self, function: int) -> bytes:
        """What Outline takes, for the entry at that position."""
        builder = _Builder(self._callees, self._skims)
        builder.read(self._unit, self._files, function)
        return builder.pack()


class _Builder:
    def __init__(
        self, callees: dict[tuple[int, Value], _Callee], skims: dict[tuple[int, int], Skim]
    ) -> None:
        self._callees, self._skims = callees, skims
        self._strings = {"": 0}
        self._ranges: list[tuple[int, int, int]] = []  # start, call's number, end
        self._calls: list[tuple[int, int, int, int]] = []  # name, file, line, outer call's number
        self._sites: list[tuple[int, int, int, int]] = []
        self._complete: list[int] = []

    def read(self, unit: Unit, files: list[str], top: int) -> None:
        budget = (1 << 16) + len(unit.data)  # entries could all share one long list of ranges
        within = [_OUTSIDE]  # by depth
        for position, depth, tag in unit.walk(_CODE, top):
            if top and position != top and not depth:  # a function with no children
                break
            if depth > _MAX_DEPTH or budget < 0:
                raise CorruptFile("a unit is implausibly intricate")
            del within[depth + 1 :]
            outer = within[depth]
            if tag == codes.SUBPROGRAM:
                attributes = unit.attributes(position)
                ranges = unit.ranges(attributes)
                budget -= len(ranges)
                outer = _OUTSIDE if ranges else _DISCARDED
                if not codes.ALL_TAIL_CALLS_LISTED.isdisjoint(attributes):
                    self._complete += [start for start, _ in ranges]
            elif outer != _DISCARDED and tag == codes.INLINED_SUBROUTINE:
                attributes = unit.attributes(position)
                ranges = unit.ranges(attributes)
                budget -= len(ranges)
                outer = self._add_inlined(unit, attributes, files, outer)
                self._ranges += [(start, outer, end) for start, end in ranges]
            elif outer != _DISCARDED and tag in _CALL_SITES:
                self._add_site(unit, unit.attributes(position))
            within.append(outer)

    def _add_inlined(self, unit: Unit, attributes: Attributes, files: list[str], outer: int) -> int:
        name = self._callee(unit, attributes.get(codes.ABSTRACT_ORIGIN)).name
        file = attributes.get(codes.CALL_FILE, (0, -1))[1]
        line = attributes.get(codes.CALL_LINE, (0, 0))[1]
        path = files[file] if 0 <= file < len(files) else ""
        self._calls.append((self._intern(name), self._intern(path), line, outer))
        return len(self._calls)

    def _add_site(self, unit: Unit, attributes: Attributes) -> None:
        if value := attributes.get(codes.CALL_RETURN_PC) or attributes.get(codes.LOW_PC):
            after = unit.address(value)
        elif value := attributes.get(codes.CALL_PC):
            after = unit.address(value) + 1
        else:
            return
        origin = attributes.get(codes.CALL_ORIGIN) or attributes.get(codes.ABSTRACT_ORIGIN)
        entry = unit.follow(origin) if origin else None
        ranges = entry[0].ranges(entry[0].attributes(entry[1])) if entry else []
        is_tail = not codes.TAIL_CALL.isdisjoint(attributes)
        name = self._intern(self._callee(unit, origin).symbol)
        self._sites.append((after, is_tail, ranges[0][0] if ranges else 0, name))

    def _intern(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))

    def _callee(self, unit: Unit, reference: Value | None) -> _Callee:
        if reference is None:
            return _Callee()
        key = (unit.offset, reference)
        if key not in self._callees:
            self._callees[key] = self._find_names(unit.follow(reference))
        return self._callees[key]

    def _find_names(self, entry: tuple[Unit, int] | None) -> _Callee:
        name = symbol = ""
        named = None
        for _ in range(_MAX_REFERENCES):
            if entry is None:
                break
            unit, attributes = entry[0], entry[0].attributes(entry[1])
            linkage = attributes.get(codes.LINKAGE_NAME) or attributes.get(codes.MIPS_LINKAGE_NAME)
            symbol = symbol or (unit.string(linkage) if linkage else "")
            if symbol.startswith(("_Z", "_R")):
                return _Callee(symbol, symbol)
            if codes.NAME in attributes:
                name, named = unit.string(attributes[codes.NAME]), entry
            onward = attributes.get(codes.ABSTRACT_ORIGIN) or attributes.get(codes.SPECIFICATION)
            entry = unit.follow(onward) if onward else None
        return _Callee(self._qualifier(*named) + name if named else symbol, symbol or name)

    def _qualifier(self, unit: Unit, position: int) -> str:
        """`ns::Widget::`, for the C++ functions to which gcc gives no mangled name."""
        if unit.number(codes.LANGUAGE) in codes.WITHOUT_NAMESPACES:
            return ""
        key = (id(unit.sections), unit.offset)
        if key not in self._skims:
            self._skims[key] = Skim(unit)
        parts = (unit.attributes(at).get(codes.NAME) for at in self._skims[key].scopes(position))
        return "".join(
            f"{unit.string(part) if part else '(anonymous namespace)'}::" for part in parts
        )

    def pack(self) -> bytes:
        self._ranges.sort()
        return columns.pack(
            [
                pack_ranges([row[0] for row in self._ranges], [row[2] for row in self._ranges]),
                columns.pack_numbers(row[1] for row in self._ranges),
                columns.pack_rows(self._calls, "nnnn"),
                columns.pack_strings(self._strings),
                columns.pack_rows(sorted(self._sites), "nnnn"),
                columns.pack_numbers(self._complete),
            ]
        )
