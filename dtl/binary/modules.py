"""The session's modules: one for each file, however many processes map it."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from dtl.binary.debugfiles import SYSTEM_DIRECTORY, Progress, Surroundings, build_id_path, download
from dtl.binary.elf import MAGIC
from dtl.binary.files import MALFORMED, Blob, File, Root, describe, open_regular
from dtl.binary.link_map import load_order
from dtl.binary.mappings import Mapping, proc_directory, read_mappings
from dtl.binary.module import Module
from dtl.binary.symtab import Function
from dtl.errors import DtlError, Warn
from dtl.frames import Image, ImageKind
from dtl.options import Options

if TYPE_CHECKING:
    from dtl.binary.perfmap import LivePerfMap

ANONYMOUS = "[anon]"
_VDSO = "[vdso]"
_MAX_DIRECTORY_FILES = 20_000
_MAX_PROCESSES = 1 << 14

T = TypeVar("T")


class Loaded(NamedTuple):
    """A module in one process."""

    module: Module
    bias: int  # add it to the file's addresses, modulo 2**64, to get the process's
    mappings: tuple[Mapping, ...]  # the executable ones
    is_program: bool = False


class Names(Protocol):
    def covering(self, address: int) -> Function | None: ...


def _no_progress(_: str) -> AbstractContextManager[object]:
    return nullcontext()


class Modules:
    """Safe to call from several threads. A module stays usable until `close`."""

    def __init__(self, options: Options, warn: Warn) -> None:
        self.progress: Progress = _no_progress
        self._warn = warn
        self._around = Surroundings(options.debugdir, warn, lambda work: self.progress(work))
        self._lock = threading.RLock()
        self._open: list[Module] = []
        self._by_file: dict[tuple[int, int], Module] = {}  # by what fstat says
        self._by_mapping: dict[tuple[int, int], Module] = {}  # by what the mapping says
        self._by_image: dict[Image, Module | None] = {}
        self._unindexed: list[Module] = []  # not yet in _by_image, as that takes their digest
        self._roots: dict[tuple[int, int, int], Root] = {}
        self._process_roots: dict[int, Root] = {}
        self._perf_maps: dict[Image, LivePerfMap] = {}
        self._names: dict[Image, Names] = {}
        self._scopes: dict[int, tuple[Module, ...]] = {}  # by pid
        self._adopted_scopes: set[tuple[Image, ...]] = set()
        self._vdso: Module | None = None
        self._offered: dict[str, list[str]] | None = None

    def __iter__(self) -> Iterator[Module]:
        """Every module met so far."""
        with self._lock:
            return iter(tuple(self._open))

    # Live processes

    def loaded(self, pid: int) -> list[Loaded]:
        """A process's modules in the loader's order, the program first; none if it is gone."""
        try:
            mappings = read_mappings(pid)
        except PermissionError:
            raise DtlError(
                f"not allowed to inspect process {pid}; run as root, or with CAP_SYS_PTRACE"
            ) from None
        groups: dict[tuple[Module, int], list[Mapping]] = {}
        for mapping in mappings:
            module = self.of_mapping(pid, mapping) if mapping.executable else None
            if module and (bias := module.bias(mapping)) is not None:
                groups.setdefault((module, bias), []).append(mapping)
        found = [Loaded(module, bias, tuple(held)) for (module, bias), held in groups.items()]
        found = _in_load_order(proc_directory(pid), _without_copies(found, mappings))
        self._extend_scope(pid, [loaded.module for loaded in found], ())
        return found

    def of_mapping(self, pid: int, mapping: Mapping) -> Module | None:
        """The module that is really mapped, even if its path now leads elsewhere or nowhere."""
        if mapping.is_vdso:
            return self.vdso() if mapping.start >> 32 else None  # a 32-bit process has another
        if not mapping.inode:
            return None
        with self._lock:
            module = self._by_mapping.get((mapping.device, mapping.inode))
            if module is None or module.elf.blob.rewritten():
                root = self.root(pid)
                file = _open_mapped(proc_directory(pid), root, mapping)
                module = self._register(file, _inner_path(pid, mapping), root) if file else None
            if module:
                self._by_mapping[mapping.device, mapping.inode] = module
                if module not in self._scopes.get(pid, ()):
                    self._extend_scope(pid, (), [module])
            return module

    def _extend_scope(self, pid: int, front: Sequence[Module], back: Sequence[Module]) -> None:
        """A module stays in its process's scope once unloaded, as old stacks may refer to it."""
        with self._lock:
            self._scopes[pid] = tuple(dict.fromkeys((*front, *self._scopes.pop(pid, ()), *back)))
            _trim(self._scopes)

    def of_path(self, path: str, pid: int | None = None) -> Module | None:
        """The module at a path in a process's root, or in dtl's own."""
        with self._lock:
            root = self.root(pid or os.getpid())
            path = path if pid else os.path.realpath(path)
            file = root.open(path) if root else None
            return self._register(file, path, root) if file else None

    def vdso(self) -> Module | None:
        """The kernel maps the same one into every process, so it is read from dtl's memory."""
        with self._lock:
            if self._vdso is None:
                for mapping in read_mappings(os.getpid()):
                    if mapping.is_vdso:
                        import ctypes

                        data = ctypes.string_at(mapping.start, mapping.end - mapping.start)
                        self._vdso = self._make(Blob(data), _VDSO, None, ImageKind.VDSO)
            return self._vdso

    def anonymous(self, pid: int) -> Image:
        """The image of a process's code that is in no module. Call it while the process lives."""
        from dtl.binary.perfmap import LivePerfMap

        image = Image(ImageKind.ANONYMOUS, ANONYMOUS, pid=pid)
        status = _read_status(pid)
        with self._lock:
            if status and image not in self._perf_maps and (root := self.root(pid)):
                inner = int(status.get("NSpid", [str(pid)])[-1])
                owners = map(int, status["Uid"])
                self._perf_maps[image] = LivePerfMap(root, inner, owners, self._warn)
        return image

    def root(self, pid: int) -> Root | None:
        """The file system as a process sees it, or last saw it."""
        directory = proc_directory(pid)
        namespace = f"{directory}/ns/mnt"
        with self._lock:
            try:
                top, mounts = os.stat(f"{directory}/root"), os.stat(namespace).st_ino
                key = (top.st_dev, top.st_ino, mounts)
                if key not in self._roots:
                    foreign = mounts != os.stat("/proc/self/ns/mnt").st_ino
                    self._roots[key] = Root(f"{directory}/root", namespace if foreign else None)
            except OSError:
                return self._process_roots.get(pid)
            self._process_roots[pid] = self._roots[key]
            _trim(self._process_roots)
            return self._roots[key]

    # Images, of this session or of a recording

    def of_image(self, image: Image) -> Module | None:
        """The module of an image. One from a recording is sought by its build-id or content."""
        if image.kind not in (ImageKind.FILE, ImageKind.VDSO):
            return None
        with self._lock:
            while image not in self._by_image and self._unindexed:
                module = self._unindexed.pop()
                self._by_image[module.image] = self._by_image.get(module.image) or module
            if image not in self._by_image:
                self._by_image[image] = self._search(image)
            return self._by_image[image]

    def scopes(self, image: Image) -> set[tuple[Image, ...]]:
        """For each process that had this image, all of its images, in the loader's order."""
        with self._lock:
            live = {tuple(module.image for module in scope) for scope in set(self._scopes.values())}
            return {scope for scope in live | self._adopted_scopes if image in scope}

    def adopt_scope(self, scope: tuple[Image, ...]) -> None:
        with self._lock:
            self._adopted_scopes.add(scope)

    def names(self, image: Image) -> Names | None:
        """Where the names come from for code that has no file."""
        return self._names.get(image) or self._perf_maps.get(image)

    def set_names(self, image: Image, names: Names) -> None:
        self._names[image] = names

    def adopt_vdso(self, image: Image, content: bytes) -> None:
        """Makes a recorded vDSO the module of its image."""
        with self._lock:
            self._by_image[image] = self._stand_in(Blob(content), image)

    def close(self) -> None:
        with self._lock:
            for module in self._open:
                module.close()
            for perf_map in self._perf_maps.values():
                perf_map.close()
            for root in self._roots.values():
                root.close()

    def _register(self, file: File, path: str, root: Root | None) -> Module | None:
        key = (file.status.st_dev, file.status.st_ino)
        module = self._by_file.get(key)
        if module is None or module.elf.blob.rewritten():
            module = self._make(file, path, root, ImageKind.FILE)
        if module:
            self._by_file[key] = module
        return module

    def _make(self, blob: Blob, path: str, root: Root | None, kind: ImageKind) -> Module | None:
        try:
            if blob.read(0, min(blob.size, len(MAGIC))) != MAGIC:
                return None  # JIT compilers map plain files as code
            if isinstance(blob, File):
                blob.snapshot()
            module = Module(blob, path, self._around._replace(root=root), kind)
        except MALFORMED as error:
            self._warn(f"cannot read {path}: {describe(error)}")
            return None
        self._open.append(module)
        self._unindexed.append(module)
        return module

    def _stand_in(self, blob: Blob, image: Image) -> Module | None:
        """A module that answers to a recorded image, though it may be another copy of it."""
        module = self._make(blob, image.path, self.root(os.getpid()), image.kind)
        if module:
            module.image = image
        return module

    def _search(self, image: Image) -> Module | None:
        """A file with the code is best, as tail calls need it; a debug file alone gives names."""
        matches = []
        for file in self._candidates(image):
            if _identity(file, bool(image.build_id)) == (image.build_id or image.key):
                module = self._stand_in(file, image)
                if module and module.section(".text"):
                    return module
                matches.append(module)
        if not any(matches):
            self._warn(
                f"cannot find {image.path} (build-id {image.build_id or 'none'}), so its frames"
                " have no names; name a folder that holds it with --debug-dir"
            )
        return next(filter(None, matches), None)

    def _candidates(self, image: Image) -> Iterator[Blob]:
        paths = [image.path]
        if image.build_id:
            for directory in (*self._around.directories, SYSTEM_DIRECTORY):
                paths += [build_id_path(directory, image.build_id, end) for end in ("", ".debug")]
        yield from filter(None, map(open_regular, paths))
        if self._offered is None:
            self._offered = _survey(self._around.directories)
        offered = self._offered.get(image.build_id, [])
        yield from filter(None, map(open_regular, offered))
        for kind in ("executable", "debuginfo"):
            if found := download(image.build_id, kind, image.path, self._around):
                yield found.elf.blob


def _trim(by_pid: dict[int, T]) -> None:
    if len(by_pid) > _MAX_PROCESSES:
        del by_pid[next(iter(by_pid))]


def _identity(blob: Blob, by_build_id: bool) -> str:
    from dtl.binary.elf import ElfFile

    try:
        return ElfFile(blob).build_id if by_build_id else blob.digest
    except MALFORMED:
        return ""


def _survey(directories: Sequence[str]) -> dict[str, list[str]]:
    """The files in the user's folders, by build-id, so that their names do not matter."""
    from itertools import islice

    found: dict[str, list[str]] = {}
    for directory in directories:
        paths = (f"{folder}/{name}" for folder, _, names in os.walk(directory) for name in names)
        for path in islice(paths, _MAX_DIRECTORY_FILES):
            if file := open_regular(path):
                found.setdefault(_identity(file, True), []).append(path)
    return found


def _open_mapped(directory: str, root: Root | None, mapping: Mapping) -> File | None:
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


def _inner_path(pid: int, mapping: Mapping) -> str:
    """/proc spells the paths of a process under chroot from dtl's root, not from its own."""
    try:
        top = os.readlink(f"{proc_directory(pid)}/root").rstrip("/")
    except OSError:
        return mapping.file_path
    path = mapping.file_path
    return path.removeprefix(top) if path.startswith(f"{top}/") else path


def _read_status(pid: int) -> dict[str, list[str]]:
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            lines = os.fsdecode(file.read()).split("\n")
    except OSError:
        return {}
    return {key: value.split() for key, _, value in (line.partition(":") for line in lines)}


def _without_copies(found: list[Loaded], mappings: list[Mapping]) -> list[Loaded]:
    """V8 maps part of its code a second time. Only the loader's copy has the file's start."""
    starts = {(mapping.start, mapping.inode) for mapping in mappings if not mapping.offset}

    def whole(loaded: Loaded) -> bool:
        first = loaded.module.segments[0]
        return (loaded.bias + first.address - first.offset, loaded.mappings[0].inode) in starts

    complete = {loaded.module for loaded in found if whole(loaded)}
    return [loaded for loaded in found if loaded.module not in complete or whole(loaded)]


def _in_load_order(directory: str, found: list[Loaded]) -> list[Loaded]:
    program = _find_program(directory, found)
    if program is None:
        return found[::-1]
    module = program.module
    order: list[int] = module.attempt(
        "dynamic section", lambda: load_order(directory, module.elf, program.bias), []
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
