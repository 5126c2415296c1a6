"""The functions that DWARF defines, with or without code, as witnesses of merged functions."""

from __future__ import annotations

from collections.abc import Iterator

from dtl.arch.base import Flow
from dtl.binary.dwarf import codes
from dtl.binary.dwarf.catalogue import function_name
from dtl.binary.dwarf.entries import Die
from dtl.binary.dwarf.units import Unit
from dtl.binary.module import Module
from dtl.binary.symtab import Function
from dtl.providers.pid.analysis import Analysis
from dtl.providers.pid.debug_info import DebugInfo, debug_info
from dtl.providers.pid.folding import Sharing, stem
from dtl.providers.pid.inlined import is_quickly_read
from dtl.providers.pid.signature import declared_parameters

_INLINE = 0x20  # the attribute of a function that is described apart from its copies
_ASSEMBLY = 0x8001  # a language
_LONGEST_STUB = 16  # bytes


def _definitions(unit: Unit) -> Iterator[Die]:
    if unit.number(codes.LANGUAGE) == _ASSEMBLY:
        return  # an assembler describes every symbol as a function, aliases too
    for position, _, tag in unit.walk(frozenset((codes.SUBPROGRAM,))):
        if tag == codes.SUBPROGRAM and codes.DECLARATION not in unit.attributes(position):
            yield Die(unit, position)


def _starts(entry: Die) -> list[int]:
    return [start for start, _ in entry.unit.ranges(entry.attributes)]


def defined_among(module: Module, entry: int, names: list[str], anywhere: bool) -> list[str] | None:
    """One of the names for each function that they stand for; None if DWARF does not settle it.

    An alias has no definition of its own. A folded function keeps its definition, with the shared
    address or, by some linkers, with none. Unless it can be `anywhere`, it is in the same unit.
    """

    def search(info: DebugInfo) -> list[str] | None:
        home = info.catalogue.function(entry)
        if home is None:
            return None
        is_whole = anywhere and is_quickly_read(module)
        found: dict[str, None] = {}
        for unit in info.units() if is_whole else (home.unit, home.abstract().unit):
            for each in _definitions(unit):
                # A static function of another file can have the same name as an alias.
                is_elsewhere = (starts := _starts(each)) and entry not in starts
                symbol = each.text(codes.LINKAGE_NAME)
                name = stem(symbol) if stem(symbol) in names else each.name
                if name in names and not is_elsewhere:
                    found[name] = None
        return list(found) if is_whole or not anywhere or len(found) > 1 else None

    info = debug_info(module)
    return info.attempt(lambda: search(info), None) if info else None


def merged_into(analysis: Analysis, function: Function) -> Sharing | None:
    """Functions that were merged with this one, and whose symbols are gone or lie elsewhere."""

    def search(info: DebugInfo) -> Sharing | None:
        home = info.catalogue.function(function.address)
        if home is None:
            target = _stub_target(analysis, info, function)
            return Sharing([target.name], True) if target else None
        # gold drops the symbol of a static function, but points its definition at the code.
        own = function_name(home)
        names = [
            function_name(e) for e in _definitions(home.unit) if function.address in _starts(e)
        ]
        names = list(dict.fromkeys(names)) if any(name != own for name in names) else []
        if is_quickly_read(analysis.module):
            callers = (analysis.code.function(c) for _, c in analysis.callers(function.address))
            names += [c.name for c in callers if c and _stub_target(analysis, info, c)]
        if names:
            return Sharing(names, True)
        vanished = list(_vanished(analysis, info, home))
        return Sharing(vanished, False) if vanished else None

    info = debug_info(analysis.module)
    return info.attempt(lambda: search(info), None) if info else None


def _stub_target(analysis: Analysis, info: DebugInfo, function: Function) -> Function | None:
    """Where a function's address must stay distinct, a merge leaves a jump with no DWARF."""
    if not function.symbols or function.size > _LONGEST_STUB or function.name.endswith("@plt"):
        return None
    run = analysis.code.decode(function.address, function.end)
    first = next((each for each in run if each.mnemonic not in ("endbr64", "bti")), None)
    if first is None or first.flow is not Flow.JUMP or first.target is None:
        return None
    is_stub = not info.catalogue.function(function.address) and info.catalogue.function(
        first.target
    )
    return analysis.module.functions.at(first.target) if is_stub else None


def _vanished(analysis: Analysis, info: DebugInfo, home: Die) -> Iterator[str]:
    """gcc leaves a merged function's definition with no code, and does not say where it went.

    It can only have gone into a function of the same type.
    """

    def prototype(entry: Die) -> list[str]:
        return [info.types.of(each).name for each in (entry, *declared_parameters(entry))]

    source, module = home.abstract(), analysis.module
    # Link-time optimization describes the source in one unit, and the code in others.
    is_apart = source.unit.offset != home.unit.offset
    if is_apart and not is_quickly_read(module):
        return
    entries = list(_definitions(source.unit))
    compiled = {each.abstract().key for each in entries if codes.ABSTRACT_ORIGIN in each.attributes}
    bare = [
        each
        for each in entries
        if each.key != source.key
        and each.key not in compiled
        and each.attributes.keys().isdisjoint(
            (codes.LOW_PC, codes.RANGES, codes.ABSTRACT_ORIGIN, _INLINE)
        )
        and prototype(each) == prototype(source)
    ]
    symbols = {name.partition(".")[0] for name in module.functions.names} if bare else set()
    for name in map(function_name, bare):
        if name and name not in symbols and not (is_apart and name in info.catalogue.copies):
            yield name


def is_defined_without_symbol(module: Module, name: str) -> bool:
    """For a name that no symbol has. Only a small module is searched."""

    def search(info: DebugInfo) -> bool:
        return any(each.name == name for unit in info.units() for each in _definitions(unit))

    info = debug_info(module) if is_quickly_read(module) else None
    return info is not None and info.attempt(lambda: search(info), False)
