"""What the ids in the kernel's words stand for, and when their tables are loaded.

The kernel gives an id to each mapping that is new to it, and announces it. This finds out which
modules' code the mapping holds, loads their tables under ids of their own, and then tells the
kernel where each lies: a placement. Until then, walks through the mapping are deferred.
"""

from __future__ import annotations

import itertools
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from os.path import basename

from dtl.abi.headers import header
from dtl.base.errors import DtlError, Warn
from dtl.base.tuples import NamedTuple
from dtl.binary.module import Module
from dtl.binary.modules import Modules
from dtl.collect.announcements import Announcement, FileKey, FileKeys, parse
from dtl.collect.table_loader import Needs, TableLoader
from dtl.kernel.maps import Maps
from dtl.kernel.ring import Ring
from dtl.model.frames import Image, ImageKind
from dtl.unwind import words
from dtl.unwind.tables import Table

_C = header("mapping_keys.h")
_ID = struct.Struct("Q")
_KNOWN_MAPPING = _C.struct("known_mapping").codec("id")
_PART = _C.struct("placed_part").codec("start", "end", "to_word")
_PLACEMENT_BYTES = _C.struct("placement").size
_PLACEMENTS = _C.struct("walk_totals").offset("placements")
_SPAN = _C["MODULE_SPAN"]
_WORD = (1 << 64) - 1
_PATIENCE = 0.1  # seconds, for an announcement that another CPU has yet to finish


class Origin(NamedTuple):
    """A module, or else the image of code that has none."""

    module: Module | None
    image: Image | None = None
    base: int = 0  # added to an offset, where there is no module


class _Part(NamedTuple):
    """Some of the offsets of an announced id, at which a module lies."""

    start: int
    end: int
    module: Module
    shift: int  # added to such an offset, it gives the offset from the module's ELF header


class Holding(NamedTuple):
    """What an id keeps from being freed."""

    modules: tuple[Module, ...]
    pid: int  # if it stands for one process's anonymous code
    image: Image | None


_UNKNOWN = Origin(None, Image(ImageKind.ANONYMOUS, "[unknown]"))


class ModuleIds:
    """Any thread may call it. Tables that the kernel asks for are built in a thread of its own."""

    def __init__(
        self,
        maps: Maps,
        modules: Modules,
        warn: Warn,
        table_of: Callable[[int, Module], Table],
    ) -> None:
        self._maps, self._modules, self._warn = maps, modules, warn
        self.tables = TableLoader(maps, lambda number: self.origin(number).module, table_of)
        self._ring = Ring(maps["announcements"])
        self._keys = FileKeys()
        self.lock = threading.RLock()  # never held while code is examined or a table is built
        self._examining = threading.Lock()
        self._origins = {words.UNKNOWN_MODULE: _UNKNOWN}
        self._ids: dict[Module, int] = {}
        self._by_key: dict[FileKey, Module] = {}
        self._unexamined: dict[int, Announcement] = {}
        self._parts: dict[int, Sequence[_Part]] = {}
        self._placed: set[int] = set()
        self._prepared: dict[int, object] = {}  # the version of the file whose keys lead to each
        self._wanted: deque[int] = deque()
        self._building = 0  # the id that was last taken from those, until it is placed
        self._new_ids = itertools.count(_C["FIRST_OWN_ID"])
        self._free_ids: list[int] = []
        self._changes = itertools.count(1)
        self.retired: set[int] = set()  # see idle_modules.py
        self._builder: threading.Thread | None = None
        self._origins[words.VDSO_MODULE] = Origin(modules.vdso(), _UNKNOWN.image)
        self.tables.load(words.VDSO_MODULE)
        self.tables.load(words.UNKNOWN_MODULE)

    def fileno(self) -> int:
        return self._ring.fileno()

    def prepare(self, module: Module, starts: Sequence[int], needs: Needs) -> None:
        """Loads a module's table, so that no walk through a loader's mapping of it is deferred,
        nor one through a mapping that begins at one of these offsets."""
        blob = module.elf.blob
        if blob.descriptor < 0 or blob.rewritten() or blob.start + blob.size >= _SPAN:
            return  # the kernel will announce it, if a stack reaches it
        with self.lock:
            number = self._id_of(module)
            is_known = self._prepared.get(number) == blob.version
            offsets = [*starts, *(each.offset for each in module.segments if each.executable)]
            places = () if is_known else (blob.start + offset for offset in offsets)
            keys = [key for place in places if (key := self._keys.of(blob.descriptor, place))]
            self._by_key.update((key.untouched(), module) for key in keys)
        self._place(number, [_whole(module)], needs)
        for key in keys:
            self._maps["mapping_ids"].update(key.pack(), _KNOWN_MAPPING.pack(number), only_new=True)
            self._prepared[number] = blob.version

    def is_prepared(self, module: Module) -> bool:
        return self._ids.get(module) in self._prepared

    def cover(self, path: str, offsets: Iterable[int]) -> None:
        """Loads whatever of a prepared module's table a walk from these places in it would lack."""
        with self.lock:
            module = next((each for each in self._ids if each.open_path == path), None)
            number = self._ids[module] if module else 0
        if module:
            self.tables.cover(number, (offset - module.elf.blob.start for offset in offsets))

    def poll(self) -> None:
        """Opens what has been announced, at once, since it may not be there for long."""
        with self.lock:
            for record in self._ring.take():
                self._accept(parse(record))
            if (self.tables.poll() or self._wanted) and self._builder is None:
                self._builder = threading.Thread(target=self._build, name="unwind", daemon=True)
                self._builder.start()

    def placed(self, word: int, *, exact: bool) -> int:
        """The word as the kernel gives it once it has the placement."""
        number, offset = words.module_of(word), words.offset_of(word)
        self.origin(number)
        for start, end, module, shift in self._parts_of(number):
            if start <= offset - (not exact) < end:
                return word + (self._id_of(module) - number) * _SPAN + shift
        return word

    def origin(self, number: int) -> Origin:
        """Of the id in a word that `placed` has given."""
        deadline = time.monotonic() + _PATIENCE
        while number not in self._origins:
            self.poll()
            if not self._ring.waiting() or time.monotonic() > deadline:
                break
        with self.lock:
            return self._origins.get(number, _UNKNOWN)

    def __len__(self) -> int:
        return len(self._origins)

    def holdings(self) -> dict[int, Holding]:
        """Of every id that can be freed, the oldest first."""
        with self.lock:
            return {
                number: self._holding(number)
                for number in self._origins
                if number not in (words.VDSO_MODULE, words.UNKNOWN_MODULE)
            }

    def retire(self, numbers: set[int]) -> None:
        """Once no key leads to them. Walks drop the ranges that they have cached."""
        with self.lock:
            self.retired = numbers | self.retired - self._origins.keys()
            if numbers:
                self._prepared.clear()
                self._note_change()

    def release(self, numbers: Iterable[int]) -> dict[int, Holding]:
        """Frees those that are still retired, and that are not being placed."""
        with self.lock:
            loading = map(self._ids.get, self._holding(self._building).modules)
            ready = self.retired.intersection(numbers)
            ready.difference_update(self._wanted, [self._building], loading)
            freed = {number: self._holding(number) for number in ready}
            for number in ready:
                if module := self._origins.pop(number, _UNKNOWN).module:
                    del self._ids[module]
                    self._free_ids.append(number)
                self._parts.pop(number, None)
                self._unexamined.pop(number, None)
            self.retired -= ready
            self._placed -= ready
            self._maps["placements"].delete_many([*map(_ID.pack, ready)])
            self.tables.unload(ready)
            held = {module for each in self.holdings().values() for module in each.modules}
            self._by_key = {key: each for key, each in self._by_key.items() if each in held}
        return freed

    def _holding(self, number: int) -> Holding:
        module, image, _ = self._origins.get(number, _UNKNOWN)
        modules = [module] if module else [part.module for part in self._parts.get(number, ())]
        return Holding(tuple(modules), image.pid if image else 0, image)

    def _note_change(self) -> None:
        _ID.pack_into(self._maps["walk_totals"].memory, _PLACEMENTS, next(self._changes))

    def close(self) -> None:
        with self.lock:
            self._wanted.clear()
            self.tables.abandon()
            builder = self._builder
        if builder:
            builder.join()
        self._keys.close()
        self._ring.close()

    def _id_of(self, module: Module) -> int:
        with self.lock:
            if module not in self._ids:
                self._ids[module] = self._free_ids.pop() if self._free_ids else next(self._new_ids)
                self._origins[self._ids[module]] = Origin(module)
            self.retired.discard(self._ids[module])
            return self._ids[module]

    # What an announced mapping holds

    def _accept(self, announced: Announcement) -> None:
        number, pid, key, mapping, _, is_region = announced
        if key and key.offset == _C["PROGRAM_OFFSET"]:
            # It only joins the modules that are searched, so the bytes will tell if it is wrong.
            files = (x for x in self._modules.possible_files(pid, mapping) if x.size == key.size)
            if file := next(files, None):
                self._modules.of_file(file, pid, mapping)
            return
        if key and (module := self._open(announced, key)):
            self._parts[number] = [_whole(module)]
        elif not is_region:
            self._unexamined[number] = announced
        if key:
            name = basename(mapping.path)
            image = Image(ImageKind.ANONYMOUS, name, mapping.path, key=str(number))
            self._origins[number] = Origin(None, image)
        else:
            base = mapping.start - mapping.offset
            self._origins[number] = Origin(None, self._modules.anonymous(pid), base)
        if not is_region:
            self._wanted.append(number)

    def _open(self, announced: Announcement, key: FileKey) -> Module | None:
        """The process may be gone, and the path may lead elsewhere by now: the key must agree."""
        pid, mapping, wanted = announced.pid, announced.mapping, key.untouched()
        known = self._by_key.get(wanted)
        if known and known.open_path and not known.elf.blob.rewritten():
            return known
        for file in self._modules.possible_files(pid, mapping):
            found = self._keys.of(file.descriptor, key.offset)
            if found and found.untouched() == wanted:
                if module := self._modules.of_file(file, pid, mapping):
                    self._by_key[wanted] = module
                return module
        return None

    def _parts_of(self, number: int) -> Sequence[_Part]:
        if number in self._unexamined:
            with self._examining:
                if announced := self._unexamined.get(number):
                    self._parts[number] = self._examine(announced)
                    del self._unexamined[number]
        return self._parts.get(number, ())

    def _examine(self, announced: Announcement) -> list[_Part]:
        """A mapping that is of no module's file may hold a copy of a module's code."""
        mapping, parts = announced.mapping, []
        base = mapping.start - mapping.offset
        for moved in self._modules.moved_into(announced.pid, mapping, announced.sample):
            offset = moved.module.offset_of(moved.address)
            if offset is not None and offset + moved.end - moved.start < _SPAN:
                start, end = moved.start - base, moved.end - base
                parts.append(_Part(max(start, 0), min(end, _SPAN), moved.module, offset - start))
        if announced.key and not parts:
            self._warn(f"cannot read {mapping.path} as it was mapped, so its frames have no names")
        return [part for part in parts if part.start < part.end][: _C["PLACED_PARTS"]]

    # Telling the kernel

    def _build(self) -> None:
        while True:
            with self.lock:
                chore = None if self._wanted else self.tables.next_chore()
                if not (self._wanted or chore):
                    self._builder, self._building = None, 0
                    return
                number = self._building = chore.number if chore else self._wanted.popleft()
            try:
                if chore:
                    self.tables.do(chore)
                else:
                    self._place(number, self._parts_of(number), Needs(is_urgent=True))
            except DtlError as error:
                self._warn(f"cannot load an unwind table: {error}")

    def _place(self, number: int, parts: Sequence[_Part], needs: Needs) -> None:
        """The tables go in first. A placement is never replaced, so no walk can see it torn."""
        packed = b""
        for start, end, module, shift in parts:
            self.tables.load(self._id_of(module), needs)
            packed += _PART.pack(start, end, self._id_of(module) * _SPAN + shift & _WORD)
        with self.lock:
            if number in self._placed:
                return
            self._placed.add(number)
            self._maps["placements"].update(_ID.pack(number), packed.ljust(_PLACEMENT_BYTES, b"\0"))
            self._note_change()


def _whole(module: Module) -> _Part:
    """Its place among the offsets of the file that it is, or is a member of."""
    blob = module.elf.blob
    return _Part(blob.start, blob.start + blob.size, module, -blob.start)
