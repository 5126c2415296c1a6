"""Reading the symbol tables of ELF files, and merging those that describe one module.

The symbols are read in one tight loop, which is nine times as fast as pyelftools.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BytesIO

from dtl.base.tuples import NamedTuple
from dtl.binary.compression import unxz
from dtl.binary.debugfiles import same_layout
from dtl.binary.elf import SYMBOL, ElfFile, records, text_at
from dtl.binary.files import Blob, CorruptFile
from dtl.binary.symtab import (
    DERIVED,
    EXPORTED,
    IFUNC,
    LOCAL,
    OLD_VERSION,
    THREAD_LOCAL,
    WEAK,
    Symbol,
    is_part,
)

NOTYPE, OBJECT, FUNC, FILE, TLS, GNU_IFUNC = 0, 1, 2, 4, 6, 10  # STT_*
_KIND_FLAGS = {NOTYPE: 0, OBJECT: 0, FUNC: 0, TLS: THREAD_LOCAL, GNU_IFUNC: IFUNC}
_BINDING_FLAGS = {0: LOCAL, 2: WEAK}  # by STB_*
_NOWHERE = (0, 0xFFF1)  # SHN_UNDEF and SHN_ABS
_HIDDEN_VERSION = 0x8000
_MAX_SYMBOLS = 8 << 20
_MAX_VERSIONS = 1 << 18  # bytes
# mold's names for PLT stubs and GOT slots, which dtl names itself.
_LINKER_MADE = ("$plt", "$pltgot", "$got")
_COLD = re.compile(r"(.+)\.(?:cold(?:\.\d+)?|__part\.\d+)")


class Found(NamedTuple):
    functions: list[Symbol]
    variables: list[Symbol]
    labels: list[Symbol]  # in code, but of no type or size, so perhaps not functions


def read_symtab(elf: ElfFile) -> Found:
    return static_records(elf).read()


def read_dynsym(elf: ElfFile) -> Found:
    return dynamic_records(elf, version_names(elf)).read()


def static_records(elf: ElfFile) -> Records:
    section = elf.section(".symtab")
    if section is None:
        return Records(elf, b"", b"", None)
    return Records(elf, elf.content(section), elf.content(elf.sections[section.link]), None)


def dynamic_records(elf: ElfFile, defined: dict[int, str]) -> Records:
    data = elf.part(".gnu.version", 0, 2 * _MAX_SYMBOLS)
    numbers = memoryview(data[: len(data) & -2]).cast("H")

    def version(index: int) -> tuple[str, int]:
        number = numbers[index] if index < len(numbers) else 0
        age = OLD_VERSION if number & _HIDDEN_VERSION else 0
        return defined.get(number & ~_HIDDEN_VERSION, ""), age

    return Records(elf, elf.data(".dynsym"), elf.data(".dynstr"), version)


def version_names(elf: ElfFile) -> dict[int, str]:
    if not (table := elf.data(".gnu.version_d")):
        return {}
    from elftools.common.exceptions import ELFError
    from elftools.common.utils import struct_parse
    from elftools.elf.constants import VER_FLAGS
    from elftools.elf.structs import ELFStructs

    structures = ELFStructs(little_endian=True, elfclass=64)
    structures.create_basic_structs()
    structures.create_advanced_structs()
    found, stream, position = {}, BytesIO(table[:_MAX_VERSIONS]), 0
    try:
        while position < len(table):
            definition = struct_parse(structures.Elf_Verdef, stream, position)
            name = struct_parse(structures.Elf_Verdaux, stream, position + definition.vd_aux)
            if not definition.vd_flags & VER_FLAGS.VER_FLG_BASE:
                found[definition.vd_ndx] = text_at(elf.part(".dynstr", name.vda_name, 256), 0)
            position += definition.vd_next or len(table)
    except ELFError:
        raise CorruptFile("its symbol versions are damaged") from None
    return found


class Records:
    """One table. `version` is None for a static one, which spells a version into the name."""

    def __init__(
        self,
        elf: ElfFile,
        data: bytes,
        names: bytes,
        version: Callable[[int], tuple[str, int]] | None,
    ) -> None:
        if len(data) > _MAX_SYMBOLS * SYMBOL.size:
            raise CorruptFile("it claims too many symbols")
        self.count = len(data) // SYMBOL.size
        self.data, self.names = data[: self.count * SYMBOL.size], names
        self._version = version
        self._code = {index: each for index, each in enumerate(elf.sections) if each.executable}

    def read(self, rows: Sequence[int] | None = None) -> Found:
        """All the symbols, or those in these rows."""
        if rows is None:
            return self._read(enumerate(records(SYMBOL, self.data)))
        return self._read((row, SYMBOL.unpack_from(self.data, row * SYMBOL.size)) for row in rows)

    def _read(self, rows: Iterable[tuple[int, tuple[int, ...]]]) -> Found:
        found, names, code, version_of = Found([], [], []), self.names, self._code, self._version
        sources: list[int] = []  # for each function, the source file that it is local to
        source = 0
        budget = (1 << 20) + 16 * len(names)  # names can overlap, so their total is not bounded
        for index, (name_at, info, _, place, address, size) in rows:
            kind = info & 15
            if name_at >= len(names) > 0:
                raise CorruptFile("a symbol's name lies outside the table of names")
            if kind == FILE:
                source = index
            if kind not in _KIND_FLAGS or not name_at or place in _NOWHERE:
                continue
            name, version = text_at(names, name_at), ""
            budget -= len(name)
            if budget < 0:
                raise CorruptFile("its symbols' names overlap implausibly")
            flags = _KIND_FLAGS[kind] | _BINDING_FLAGS.get(info >> 4, 0)
            if version_of:
                version, age = version_of(index)
                flags |= age if flags & LOCAL else age | EXPORTED
            elif "@" in name and "/" not in name:  # Go's names may hold a path with a version
                name, _, version = name.partition("@")
                flags |= 0 if version.startswith("@") else OLD_VERSION
                version = version.lstrip("@")
            if not name or name.endswith(_LINKER_MADE):
                continue
            symbol = Symbol(address, size, name, version, flags)
            if kind in (OBJECT, TLS):
                found.variables.append(symbol)
            elif kind != NOTYPE or (size and place in code):
                found.functions.append(symbol)
                sources.append(source if flags & LOCAL else 0)
            elif place in code and code[place].holds(address) and name[0] not in "$.":
                found.labels.append(symbol)
        _link_cold_parts(found.functions, sources)
        return found


def _link_cold_parts(functions: list[Symbol], sources: list[int]) -> None:
    """Static functions can share a name, so a part's function is first sought in its own file."""
    parts = [
        (index, match[1])
        for index, symbol in enumerate(functions)
        if is_part(symbol.name) and not symbol.parent and (match := _COLD.fullmatch(symbol.name))
    ]
    if not parts:
        return
    wanted = {name for _, name in parts}
    homes: dict[str, dict[int, int]] = {name: {} for name in wanted}
    for symbol, source in zip(functions, sources, strict=True):
        if symbol.name in wanted:
            homes[symbol.name][source] = symbol.address
    for index, name in parts:
        places = homes[name]
        # Linkers list hidden functions last, as local to no file.
        parent = places.get(sources[index]) or places.get(0) or places.get(max(places, default=0))
        functions[index] = functions[index]._replace(parent=parent or 0)


def merge(tables: Iterable[list[Symbol]]) -> list[Symbol]:
    """Drops what a later table repeats of an earlier one, with or without the version."""
    merged: list[Symbol] = []
    seen: set[tuple[int, str]] = set()
    for table in tables:
        fresh = [symbol for symbol in table if (symbol.address, symbol.name) not in seen]
        seen.update((symbol.address, symbol.name) for symbol in fresh)
        merged += fresh
    # MiniDebugInfo has the parts of exported functions, but not the functions.
    _link_cold_parts(merged, [0] * len(merged))
    return merged


def witnessed(elf: ElfFile, table: Found) -> Found:
    """A table from another file. Raises CorruptFile if it does not fit this one's code."""
    from dtl.binary.witness import require_agreement

    require_agreement(elf, ((each.address, each.address + each.size) for each in table.functions))
    return table


def as_derived(tables: Iterable[Found], own: Iterable[Found]) -> Iterator[Found]:
    """Marks the code of these tables that the file's own tables do not vouch for."""
    known = {each.address for table in own for each in (*table.functions, *table.labels)}

    def marked(symbols: list[Symbol]) -> list[Symbol]:
        return [s if s.address in known else s._replace(flags=s.flags | DERIVED) for s in symbols]

    for table in tables:
        yield table._replace(functions=marked(table.functions), labels=marked(table.labels))


def read_minidebug(elf: ElfFile) -> Found:
    """The symbols that Fedora and others keep, compressed, in an otherwise stripped file."""
    packed = elf.data(".gnu_debugdata")
    if not packed:
        return Found([], [], [])
    inner = ElfFile(Blob(unxz(packed)))
    if not same_layout(elf, inner):
        raise CorruptFile("it describes code that lies elsewhere")
    return witnessed(elf, read_symtab(inner))


def read_go(elf: ElfFile) -> Found:
    from dtl.binary.pclntab import find_pclntab

    table = find_pclntab(elf)
    return Found(list(table.symbols()) if table else [], [], [])
