"""One ELF file or the vDSO, and all that can be read from it.

Addresses are the file's own, as `readelf` and `addr2line` have them. Everything is read on first
use. Damage never raises: it gives a warning that names the file, and an empty answer.
"""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from dtl.base import cache
from dtl.binary import columns
from dtl.binary.address_cache import AddressCache
from dtl.binary.debugfiles import (
    DebugFile,
    Surroundings,
    find_debug_file,
    find_package,
    find_split_files,
    find_supplement,
)
from dtl.binary.elf import (
    DT_NEEDED,
    DT_SONAME,
    PT_INTERP,
    SYMBOL,
    ElfFile,
    Section,
    Segment,
    text_at,
)
from dtl.binary.files import MALFORMED, Blob, describe
from dtl.binary.imports import Imports
from dtl.binary.mappings import Mapping
from dtl.binary.symtab import Symbol, SymbolTable, pack_symbols
from dtl.model.frames import Image, ImageKind

if TYPE_CHECKING:
    from dtl.binary.lazy_symbols import RawSymbols

T = TypeVar("T")

MANY_SYMBOLS = 8192

_FEW_SEARCHES = 64  # of a table of names, which cost less than its index
_TOO_SLOW_TO_HASH = 64 << 20
_ADDRESS_MASK = (1 << 64) - 1
_FORMAT = 7  # of what is cached; raise it when a reader's output changes


class Module:
    def __init__(
        self, blob: Blob, path: str, around: Surroundings, kind: ImageKind = ImageKind.FILE
    ) -> None:
        """Raises one of files.MALFORMED if the blob does not even have ELF headers."""
        self.elf = ElfFile(blob)
        self.path = path  # as the target saw it
        self.kind = kind
        self.machine = self.elf.machine  # "x86_64" or "aarch64"
        self.entry: int = self.elf.entry
        self.build_id: str = self.elf.build_id
        self.segments: tuple[Segment, ...] = self.elf.loads
        self.warn = around.warn
        self.thorough = around.thorough  # -x nolazy: nothing is put off, and no shortcut is taken
        self._around = around
        self._complaints = 0
        self._unexported: set[str] = set()
        self._address_caches: dict[str, AddressCache] = {}
        if self.elf.sections_damaged:
            self.warn(f"the section headers of {path} are truncated or corrupt")

    def __repr__(self) -> str:
        return f"<Module {self.path}>"

    def attempt(self, what: str, read: Callable[[], T], otherwise: T, path: str = "") -> T:
        """The result of a parser, or a warning and `otherwise` if the file defeats it."""
        try:
            return read()
        except MALFORMED as error:
            self._complaints += 1
            self.warn(f"cannot read the {what} of {path or self.path}: {describe(error)}")
            return otherwise

    # Identity

    @cached_property
    def soname(self) -> str:
        return next(iter(self._dynamic_strings(DT_SONAME)), "")

    @cached_property
    def needed(self) -> tuple[str, ...]:
        return self._dynamic_strings(DT_NEEDED)

    def _dynamic_strings(self, tag: int) -> tuple[str, ...]:
        return self.attempt("dynamic section", lambda: self.elf.dynamic_strings(tag), ())

    @cached_property
    def interpreter(self) -> str:
        """The path of the program's dynamic loader; "" if it is static."""
        segment = self.elf.segment(PT_INTERP)
        return text_at(self.read(segment.address, 4096), 0) if segment else ""

    @cached_property
    def name(self) -> str:
        """As frames and probes show it."""
        if self.path.startswith("/memfd:"):  # a colon would split a probe's description
            return self.soname or os.path.basename(self.path.removeprefix("/memfd:")) or "memfd"
        return self.soname or os.path.basename(self.path)

    @cached_property
    def image(self) -> Image:
        return Image(self.kind, self.name, self.path, self.build_id, self._content(self.elf.blob))

    @property
    def open_path(self) -> str:
        """A path that opens this very file while the module is open; "" for the vDSO."""
        descriptor = self.elf.blob.descriptor
        return f"/proc/self/fd/{descriptor}" if descriptor >= 0 else ""

    # Caching

    @cached_property
    def key(self) -> str:
        """For dtl.base.cache: stands for the file's content, whatever build-id it claims."""
        return f"{self.build_id[:40]}-{self._owned(self.elf.blob)}"

    @cached_property
    def debug_key(self) -> str:
        """Like `key`, for what also depends on the debug files."""
        files = filter(None, (self.debug_file, self.dwarf_package))
        return "-".join((self.key, *(self._owned(each.elf.blob) for each in files)))

    def _owned(self, blob: Blob) -> str:
        """With the owner, who can change a file between its being hashed and its being read."""
        return f"{self._content(blob)}-{blob.owner}"

    def _content(self, blob: Blob) -> str:
        """With no build-id, only a hash shows that a file was overwritten with its time kept."""
        is_worth_it = self.build_id or blob.size >= _TOO_SLOW_TO_HASH
        return blob.fingerprint if is_worth_it and not self.thorough else blob.digest

    def cached(self, kind: str, key: str, build: Callable[[], bytes]) -> bytes:
        """What `build` derives from this module, from the disk if it was derived before.

        What came of a damaged file is not kept, so that its warning is given on every run.
        """
        key = f"{key}-{_FORMAT}"
        data = cache.load(kind, key)
        if data is None:
            complaints = self._complaints
            with self._around.progress(f"indexing {self.name}"), _no_collections():
                data = build()
            if complaints == self._complaints and self.intact():
                cache.store(kind, key, data)
        return data

    def has_cached(self, kind: str, key: str) -> bool:
        return cache.has(kind, f"{key}-{_FORMAT}")

    def address_cache(self, kind: str) -> AddressCache:
        """For small facts that are derived one at a time. `close` saves them for the next run."""
        if kind not in self._address_caches:
            self._address_caches[kind] = AddressCache(
                cache.load(kind, f"{self.debug_key}-{_FORMAT}")
            )
        return self._address_caches[kind]

    def intact(self) -> bool:
        """False, with a warning, once the file no longer holds what the target ran."""
        if not self.elf.blob.reliable():
            self.warn(f"{self.path} was overwritten in place, so its frames may have no names")
            return False
        return True

    # Content

    def section(self, name: str) -> Section | None:
        return self.attempt("headers", lambda: self.elf.section(name), None)

    def section_data(self, name: str) -> bytes:
        """Decompressed; empty if there is no such section."""
        return self.attempt(f"section {name}", lambda: self.elf.data(name), b"")

    def debug_section_data(self, name: str) -> bytes:
        """A section such as .debug_frame, from the module or else from its debug file."""
        if self.section(name) or (debug := self.debug_file) is None:
            return self.section_data(name)
        return self.attempt(f"section {name}", lambda: debug.elf.data(name), b"", debug.path)

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes at an address, as far as the file holds them."""
        return self.attempt("content", lambda: self.elf.read(address, size), b"")

    def is_code(self, address: int) -> bool:
        segment = self.elf.segment_at(address)
        return segment is not None and segment.executable

    def offset_of(self, address: int) -> int | None:
        """The offset of an address from the ELF header."""
        segment = self.elf.segment_at(address)
        return address - segment.address + segment.offset if segment else None

    def address_of(self, offset: int) -> int | None:
        """The address of an offset from the ELF header."""
        for segment in self.segments:
            if 0 <= offset - segment.offset < segment.file_size:
                return offset - segment.offset + segment.address
        return None

    def probe_offset(self, address: int) -> int | None:
        """The offset of an address in the file at `open_path`, which can be an archive."""
        offset = self.offset_of(address)
        return None if offset is None else self.elf.blob.start + offset

    def bias(self, mapping: Mapping) -> int | None:
        """What to add to the file's addresses, modulo 2**64, to get those of a mapping."""
        return next(iter(self.biases(mapping)), None)

    def biases(self, mapping: Mapping) -> list[int]:
        """Segments can share a page of the file. Those of the mapping's permissions lead."""
        start = mapping.offset - self.elf.blob.start
        end = start + mapping.end - mapping.start
        held = [s for s in self.segments if s.offset < end and start < s.offset + s.file_size]
        held.sort(key=lambda segment: segment.executable != mapping.executable)
        return [mapping.start - start + s.offset - s.address & _ADDRESS_MASK for s in held]

    # Symbols

    @cached_property
    def functions(self) -> SymbolTable:
        """From .dynsym, .symtab, the debug file, MiniDebugInfo and Go's own table."""
        if not (raw := self._raw_symbols):
            return SymbolTable(self._symbol_index[0])
        from dtl.binary.lazy_symbols import LazyFunctions

        index = partial(self.cached, "functions", self.key, raw.pack_index)
        return LazyFunctions(raw, index, lambda: SymbolTable(self._symbol_index[0]))

    def maybe_exported(self, name: str) -> list[Symbol]:
        """The functions of that name. To learn that the loader knows none, no index is built."""
        if name not in self._unexported and "functions" not in vars(self):
            has_room = len(self._unexported) < _FEW_SEARCHES and not self.thorough
            spelt = name.encode(errors="surrogateescape") + b"\0"
            if has_room and spelt not in self.section_data(".dynstr"):
                self._unexported.add(name)
        return [] if name in self._unexported else self.functions.named(name)

    @cached_property
    def variables(self) -> SymbolTable:
        if raw := self._raw_symbols:
            with suppress(*MALFORMED):  # the full index says what is wrong, and keeps what is sound
                return SymbolTable(self.cached("variables", self.key, raw.pack_variables))
        return SymbolTable(self._symbol_index[1])

    @cached_property
    def labels(self) -> SymbolTable:
        """Names in code that have neither type nor size, as assembly often leaves them."""
        if raw := self._raw_symbols:
            with suppress(*MALFORMED):
                return SymbolTable(self.cached("labels", self.key, raw.pack_labels))
        return SymbolTable(self._symbol_index[2])

    @cached_property
    def _raw_symbols(self) -> RawSymbols | None:
        """If the file has many symbols, and nothing else has any for it."""
        tables = filter(None, map(self.section, (".dynsym", ".symtab")))
        if self.thorough or sum(table.size for table in tables) < MANY_SYMBOLS * SYMBOL.size:
            return None
        from dtl.binary.elf_symbols import version_names
        from dtl.binary.go_module import is_go
        from dtl.binary.lazy_symbols import RawSymbols

        elf = self.elf
        if self.debug_file or self.section(".gnu_debugdata") or is_go(elf) or not self.intact():
            return None
        try:
            versions = self.cached(
                "versions", self.key, lambda: columns.pack_rows([*version_names(elf).items()], "ns")
            )
            return RawSymbols(elf, dict(columns.unpack_rows(versions, "ns")))
        except MALFORMED:
            return None

    @cached_property
    def _symbol_index(self) -> list[bytes]:
        return columns.unpack(self.cached("symbols", self.debug_key, self._index_symbols))

    def _index_symbols(self) -> bytes:
        from dtl.binary.elf_symbols import (
            Found,
            as_derived,
            merge,
            read_dynsym,
            read_go,
            read_minidebug,
            read_symtab,
            witnessed,
        )

        elf, nothing = self.elf, Found([], [], [])
        tables = [nothing]
        if self.intact():
            dynamic = self.attempt("dynamic symbols", lambda: read_dynsym(elf), nothing)
            static = self.attempt("symbols", lambda: read_symtab(elf), nothing)
            separate, go = nothing, nothing
            if debug := self.debug_file:
                separate = self.attempt(
                    "symbols", lambda: witnessed(elf, read_symtab(debug.elf)), nothing, debug.path
                )
            mini = self.attempt("MiniDebugInfo", lambda: read_minidebug(elf), nothing)
            if not (separate.functions or static.functions or mini.functions):
                go = self.attempt("Go functions", lambda: read_go(elf), nothing)
            separate, mini, go = as_derived((separate, mini, go), own=(dynamic, static))
            tables = [dynamic, separate, static, mini, go]
        return columns.pack([pack_symbols(merge(kind)) for kind in zip(*tables, strict=True)])

    @cached_property
    def imports(self) -> Imports:
        """GOT slots and PLT stubs."""

        def build() -> bytes:
            from dtl.binary.relocations import pack_imports

            functions = self.functions
            packed = self.attempt("relocations", lambda: pack_imports(self.elf, functions), b"")
            return packed if packed and self.intact() else pack_imports(None, functions)

        return Imports(self.cached("imports", self.debug_key, build))

    # Debug information

    @cached_property
    def debug_file(self) -> DebugFile | None:
        """The separate debug file, unless the module has its own DWARF."""
        if self.section(".debug_info") and self.section(".symtab"):
            return None
        return self.attempt(
            "debug link", lambda: find_debug_file(self.elf, self.path, self._around), None
        )

    @cached_property
    def dwarf_file(self) -> DebugFile | None:
        """Whichever file holds the DWARF."""
        if self.section(".debug_info"):
            return DebugFile(self.path, self.elf, self._around.root)
        debug = self.debug_file
        return debug if debug and debug.elf.section(".debug_info") else None

    @cached_property
    def dwarf_supplement(self) -> DebugFile | None:
        """The dwz file that the DWARF refers to."""
        debug = self.dwarf_file
        if debug is None:
            return None
        return self.attempt("dwz link", lambda: find_supplement(debug, self._around), None)

    @cached_property
    def dwarf_package(self) -> DebugFile | None:
        """The .dwp file, into which the units of split DWARF were packed."""
        debug = self.dwarf_file
        if debug is None or not debug.elf.section(".debug_addr"):  # which split DWARF needs
            return None
        return find_package(self.build_id, (self.path, debug.path), self._around)

    def split_files(self, directory: str, name: str) -> Iterator[DebugFile]:
        """The candidates for a .dwo file. Each is closed when it is dropped."""
        return find_split_files(self.path, directory, name, self._around)

    def close(self) -> None:
        while self._address_caches:
            kind, facts = self._address_caches.popitem()
            if facts.changed and not self._complaints and self.elf.blob.reliable():
                cache.store(kind, f"{self.debug_key}-{_FORMAT}", facts.pack())
        self.elf.blob.close()
        for name in ("debug_file", "dwarf_supplement", "dwarf_package"):
            if debug := vars(self).get(name):
                debug.elf.blob.close()


@contextmanager
def _no_collections() -> Iterator[None]:
    """A build makes a million tuples and no cycle. Searching them would add a third to its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
