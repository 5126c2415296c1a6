"""The files that a live process has mapped: how to open them, and in which order they count."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator

from dtl.base.tuples import NamedTuple
from dtl.binary.elf import DT_DEBUG, PT_DYNAMIC, ElfFile
from dtl.binary.files import MALFORMED, File, Root, open_regular
from dtl.binary.mappings import Mapping, proc_directory, read_memory, read_word, start_of_code
from dtl.binary.module import Module
from dtl.binary.moved_code import Home, home_of_program, mismatch

_MAX_MODULES = 1 << 14
_COMPARED_BYTES = 4096
_LINK = struct.Struct("Q16xQ")  # l_addr and l_next, in struct link_map
_R_MAP = 8  # in struct r_debug


class Loaded(NamedTuple):
    """A module in one process."""

    module: Module
    bias: int  # add it to the file's addresses, modulo 2**64, to get the process's
    mappings: tuple[Mapping, ...]  # the executable ones, with those that have replaced the file's
    is_program: bool = False


def map_file(directory: str, mapping: Mapping) -> str:
    """The link to a mapping's file. To follow it takes CAP_SYS_ADMIN."""
    return f"{directory}/map_files/{mapping.start:x}-{mapping.end:x}"


def open_mapped(directory: str, root: Root | None, mapping: Mapping) -> File | None:
    """The file of a mapping, unless that is gone, or dtl cannot tell that it has the right one."""
    if file := open_regular(map_file(directory, mapping)):
        # Another file can have been mapped at these addresses by now. The inode's number is not
        # enough to rule that out, but is all there is to go by once the file has been renamed.
        path = os.readlink(f"/proc/self/fd/{file.descriptor}")
        if path == mapping.path or file.status.st_ino == mapping.inode:
            return file
    candidates = filter(None, _by_name(directory, root, mapping))
    same_number = (file for file in candidates if file.status.st_ino == mapping.inode)
    return next((file for file in same_number if has_content(directory, mapping, file)), None)


def _by_name(directory: str, root: Root | None, mapping: Mapping) -> Iterator[File | None]:
    yield root.open(mapping.file_path) if root else None
    program = open_regular(f"{directory}/exe")
    if program and os.readlink(f"/proc/self/fd/{program.descriptor}") == mapping.path:
        yield program
    yield open_regular(mapping.file_path)


def has_content(directory: str, mapping: Mapping, file: File) -> bool:
    """Whether both ends of a mapping hold what the file does, as far as they can be read."""
    size = min(mapping.end - mapping.start, file.size - mapping.offset)
    if size <= 0 or not mapping.executable:  # the loader has written to the data
        return size > 0
    for skip in {0, max(size - _COMPARED_BYTES, 0)}:
        copy = read_memory(directory, mapping.start + skip, min(size, _COMPARED_BYTES))
        try:
            original = file.read(mapping.offset + skip, len(copy))
        except MALFORMED:
            return False
        if mismatch(copy, original, os.uname().machine, mapping.start + skip):
            return False
    return True


def inner_path(pid: int, mapping: Mapping) -> str:
    """/proc spells the paths of a process under chroot from dtl's root, not from its own."""
    try:
        top = os.readlink(f"{proc_directory(pid)}/root").rstrip("/")
    except OSError:
        return mapping.file_path
    path = mapping.file_path
    return path.removeprefix(top) if path.startswith(f"{top}/") else path


def without_copies(found: list[Loaded], mappings: list[Mapping]) -> list[Loaded]:
    """V8 maps part of its code a second time. Only the loader's copy has the file's start."""
    starts = {(mapping.start, mapping.offset) for mapping in mappings if mapping.inode}

    def whole(loaded: Loaded) -> bool:
        first = loaded.module.segments[0]
        return (loaded.bias + first.address - first.offset, loaded.module.elf.blob.start) in starts

    complete = {loaded.module for loaded in found if whole(loaded)}
    return [loaded for loaded in found if loaded.module not in complete or whole(loaded)]


def in_load_order(directory: str, found: list[Loaded]) -> list[Loaded]:
    """`found` is in order of address."""
    program = _find_program(found, start_of_code(directory))
    if program is None:
        return found[::-1]
    module = program.module
    order: list[int] = module.attempt(
        "dynamic section", lambda: _loader_list(directory, module.elf, program.bias), []
    )
    rank = {bias: index for index, bias in enumerate(order)}
    # Those that the list lacks go by falling address, the order in which mmap hands them out.
    others = [loaded for loaded in reversed(found) if loaded is not program]
    others.sort(key=lambda loaded: rank.get(loaded.bias, len(rank)))
    return [program._replace(is_program=True), *others]


def _find_program(found: list[Loaded], start: int) -> Loaded | None:
    """The file that exec was given is the one whose code begins where exec put it."""
    placed = (x for x in found if Home(x.module, x.bias) in home_of_program(x.module, start))
    loaded = next(placed, None)
    if loaded and loaded.module.soname and not loaded.module.interpreter:  # as in `ld.so ./program`
        return next((x for x in found if x.module.interpreter and not x.module.soname), loaded)
    return loaded


def _loader_list(directory: str, program: ElfFile, bias: int) -> list[int]:
    """The bias of each module in the loader's list; as many as can be read."""
    segment, tags = program.segment(PT_DYNAMIC), [tag for tag, _ in program.dynamic]
    if segment is None or DT_DEBUG not in tags:
        return []
    biases: list[int] = []
    try:
        debug = read_word(directory, bias + segment.address + 16 * tags.index(DT_DEBUG) + 8)
        entry = read_word(directory, debug + _R_MAP)
        while entry and len(biases) < _MAX_MODULES:
            bias, entry = _LINK.unpack(read_memory(directory, entry, _LINK.size))
            biases.append(bias)
    except (OSError, struct.error):
        pass  # the loader has yet to make the list, or is changing it
    return biases
