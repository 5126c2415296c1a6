"""Finds functions that a linker or a compiler has merged because their code was the same.

A probe on one of them fires for the calls of all. An alias is one function under two names, and
needs no warning; only debug information tells the two cases apart for certain.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from dtl.base.tuples import NamedTuple
from dtl.binary.symtab import LOCAL, WEAK, Function, Symbol
from dtl.providers.base import Probe
from dtl.providers.pid.analysis import Analysis
from dtl.providers.pid.names import MANGLED, shown
from dtl.providers.pid.target import ENTRY, RETURN, Knowledge, label, place_of, some

# Tools add these to a name: `$plt` and its kin are mold's.
_SUFFIX = re.compile(r"[.$].*")
_MANGLED_SUFFIX = re.compile(r"(?:\.[a-z_]+(?:\.\d+)?)+$")
_ALIAS_AFFIXES = re.compile(r"^_*(?:GI_|libc_|new_)?_*|64$")


class Sharing(NamedTuple):
    names: list[str]  # of the functions whose calls reach the code; some may be mangled
    certain: bool


def _shown(name: str) -> str:
    return shown(name, nodemangle=False)


def stem(name: str) -> str:
    """The same for all the symbols that a compiler derives from one function of the source."""
    if not name.startswith(MANGLED):
        return name if "::" in name else _SUFFIX.sub("", name)
    return _shown(_MANGLED_SUFFIX.sub("", name))


def folded_symbols(analysis: Analysis, function: Function) -> Sharing | None:
    """The distinct functions among the symbols at one address."""
    if len(function.symbols) < 2 or analysis.code.is_go(function):
        return None
    symbols = {stem(each.name): each for each in function.symbols if each.size and not each.ifunc}
    mangled = [name for name, each in symbols.items() if each.name.startswith(MANGLED)]
    if len(mangled) > 1:
        return Sharing(mangled, True)
    suspects = list(_suspects(analysis, symbols))
    if len(symbols) < 2 or (len(suspects) < 2 and not _linker_can_fold(analysis)):
        return None
    if (defined := _defined(analysis, function.address, list(symbols))) is not None:
        return Sharing(defined, True) if len(defined) > 1 else None
    return Sharing(suspects, False) if len(suspects) > 1 else None


def _linker_can_fold(analysis: Analysis) -> bool:
    """GNU ld cannot."""
    is_gold = analysis.module.section(".note.gnu.gold-version") is not None
    return is_gold or "LLD" in analysis.tools or "mold" in analysis.tools


def _suspects(analysis: Analysis, symbols: dict[str, Symbol]) -> Iterator[str]:
    """Those that do not look like aliases, which are weak, or are variations of one name.

    Where the linker cannot fold, the compiler may have, but it keeps global functions apart.
    """
    seen = set()
    for name, symbol in symbols.items():
        root = _ALIAS_AFFIXES.sub("", name)
        is_static = symbol.flags & LOCAL and not name.startswith("_")
        is_plain = not symbol.flags & WEAK and symbol.default_version and root not in seen
        if is_plain and (is_static or _linker_can_fold(analysis)):
            seen.add(root)
            yield name


def _defined(analysis: Analysis, entry: int, names: list[str]) -> list[str] | None:
    def work_out() -> list[str] | None:
        from dtl.providers.pid.definitions import defined_among

        return defined_among(analysis.module, entry, names, _linker_can_fold(analysis))

    found = analysis.recall("defined", entry, work_out) if analysis.module.dwarf_file else None
    return None if found is None else list(found)


def folded_without_symbol(analysis: Analysis, function: Function) -> Sharing | None:
    """The functions that were merged into this one and have no symbol at its address."""

    def work_out() -> Sharing | None:
        from dtl.providers.pid.definitions import merged_into

        return merged_into(analysis, function)

    if not analysis.module.dwarf_file or analysis.code.is_go(function):
        return None
    found = analysis.recall("merged", function.address, work_out)
    return Sharing._make(found) if found else None


def warn_of_folding(knowledge: Knowledge, probes: Sequence[Probe], by_name: bool) -> None:
    """Only if they were asked for `by_name` is the DWARF of a function with one symbol searched."""
    found: dict[bool, list[tuple[str, list[str]]]] = {}
    functions = {place_of(each): each for each in probes if each.name in (ENTRY, RETURN)}
    for (module, addresses, *_), probe in functions.items():
        function, analysis = module.functions.at(addresses[0]), knowledge.of(module)
        if function is None:
            continue
        sharings = [folded_symbols(analysis, function)]
        sharings += [folded_without_symbol(analysis, function)] if by_name else []
        for names, certain in filter(None, sharings):
            own = (s.name for s in function.symbols if probe.function in (s.name, _shown(s.name)))
            own_stem = stem(next(own, probe.function))
            if others := [name for name in map(stem, names) if name != own_stem]:
                found.setdefault(certain, []).append((label(probe), others))
    for certain, cases in found.items():
        (first, others), more = cases[0], len({each for each, _ in cases}) - 1
        others = [name for each, names in cases if each == first for name in names]
        knowledge.context.warn(
            f"{first} {'shares' if certain else 'may share'} its code with {some(others)}, as "
            "compilers and linkers merge identical functions; the calls of one are then counted "
            "as another's" + (f" (and likewise for {more} more)" if more else "")
        )
