"""A function's disassembly as text, with names, source lines and counts."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cache

from dtl.arch.base import Flow, Instruction
from dtl.base.tuples import NamedTuple
from dtl.binary.module import Module
from dtl.binary.symtab import Function
from dtl.model.frames import Location, RawStack
from dtl.output.colour import Style, paint
from dtl.output.profile import one_line
from dtl.providers.base import Context
from dtl.providers.pid.code import Code
from dtl.symbols.demangle import demangle
from dtl.symbols.functions import function_at
from dtl.symbols.symbolizer import Symbolizer
from dtl.tools.source import read_source

_LONGEST_SOURCE_LINE = 120
_BEFORE, _AFTER = 16, 6  # instructions shown around a marked one
_HOT, _WARM = 0.10, 0.02  # shares of the function that are worth a colour


class Body(NamedTuple):
    """A function's code: the main part, and then those that the compiler moved out as cold."""

    module: Module
    function: Function
    parts: tuple[tuple[Instruction, ...], ...]

    @property
    def instructions(self) -> list[Instruction]:
        return [instruction for part in self.parts for instruction in part]

    @property
    def name(self) -> str:
        return one_line(f"{self.module.name}`{demangle(self.function.name)}")


def body_of(module: Module, function: Function) -> Body:
    code = Code(module)
    function = code.function(function.address) or function
    ranges = ((function.address, function.size), *function.cold)
    parts = (tuple(code.decode(start, start + size)) for start, size in ranges)
    return Body(module, function, tuple(filter(None, parts)))


def _surroundings(body: Body, marked: Container[int]) -> set[int]:
    addresses = [instruction.address for instruction in body.instructions]
    for index, address in enumerate(addresses):
        if address in marked and len(addresses) > 2 * _BEFORE:
            return set(addresses[max(index - _BEFORE, 0) : index + _AFTER + 1])
    return set(addresses)


class Count(NamedTuple):
    hits: int | None  # None where it cannot be known
    inferred: bool = False


class Lister:
    def __init__(self, context: Context, coloured: bool) -> None:
        """Make it while the target lives: source files are read from that process's root."""
        options = context.options._replace(lines=True, rawstacks=False)
        self._symbolizer = Symbolizer(context.modules, options, context.warn)
        self._root = next(map(context.modules.root, context.targets()), None)
        self._coloured = coloured
        self._source = cache(self._read_source)

    def lines(
        self,
        body: Body,
        counts: Mapping[int, Count] | None = None,
        notes: Mapping[int, str] | None = None,
        unit: str = "count",
    ) -> Iterator[str]:
        """`counts` and `notes` go by address. With a note, only its surroundings are shown."""
        total = sum(count.hits or 0 for count in (counts or {}).values())
        heading = "" if counts is None else f"{unit.upper():>12} {'SHARE':>6} "
        size = sum(len(instruction.code) for instruction in body.instructions)
        about = f"at {body.function.address:#x} in {one_line(body.module.path)}, {size} bytes"
        yield f"{self._paint(body.name, 'strong')} {self._paint(about, 'faint')}"
        yield self._paint(f"{heading}   {'OFFSET':>7}  INSTRUCTION", "strong")
        margin, place = " " * (len(heading) + 3), ""
        shown = _surroundings(body, notes or {})
        for part in body.parts:
            if part is not body.parts[0] and part[0].address in shown:
                yield margin + self._paint(f"{self._name(body.module, part[0].address)}:", "strong")
            for instruction in (each for each in part if each.address in shown):
                earlier, place = place, self._place(body.module, instruction.address) or place
                if place != earlier:
                    yield f"{margin}{'':9}{self._paint(place, 'faint')}"
                figures = (
                    "" if counts is None else self._figures(counts[instruction.address], total)
                )
                note = (notes or {}).get(instruction.address, "")
                yield figures + self._instruction(body, part, instruction, note)
        if hidden := len(body.instructions) - len(shown):
            yield margin + self._paint(f"({hidden} more; the name alone shows them all)", "faint")

    def _paint(self, text: str, style: Style) -> str:
        return paint(text, style, self._coloured)

    def _figures(self, count: Count, total: int) -> str:
        if count.hits is None:
            return f"{'?':>12} {'':6} "
        share = count.hits / (total or 1)
        number = "~" * count.inferred + str(count.hits)
        text = f"{number:>12} {f'{share:.1%}' if count.hits else '':>6} "
        if share >= _WARM:
            return self._paint(text, "error" if share >= _HOT else "warning")
        return text if count.hits else self._paint(text, "faint")

    def _instruction(
        self, body: Body, part: Sequence[Instruction], instruction: Instruction, note: str
    ) -> str:
        operands, name = instruction.operands, ""
        if instruction.target is not None:
            others, comma, _ = operands.rpartition(", ")
            operands = others + comma
            is_local = part[0].address <= instruction.target < part[-1].end
            if is_local and instruction.flow is not Flow.CALL:
                operands += f"+{instruction.target - part[0].address:#x}"
            else:
                name = self._name(body.module, instruction.target)
        elif slot := body.module.imports.slots.get(instruction.slot or -1):
            operands += "  # "
            name = one_line(demangle(slot.name)) or self._name(body.module, slot.address)
        offset = f"+{instruction.address - part[0].address:#x}"
        text = f"{offset:>7}  {instruction.mnemonic:<7} {operands}{self._paint(name, 'name')}"
        arrow, remark = ("=>", f"  <- {note}") if note else ("", "")
        return f"{self._paint(arrow, 'error'):2} {text.rstrip()}{self._paint(remark, 'error')}"

    def _name(self, module: Module, address: int) -> str:
        function = function_at(module, address)
        if function is None:
            return f"{address:#x}"
        offset = address - function.address
        return one_line(demangle(function.name)) + (f"+{offset:#x}" if offset else "")

    def _place(self, module: Module, address: int) -> str:
        """`file:line`, and the line itself if the source is at hand."""
        frames = self._symbolizer.stack(RawStack((Location(module.image, address),)))
        if not (frames and frames[0].file and frames[0].line):
            return ""
        file, line = frames[0].file, frames[0].line
        text = "".join(self._source(file)[line - 1 : line]).strip().expandtabs(4)
        return one_line(f"{file.rpartition('/')[2]}:{line}  {text[:_LONGEST_SOURCE_LINE]}".rstrip())

    def _read_source(self, path: str) -> list[str]:
        return read_source(self._root, path)
