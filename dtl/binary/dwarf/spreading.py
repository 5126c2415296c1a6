"""Reads units in a process for each core.

The workers are started afresh, since a fork would hold dtl's breakpoints in place and copy its
threads' locks. They share one copy of the sections, in a file in memory. They only save time:
whatever one of them fails to read, dtl reads itself, and says what is wrong with it.
"""

from __future__ import annotations

import gc
import marshal
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import BinaryIO, Self, cast

from dtl.base.libc import memfd_create
from dtl.base.tuples import NamedTuple
from dtl.binary.dwarf.pieces import Piece, Pieces, Reader
from dtl.binary.dwarf.units import DebugSections, initial_length
from dtl.binary.elf import ElfFile
from dtl.binary.files import MALFORMED, MAX_READ
from dtl.binary.module import Module

LEAST_BYTES = 2 << 20
"""Of units, for each worker. Less is read sooner than a worker starts."""

_SECTIONS = (
    *(".debug_info", ".debug_line", ".debug_str", ".debug_abbrev", ".debug_rnglists"),
    *(".debug_ranges", ".debug_line_str", ".debug_str_offsets", ".debug_addr", ".debug_types"),
)
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_ROOT = __file__.rsplit("/", __name__.count(".") + 1)[0]  # an editable install is not on sys.path
_GARBAGE_THRESHOLD = 200_000  # objects; a worker makes millions, and hardly a cycle

_Places = dict[str, tuple[int, int, int]]  # of each section: a descriptor, a start and a size


def read_side_by_side(
    elf: ElfFile, wanted: Mapping[int, Sequence[int]], lines: bool
) -> Iterator[tuple[int, dict[Piece, bytes]]]:
    """For units, by their offsets, the pieces that these addresses in them need."""
    sizes = {x: initial_length(elf.part(".debug_info", x, 12))[0] for x in wanted}
    count = min(len(os.sched_getaffinity(0)), len(sizes), sum(sizes.values()) // LEAST_BYTES)
    if count < 2:
        return
    with ExitStack() as stack:
        shared = stack.enter_context(open(memfd_create("dtl-dwarf"), "wb"))
        descriptors = [each for each in (shared.fileno(), elf.blob.descriptor) if each >= 0]
        workers = [stack.enter_context(_Worker(descriptors)) for _ in range(count)]
        places = _share(elf, shared)
        idle: SimpleQueue[_Worker] = SimpleQueue()
        for worker in workers:
            idle.put(worker)

        def read(offset: int) -> tuple[int, dict[Piece, bytes]]:
            worker = idle.get()
            try:
                return offset, worker.ask((places, offset, list(wanted[offset]), lines))
            finally:
                idle.put(worker)

        pool = ThreadPoolExecutor(count, "dtl dwarf")
        stack.callback(pool.shutdown, cancel_futures=True)
        yield from pool.map(read, sorted(sizes, key=sizes.__getitem__, reverse=True))


def _share(elf: ElfFile, shared: BinaryIO) -> _Places:
    """What the file holds as it is, workers read from there."""
    places = {}
    for section in filter(None, map(elf.section, _SECTIONS)):
        if section.compressed or elf.blob.descriptor < 0:
            start = shared.tell()
            places[section.name] = (shared.fileno(), start, shared.write(elf.content(section)))
        else:
            size = min(section.size, max(elf.blob.size - section.offset, 0))
            places[section.name] = (elf.blob.descriptor, elf.blob.start + section.offset, size)
    shared.flush()
    return places


class _Worker:
    """It ends with its input, so also when dtl is killed."""

    def __init__(self, descriptors: Sequence[int]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _PROGRAM, _ROOT, *filter(None, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=descriptors,
            start_new_session=True,  # names are still needed after Ctrl-C
        )

    def ask(self, request: tuple[_Places, int, list[int], bool]) -> dict[Piece, bytes]:
        assert self._process.stdin and self._process.stdout
        with suppress(OSError, EOFError):
            marshal.dump(request, self._process.stdin)
            self._process.stdin.flush()
            return {Piece(*key): data for key, data in marshal.load(self._process.stdout)}
        return {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()


class _Section(NamedTuple):
    size: int
    compressed: bool = False


class _SharedFile(NamedTuple):
    """As much of an ElfFile as the readers of units use."""

    places: _Places

    def section(self, name: str) -> _Section | None:
        return _Section(self.places[name][2]) if name in self.places else None

    def data(self, name: str) -> bytes:
        return self.part(name, 0, MAX_READ)

    def part(self, name: str, start: int, size: int) -> bytes:
        descriptor, origin, whole = self.places.get(name, (-1, 0, 0))
        size = min(size, whole - start, MAX_READ)
        return os.pread(descriptor, size, origin + start) if size > 0 else b""


def serve() -> None:
    """A worker's life. It has no module, which only split DWARF would need."""
    gc.set_threshold(_GARBAGE_THRESHOLD)
    sections: DebugSections | None = None
    with suppress(EOFError):
        while True:
            places, offset, addresses, lines = marshal.load(sys.stdin.buffer)
            if sections is None:
                sections = DebugSections(cast(Module, None), cast(ElfFile, _SharedFile(places)))
            marshal.dump(_read_unit(sections, offset, addresses, lines), sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _read_unit(
    sections: DebugSections, offset: int, addresses: Sequence[int], lines: bool
) -> list[tuple[tuple[object, ...], bytes]]:
    reader, found = Reader(sections), []

    def fetch(piece: Piece) -> bytes:
        data = reader.read(piece)
        found.append((tuple(piece), data))
        return data

    pieces = Pieces(fetch)
    with suppress(*MALFORMED):
        for address in () if sections.stored_unit(offset).split_id else addresses:
            pieces.touch(offset, address, lines)
        return found
    return []
