"""The files that are probed in every process.

Each has a negative number, which stands where a pid would. It is that of a process which has only
this module, at the addresses that the file gives, and no memory. So whatever finds and plans the
probes of a process does the same for a file.
"""

from __future__ import annotations

import os
import re
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from dtl.base.tuples import NamedTuple
from dtl.binary import identity
from dtl.binary.files import MALFORMED, File, open_regular
from dtl.binary.link_map import inner_path, map_file
from dtl.binary.mappings import Mapping, proc_directory, read_mappings, shortenings
from dtl.binary.module import Module

if TYPE_CHECKING:
    from dtl.binary.modules import Modules

_ELF_64 = b"\x7fELF\x02"
_SECTION_TABLE = struct.Struct("<40xQ10xH2xH")  # e_shoff, e_shentsize and e_shstrndx
_SECTION_PLACE = struct.Struct("<24xQQ")
_MOST_SECTION_NAMES = 1 << 20  # bytes
_CENSUS_SECONDS = 1


class Wanted(NamedTuple):
    """The files that a description asks for."""

    pattern: str  # its module: a path, or a name that may lack the endings; "" for any
    with_notes: bool  # only those that have USDT probes

    @property
    def is_exact(self) -> bool:
        return bool(self.pattern) and not re.search(r"[*?[]", self.pattern)

    @property
    def spellings(self) -> list[str]:
        """The kernel knows a file by its path without links."""
        is_path = "/" in self.pattern and self.is_exact
        return [self.pattern, *([os.path.realpath(self.pattern)] if is_path else [])]


class StandIns:
    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._numbers: dict[Module, int] = {}  # several can have one number
        self._files: dict[int, Module] = {}
        self._found: dict[Wanted, dict[int, None]] = {}
        self._spellings: dict[Wanted, list[str]] = {}
        self._census: tuple[float, dict[int, list[Mapping]]] = (0.0, {})
        self._has_notes: dict[tuple[int, int, str], bool] = {}

    def module(self, number: int) -> Module | None:
        return self._files.get(number)

    def known(self, wanted: Wanted) -> list[int]:
        """Those that have been found so far."""
        return [number for number in self._found.get(wanted, ()) if number in self._files]

    def search(self, wanted: Wanted) -> list[int]:
        """Among the files that are installed, and those that any process has mapped."""
        for path in _installed(wanted):
            self.offer_path(path, [wanted], is_fitting=True)
        for pid, mappings in self.census().items():
            self.offer_mappings(pid, mappings, [wanted])
        return self.known(wanted)

    def census(self, *, fresh: bool = False) -> dict[int, list[Mapping]]:
        """The executable mappings of each process but dtl, as they were a moment ago."""
        if fresh or time.monotonic() > self._census[0]:
            pids = {int(name) for name in os.listdir("/proc") if name.isdigit()} - {os.getpid()}
            found = {pid: code for pid in sorted(pids) if (code := code_mappings(pid))}
            self._census = time.monotonic() + _CENSUS_SECONDS, found
        return self._census[1]

    def offer_mappings(
        self, pid: int, mappings: Iterable[Mapping], wanteds: Iterable[Wanted]
    ) -> list[int]:
        """Takes the files of these mappings that are wanted, and gives their numbers."""
        found: list[int] = []
        for mapping in (each for each in mappings if each.inode):
            fitting = [each for each in wanteds if self._fits_mapping(each, pid, mapping)]
            if fitting and (module := self._modules.of_mapping(pid, mapping)):
                found += self._take(module, fitting)
        return found

    def offer_path(
        self, path: str, wanteds: Iterable[Wanted], *, is_fitting: bool = False
    ) -> list[int]:
        """Likewise for the file at one of dtl's own paths."""
        fitting = [each for each in wanteds if is_fitting or self.fits(each, path)]
        file = open_regular(path) if fitting else None
        fitting = [each for each in fitting if file and _can_serve(file, each)]
        module = self._modules.of_path(path) if fitting else None
        return self._take(module, fitting) if module else []

    def mappers(self, number: int) -> Iterator[tuple[int, list[Mapping]]]:
        """The processes of the census that have the file, each with all its code."""
        files = [module for module, each in self._numbers.items() if each == number]
        inodes = {file.status.st_ino for module in files if (file := file_of(module))}
        names = {os.path.basename(module.path) for module in files}
        for pid, code in self.census().items():
            alike = (x for x in code if x.inode in inodes or os.path.basename(x.file_path) in names)
            if any(self._modules.of_mapping(pid, each) in files for each in alike):
                yield pid, code

    def take_overwritten(self) -> dict[int, Module]:
        """Gives up the files that have been written to in place."""
        stale = {n: module for n, module in self._files.items() if module.elf.blob.rewritten()}
        for number in stale:
            del self._files[number]
        return stale

    def in_use(self) -> Iterator[Mapping]:
        """Their descriptors must stay open, whether or not any process maps them."""
        for module in tuple(self._numbers):
            if file := file_of(module):
                yield Mapping(0, 0, "r-xp", 0, 0, file.status.st_ino, module.path)

    def fits(self, wanted: Wanted, path: str) -> bool:
        if wanted not in self._spellings:
            self._spellings[wanted] = wanted.spellings
        names = [path] if "/" in wanted.pattern else list(shortenings(os.path.basename(path)))
        return not wanted.pattern or any(
            name == pattern or fnmatchcase(name, pattern)
            for pattern in self._spellings[wanted]
            for name in names
        )

    def _fits_mapping(self, wanted: Wanted, pid: int, mapping: Mapping) -> bool:
        if not self.fits(wanted, mapping.file_path) and not (
            "/" in wanted.pattern and self.fits(wanted, inner_path(pid, mapping))
        ):
            return False
        key = (mapping.device, mapping.inode, mapping.path)
        if wanted.with_notes and key not in self._has_notes:
            file = open_regular(map_file(proc_directory(pid), mapping))
            if file is None:
                return True  # there are other ways to open it
            self._has_notes[key] = _can_serve(file, wanted)
        return not wanted.with_notes or self._has_notes[key]

    def _take(self, module: Module, wanteds: Iterable[Wanted]) -> list[int]:
        if not (file := file_of(module)):
            return []
        if module not in self._numbers:
            self._numbers[module] = number = self._twin(file) or -1 - len(self._numbers)
            self._files.setdefault(number, module)
        for wanted in wanteds:
            self._found.setdefault(wanted, {})[self._numbers[module]] = None
        return [self._numbers[module]]

    def _twin(self, file: File) -> int:
        """Containers of one image each show the same file, and it must get its probes only once."""
        for number, module in self._files.items():
            other = file_of(module)
            if (
                other
                and (other.start, other.size) == (file.start, file.size)
                and (identity.on_overlay(file.descriptor) or identity.on_overlay(other.descriptor))
                and self._modules.real_inode(file) == self._modules.real_inode(other)
            ):
                return number
        return 0


def file_of(module: Module) -> File | None:
    blob = module.elf.blob
    return blob if isinstance(blob, File) and blob.descriptor >= 0 else None


def code_mappings(pid: int) -> list[Mapping]:
    try:
        return [each for each in read_mappings(pid) if each.executable and not each.is_kernels]
    except PermissionError:
        return []


def _installed(wanted: Wanted) -> list[str]:
    """Where the file is, if it is named by its path, or the loader or the shell would find it."""
    import glob
    import shutil

    if not wanted.pattern:
        return []
    if "/" in wanted.pattern:
        return [wanted.pattern] if wanted.is_exact else glob.glob(wanted.pattern)
    found = list(filter(None, [shutil.which(wanted.pattern)]))
    with suppress(OSError), open("/etc/ld.so.cache", "rb") as cache:
        for path in map(os.fsdecode, dict.fromkeys(re.findall(rb"/[^\0]+", cache.read()))):
            if any(fnmatchcase(x, wanted.pattern) for x in shortenings(os.path.basename(path))):
                found.append(path)
    return found


def _can_serve(file: File, wanted: Wanted) -> bool:
    """A glance, since to make a module of every file on the machine would take minutes."""
    try:
        head = file.read(0, _SECTION_TABLE.size)
        if not (head.startswith(_ELF_64) and wanted.with_notes):
            return head.startswith(_ELF_64)
        table, entry_bytes, index = _SECTION_TABLE.unpack(head)
        start, size = _SECTION_PLACE.unpack(
            file.read(table + entry_bytes * index, _SECTION_PLACE.size)
        )
        return b".note.stapsdt\0" in file.read(start, min(size, _MOST_SECTION_NAMES))
    except MALFORMED:
        return False
