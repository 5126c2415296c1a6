"""Finding the file that holds a module's debug information, and refusing another build's."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from itertools import islice

from dtl.base.errors import Warn
from dtl.base.tuples import NamedTuple
from dtl.binary.elf import ElfFile, text_at
from dtl.binary.files import MALFORMED, MAX_READ, Blob, Root, describe, open_regular

SYSTEM_DIRECTORY = "/usr/lib/debug"
_MAX_LINK = 4096
_MAX_SURVEYED = 20_000  # files in one of the user's folders

Progress = Callable[[str], AbstractContextManager[object]]
"""Takes a description of work that may be slow, and gives a context that lasts as long."""


class DebugFile(NamedTuple):
    path: str
    elf: ElfFile
    root: Root | None = None  # in which the path is meant, if not in dtl's own


class Folders:
    """The user's folders of binaries and debug files, in which names need not matter."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths

    def holding(self, build_id: str) -> Iterator[str]:
        """The paths of the files of a build; for "", of the ELF files that have no build-id."""
        if build_id:
            for folder in self.paths:
                yield from (build_id_path(folder, build_id, end) for end in ("", ".debug"))
        yield from self._survey.get(build_id, ())

    @cached_property
    def _survey(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for top in self.paths:
            paths = (f"{folder}/{name}" for folder, _, names in os.walk(top) for name in names)
            for path in islice(paths, _MAX_SURVEYED):
                if file := open_regular(path):
                    with suppress(*MALFORMED):
                        found.setdefault(ElfFile(file).build_id, []).append(path)
        return found


class Surroundings(NamedTuple):
    """Where a module looks for its debug files, and whom it tells what it finds."""

    folders: Folders
    warn: Warn
    progress: Progress
    root: Root | None = None  # the target's
    thorough: bool = False


def build_id_path(directory: str, build_id: str, suffix: str) -> str:
    return f"{directory}/.build-id/{build_id[:2]}/{build_id[2:]}{suffix}"


def find_debug_file(elf: ElfFile, path: str, around: Surroundings) -> DebugFile | None:
    """The separate debug file of the module that the target knows as `path`."""
    link = elf.part(".gnu_debuglink", 0, _MAX_LINK)
    name = text_at(link, 0)
    for place, root in _debug_places(elf.build_id, path, name, around):
        found = _open(place, root, around.warn)
        if found is None or _same_file(found.elf.blob, elf.blob):
            continue
        if not (found.elf.section(".symtab") or found.elf.section(".debug_info")):
            continue  # a stripped copy of the module
        if elf.build_id and found.elf.build_id:
            matches = elf.build_id == found.elf.build_id
        else:
            matches = bool(name) and _checksum(found.elf.blob) == link[-4:]
        if matches and same_layout(elf, found.elf):
            return found
        around.warn(f"ignoring {place}: it is the debug file of another build of {path}")
    found = download(elf.build_id, "debuginfo", path, around)
    if found and not same_layout(elf, found.elf):
        around.warn(f"ignoring {found.path}: it is the debug file of another build of {path}")
        return None
    return found


def same_layout(elf: ElfFile, debug: ElfFile) -> bool:
    """Whether both have their code in the same places.

    A build-id does not prove that: it can be set by hand, and outlives tools that rewrite code.
    """
    theirs = [each for each in debug.sections if each.executable]
    names = {each.name for each in theirs}
    ours = {(s.name, s.address, s.size) for s in elf.sections if s.executable and s.name in names}
    return ours <= {(each.name, each.address, each.size) for each in theirs}


def _debug_places(
    build_id: str, path: str, link: str, around: Surroundings
) -> Iterator[tuple[str, Root | None]]:
    yield from _build_id_places(build_id, around)
    if link:
        for folder in around.folders.paths:
            yield f"{folder}/{os.path.basename(link)}", None
    if link and around.root:
        home = os.path.dirname(path)
        for folder in (home, f"{home}/.debug", f"{SYSTEM_DIRECTORY}{home}"):
            yield f"{folder}/{link}", around.root


def _build_id_places(build_id: str, around: Surroundings) -> Iterator[tuple[str, Root | None]]:
    if build_id:
        system = build_id_path(SYSTEM_DIRECTORY, build_id, ".debug")
        if around.root:
            yield system, around.root
        yield system, None
        yield from ((place, None) for place in around.folders.holding(build_id))


def find_supplement(debug: DebugFile, around: Surroundings) -> DebugFile | None:
    """The file into which dwz moved what several debug files had in common."""
    if link := debug.elf.part(".gnu_debugaltlink", 0, _MAX_LINK):
        build_id = link.partition(b"\0")[2].hex()
    else:
        link = debug.elf.part(".debug_sup", 3, _MAX_LINK)
        build_id = link.partition(b"\0")[2][1:].hex()
    name = text_at(link, 0)
    if not name:
        return None
    for place, root in _supplement_places(debug, name, build_id, around):
        found = _open(place, root, around.warn)
        if found and build_id in (found.elf.build_id, found.elf.part(".debug_sup", 5, 64).hex()):
            return found
    found = download(build_id, "debuginfo", name, around)
    if found is None:
        around.warn(f"{debug.path} needs {name}, which is missing or of another build")
    return found


def _supplement_places(
    debug: DebugFile, name: str, build_id: str, around: Surroundings
) -> Iterator[tuple[str, Root | None]]:
    # Outside the target's root, a link is followed only if the target cannot have written it.
    home = os.path.dirname(debug.path if debug.root else os.path.realpath(debug.path))
    yield os.path.join(home, name), debug.root
    yield from _build_id_places(build_id, around)
    for folder in around.folders.paths:
        yield f"{folder}/{os.path.basename(name)}", None


def find_package(build_id: str, paths: Sequence[str], around: Surroundings) -> DebugFile | None:
    """The .dwp file of a module. `paths` are those of the module and of its debug file."""
    places: list[tuple[str, Root | None]] = []
    for path in dict.fromkeys(paths):
        places += [(f"{each}/{os.path.basename(path)}.dwp", None) for each in around.folders.paths]
        if around.root:
            places += [(f"{top}{path}.dwp", around.root) for top in ("", SYSTEM_DIRECTORY)]
    for folder in (*around.folders.paths, SYSTEM_DIRECTORY) if build_id else ():
        places.append((build_id_path(folder, build_id, ".dwp"), None))
    return next(filter(None, (_open(*place, around.warn) for place in places)), None)


def find_split_files(
    path: str, directory: str, name: str, around: Surroundings
) -> Iterator[DebugFile]:
    """What may be the .dwo file that a compiler, run in a directory, knew by a name."""
    base, home = os.path.basename(name), os.path.dirname(path)
    places: list[tuple[str, Root | None]] = []
    if around.root:
        tails = (os.path.join(directory, name), name, base)
        places += [(os.path.join(home, tail), around.root) for tail in tails]
    # Outside the target's root, a name that it chose must not lead out of the user's folders.
    inside = os.path.normpath(f"/{name}")
    for folder in around.folders.paths:
        places += [(f"{folder}{inside}", None), (f"{folder}/{base}", None)]
    return filter(None, (_open(*place, around.warn) for place in dict.fromkeys(places)))


def download(build_id: str, kind: str, label: str, around: Surroundings) -> DebugFile | None:
    """The "debuginfo" or the "executable" of a build, from the user's debuginfod servers."""
    servers = os.environ.get("DEBUGINFOD_URLS", "").split()
    if not servers or not build_id:
        return None
    from dtl.binary.debuginfod import fetch

    with around.progress(f"downloading debug information for {label}"):
        found = fetch(servers, build_id, kind, around.warn)
    return DebugFile(*found) if found else None


def _open(path: str, root: Root | None, warn: Warn) -> DebugFile | None:
    file = root.open(path) if root else open_regular(path)
    if file is None:
        return None
    try:
        elf = ElfFile(file)
        if not elf.sections_damaged:
            return DebugFile(path, elf, root)
        warn(f"ignoring {path}: it is truncated or corrupt")
    except MALFORMED as error:
        warn(f"ignoring {path}: {describe(error)}")
    return None


def _same_file(one: Blob, other: Blob) -> bool:
    return min(one.descriptor, other.descriptor) >= 0 and os.path.sameopenfile(
        one.descriptor, other.descriptor
    )


def _checksum(blob: Blob) -> bytes:
    import zlib

    if blob.size > 8 * MAX_READ:
        return b""
    value = 0
    for chunk in blob.chunks():
        value = zlib.crc32(chunk, value)
    return value.to_bytes(4, "little")
