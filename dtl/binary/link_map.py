"""The files that a live process has mapped: how to open them, and in which order they count."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from dtl.binary.elf import DT_DEBUG, PT_DYNAMIC, ElfFile
from dtl.binary.files import File, Root, open_regular
from dtl.binary.mappings import Mapping, proc_directory, read_word
from dtl.binary.module import Module

_MAX_MODULES = 1 << 14


class Loaded(NamedTuple):
    """A module in one process."""

    module: Module
    bias: int  # add it to the file's addresses, modulo 2**64, to get the process's
    mappings: tuple[Mapping, ...]  # the executable ones
    is_program: bool = False


def open_mapped(directory: str, root: Root | None, mapping: Mapping) -> File | None:
    """Any of these ways can lead to another file by now, so the inode has to agree."""
    link = f"{directory}/map_files/{mapping.start:x}-{mapping.end:x}"
    if file := open_regular(link):
        # On a stacked file system the mapping can show the inode of the layer below.
        same_path = os.readlink(f"/proc/self/fd/{file.descriptor}") == mapping.path
        if same_path or file.status.st_ino == mapping.inode:
            return file
    # That link takes CAP_SYS_ADMIN, and is gone once the mapping is.
    return next(
        (
            file
            for file in _by_other_ways(directory, root, mapping)
            if file and file.status.st_ino == mapping.inode
        ),
        None,
    )


def _by_other_ways(directory: str, root: Root | None, mapping: Mapping) -> Iterator[File | None]:
    yield root.open(mapping.file_path) if root else None
    yield open_regular(f"{directory}/exe")
    yield open_regular(mapping.file_path)


def inner_path(pid: int, mapping: Mapping) -> str:
    """/proc spells the paths of a process under chroot from dtl's root, not from its own."""
    try:
        top = os.readlink(f"{proc_directory(pid)}/root").rstrip("/")
    except OSError:
        return mapping.file_path
    path = mapping.file_path
    return path.removeprefix(top) if path.startswith(f"{top}/") else path


def read_identity(pid: int) -> tuple[int, tuple[int, ...]]:
    """A process's pid in its own namespace, and its user ids. Raises OSError."""
    with open(f"/proc/{pid}/status", "rb") as file:
        lines = os.fsdecode(file.read()).split("\n")
    status = {key: value.split() for key, _, value in (line.partition(":") for line in lines)}
    return int(status.get("NSpid", [str(pid)])[-1]), tuple(map(int, status.get("Uid", ())))


def without_copies(found: list[Loaded], mappings: list[Mapping]) -> list[Loaded]:
    """V8 maps part of its code a second time. Only the loader's copy has the file's start."""
    starts = {(mapping.start, mapping.inode) for mapping in mappings if not mapping.offset}

    def whole(loaded: Loaded) -> bool:
        first = loaded.module.segments[0]
        return (loaded.bias + first.address - first.offset, loaded.mappings[0].inode) in starts

    complete = {loaded.module for loaded in found if whole(loaded)}
    return [loaded for loaded in found if loaded.module not in complete or whole(loaded)]


def in_load_order(directory: str, found: list[Loaded]) -> list[Loaded]:
    program = _find_program(directory, found)
    if program is None:
        return found[::-1]
    module = program.module
    order: list[int] = module.attempt(
        "dynamic section", lambda: _loader_list(directory, module.elf, program.bias), []
    )
    rank = {bias: index for index, bias in enumerate(order)}
    # Where the list is silent: the kernel hands out addresses from the top down.
    others = [loaded for loaded in reversed(found) if loaded is not program]
    others.sort(key=lambda loaded: rank.get(loaded.bias, len(rank)))
    return [program._replace(is_program=True), *others]


def _find_program(directory: str, found: list[Loaded]) -> Loaded | None:
    try:
        status = os.stat(f"{directory}/exe")
    except OSError:
        return None
    for loaded in found:
        blob = loaded.module.elf.blob
        if isinstance(blob, File) and os.path.samestat(blob.status, status):
            if loaded.module.soname and not loaded.module.interpreter:  # as in `ld.so ./program`
                programs = (x for x in found if x.module.interpreter and not x.module.soname)
                return next(programs, loaded)
            return loaded
    return None


def _loader_list(directory: str, program: ElfFile, bias: int) -> list[int]:
    """The bias of each module in the loader's list; as many as can be read."""
    segment, tags = program.segment(PT_DYNAMIC), [tag for tag, _ in program.dynamic]
    if segment is None or DT_DEBUG not in tags:
        return []
    biases: list[int] = []
    try:
        debug = read_word(directory, bias + segment.address + 16 * tags.index(DT_DEBUG) + 8)
        entry = read_word(directory, debug + 8)  # r_debug.r_map
        while entry and len(biases) < _MAX_MODULES:
            biases.append(read_word(directory, entry))  # link_map.l_addr
            entry = read_word(directory, entry + 24)  # link_map.l_next
    except OSError:
        pass  # the loader has yet to make the list, or is changing it
    return biases
