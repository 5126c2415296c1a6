"""What the kernel's module ids stand for, and the loading of their unwind tables."""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
import threading
import time
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from dtl.abi.linkage import ProgramKind, header_unit
from dtl.base.errors import DtlError, Warn
from dtl.binary.mappings import Mapping
from dtl.binary.module import Module
from dtl.binary.modules import Modules
from dtl.kernel import program
from dtl.kernel.compiler import compile_units
from dtl.kernel.linker import Linker
from dtl.kernel.maps import Maps
from dtl.kernel.ring import Ring
from dtl.model.frames import Image, ImageKind
from dtl.unwind import words
from dtl.unwind.tables import PAGE_BYTES, Table, table_of_guesses, unwind_table

_ANNOUNCEMENT = struct.Struct("<IIQQQQQ")
_MINOR_BITS = 20  # of a device's number inside the kernel
_KEPT_TABLES = 32
_PATIENCE = 0.1  # seconds, for an announcement that another CPU has yet to finish


class Origin(NamedTuple):
    """A module, or else the image of code that has none."""

    module: Module | None
    image: Image | None = None
    base: int = 0  # added to an offset, where there is no module


_UNKNOWN = Origin(None, Image(ImageKind.ANONYMOUS, "[unknown]"))


class ModuleIds:
    """Any thread may call it. Tables that the kernel asks for are built in a thread of its own."""

    def __init__(
        self,
        maps: Maps,
        modules: Modules,
        warn: Warn,
        table_of: Callable[[int, Module], Table] = lambda _, module: unwind_table(module),
    ) -> None:
        self._modules, self._warn, self._table_of = modules, warn, table_of
        self._tables = maps["unwind_tables"]
        self._ring = Ring(maps["announcements"])
        linker = Linker(compile_units([header_unit("identify_file.h")]), maps, {})
        self._identifier = program.load(linker, "dtl_identify_file", ProgramKind.DIRECT)
        self._lock = threading.RLock()  # never held while a table is built
        self._loading = threading.RLock()
        self._origins = {words.UNKNOWN_MODULE: _UNKNOWN}
        self._ids: dict[Module, int] = {}
        self._loaded: set[int] = set()
        self._wanted: deque[int] = deque()
        self._builder: threading.Thread | None = None
        self.table = lru_cache(maxsize=_KEPT_TABLES)(self._table)
        self._origins[words.VDSO_MODULE] = Origin(modules.vdso(), _UNKNOWN.image)
        self._load(words.VDSO_MODULE)
        self._load(words.UNKNOWN_MODULE)

    def fileno(self) -> int:
        return self._ring.fileno()

    def prepare(self, module: Module) -> None:
        with self._lock:
            number = self._ids.get(module) or self._identify(module)
            if not number:
                return  # the kernel will announce it, if a stack reaches it
            self._ids[module] = number
            self._origins.setdefault(number, Origin(module))
        self._load(number)

    def poll(self) -> None:
        """Opens what has been announced, at once, since it may not be there for long."""
        with self._lock:
            for record in self._ring.take():
                self._accept(record)
            if self._wanted and self._builder is None:
                self._builder = threading.Thread(target=self._build, name="unwind", daemon=True)
                self._builder.start()

    def origin(self, number: int) -> Origin:
        deadline = time.monotonic() + _PATIENCE
        while number not in self._origins:
            self.poll()
            if not self._ring.waiting() or time.monotonic() > deadline:
                break
        with self._lock:
            return self._origins.get(number, _UNKNOWN)

    def close(self) -> None:
        with self._lock:
            self._wanted.clear()
            builder = self._builder
        if builder:
            builder.join()
        self._identifier.close()
        self._ring.close()

    def _accept(self, record: bytes) -> None:
        number, pid, start, end, offset, device, inode = _ANNOUNCEMENT.unpack_from(record)
        if number in self._origins:
            return
        if not device:
            self._origins[number] = Origin(None, self._modules.anonymous(pid), offset)
            return
        names = record[_ANNOUNCEMENT.size :].split(b"\0")[:-1]
        path = os.fsdecode(b"/" + b"/".join(reversed(names)))
        device = os.makedev(device >> _MINOR_BITS, device & ((1 << _MINOR_BITS) - 1))
        mapping = Mapping(start, end, "r-xp", offset, device, inode, path)
        if module := self._open(number, pid, mapping):
            self._origins[number] = Origin(module)
        else:
            self._warn(f"cannot read {path} as it was mapped, so its frames have no names")
            image = Image(ImageKind.ANONYMOUS, os.path.basename(path), path, key=str(number))
            self._origins[number] = Origin(None, image)
        self._wanted.append(number)

    def _open(self, number: int, pid: int, mapping: Mapping) -> Module | None:
        """The process may be gone, and the path may lead elsewhere by now: the id must agree."""
        found = self._candidates(pid, mapping)
        return next(
            (module for module in found if module and self._identify(module) == number), None
        )

    def _candidates(self, pid: int, mapping: Mapping) -> Iterator[Module | None]:
        yield self._modules.of_mapping(pid, mapping)
        yield self._modules.of_path(mapping.path, pid)
        yield self._modules.of_path(mapping.path)

    def _identify(self, module: Module) -> int:
        """The kernel's id for the module's file, or 0. No page of the mapping is touched."""
        descriptor = module.elf.blob.descriptor
        if descriptor < 0 or module.elf.blob.rewritten():
            return 0
        try:
            with mmap.mmap(descriptor, 1, access=mmap.ACCESS_COPY) as mapped:
                address = ctypes.addressof(ctypes.c_char.from_buffer(mapped))
                number = self._identifier.run([address])
        except (OSError, ValueError):
            return 0
        return 0 if number == words.UNKNOWN_MODULE else number

    def _build(self) -> None:
        while True:
            with self._lock:
                if not self._wanted:
                    self._builder = None
                    return
                number = self._wanted.popleft()
            try:
                self._load(number)
            except DtlError as error:
                self._warn(f"cannot load an unwind table: {error}")

    def _table(self, number: int) -> Table:
        module = self.origin(number).module
        with self._loading:  # whoever comes second finds it in the cache
            return self._table_of(number, module) if module else table_of_guesses()

    def _load(self, number: int) -> None:
        with self._loading:
            if number in self._loaded:
                return
            self._loaded.add(number)
            pages, root = self._table(number).pages, number << 32
            keys = array("Q", range(root + 1, root + len(pages) // PAGE_BYTES))
            self._tables.update_packed(keys.tobytes(), pages[PAGE_BYTES:])
            self._tables.update(struct.pack("Q", root), pages[:PAGE_BYTES])
