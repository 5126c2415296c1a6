"""What rawtp and fbt have in common: any number of sites, whose arguments the BTF describes.

One program serves them all, from a table that says what each site's context holds. c/sites.h is the
other half, and dtl/live/kernel_sites.py attaches it.
"""

from __future__ import annotations

import fnmatch
import re
import struct
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence

from dtl.abi.headers import header
from dtl.abi.linkage import Library, MapKind, MapSpec, header_unit
from dtl.base.tuples import NamedTuple
from dtl.binary.btf import Btf, Kind
from dtl.lang import types
from dtl.lang.types import Array, Integer, Struct
from dtl.providers.base import Argument, Enabled, Needs, Probe, Provider
from dtl.providers.kernel_builtins import NESTING
from dtl.providers.kernel_types import convert

_C = header("sites.h")
_SITE = _C.struct("site").codec(
    *("address", "probe", "group", "needs", "words", "count", "on_return", "guarded"),
    *("slots", "places", "shifts", "forms"),
)
MOST_WORDS = _C["MOST_WORDS"]

_NO_OFFSET = "fexit does not tell where the function returned; args[1] is its value"


class Signature(NamedTuple):
    types: Btf
    parameters: Sequence[tuple[str, int]]  # the name and the type of each
    result: int | None = None  # its type, at a return probe


def is_glob(pattern: str) -> bool:
    return not pattern or bool(re.search(r"[*?[]", pattern))


def select(names: Collection[str], pattern: str) -> list[str]:
    if is_glob(pattern):
        return fnmatch.filter(names, pattern or "*")
    return [pattern] if pattern in names else []


def words_of(source: Btf, number: int) -> int:
    """How many words of a context an argument of this type takes."""
    entry = source.entry(source.resolve(number))
    return 1 if entry.kind is Kind.POINTER else -(-entry.value // 8)


class SiteProvider(Provider):
    @abstractmethod
    def signature(self, probe: Probe) -> Signature: ...

    @abstractmethod
    def is_reached_by_clauses(self, probe: Probe) -> bool:
        """Whether a clause's own work in the kernel can come by this site; see nesting.h."""

    def address(self, probe: Probe) -> int:
        """Of the probed function."""
        return 0

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        source, parameters, result = self.signature(probe)
        if result is None:
            return [Argument(convert(source, each)) for _, each in parameters[:MOST_WORDS]]
        offset = Argument(types.INT, unavailable=_NO_OFFSET)
        return [offset, Argument(convert(source, result))] if source.resolve(result) else [offset]

    def values(self, probe: Probe) -> Mapping[str, Argument]:
        source, parameters, _ = self.signature(probe)
        return {name: Argument(convert(source, each)) for name, each in parameters if name}

    def tables(self, enabled: Sequence[Enabled]) -> tuple[Library, dict[str, dict[bytes, bytes]]]:
        """The library, and the table that has a row for each of these probes in turn."""
        name = f"{self.name}_sites"
        table = MapSpec(name, MapKind.ARRAY, 4, _SITE.size, len(enabled), transient=True)
        guarded = any(self.is_reached_by_clauses(each.probe) for each in enabled)
        library = Library((header_unit(f"{self.name}.h"),), (table,))
        rows = {struct.pack("=I", row): self._row(each) for row, each in enumerate(enabled)}
        return library.join(NESTING) if guarded else library, {name: rows}

    def _row(self, enabled: Enabled) -> bytes:
        probe = enabled.probe
        slots, places, shifts, forms = ([0] * (MOST_WORDS + 1) for _ in range(4))
        words = count = 0
        if enabled.needs & (Needs.ARGS | Needs.TYPED) or enabled.captures:
            source, parameters, result = self.signature(probe)
            count = len(parameters)
            numbered = list(enumerate(parameters))
            if result is not None:
                numbered.append((MOST_WORDS, ("", result)))
            for n, (name, number) in numbered:
                slots[n], places[n] = 1 + enabled.captures.get(name, -1), words
                shifts[n], forms[n] = _shape(convert(source, number))
                words += words_of(source, number)
        head = (self.address(probe), enabled.id, enabled.group, enabled.needs, words, count)
        flags = (probe.function != "" and probe.name == "return", self.is_reached_by_clauses(probe))
        return _SITE.pack(*head, *flags, *slots, *places, *shifts, *forms)


def _shape(type_: types.Type) -> tuple[int, int]:
    """How many of a word's high bits are no part of the value, and its enum form."""
    if isinstance(type_, Struct | Array):
        return 0, _C["FORM_ADDRESS"]
    if isinstance(type_, Integer):
        return 64 - 8 * type_.size, _C["FORM_SIGNED" if type_.signed else "FORM_UNSIGNED"]
    return 0, _C["FORM_NONE" if type_ is types.VOID else "FORM_UNSIGNED"]
