"""The session's modules: one for each file, however many processes map it."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from dtl.base.errors import DtlError, Warn
from dtl.binary import identity
from dtl.binary.debugfiles import Folders, Progress, Surroundings
from dtl.binary.elf import MAGIC
from dtl.binary.files import MALFORMED, Blob, File, Root, describe, open_regular
from dtl.binary.link_map import (
    Loaded,
    has_content,
    in_load_order,
    inner_path,
    map_file,
    open_mapped,
    read_identity,
    without_copies,
)
from dtl.binary.mappings import Mapping, proc_directory, read_mappings, read_memory, start_of_code
from dtl.binary.module import Module
from dtl.binary.moved_code import Home, MovedCode, copied_code, home_of_program, replaced_code
from dtl.binary.symtab import Function
from dtl.config.options import Options
from dtl.model.frames import Image, ImageKind

if TYPE_CHECKING:
    from dtl.binary.perfmap import LivePerfMap

__all__ = ["Loaded", "Modules", "Names"]

_ANONYMOUS = "[anon]"
_VDSO = "[vdso]"
_SWEEP_EVERY = 128  # new files
_MAX_PROCESSES = 1 << 14

K = TypeVar("K")
T = TypeVar("T")


class Names(Protocol):
    def covering(self, address: int) -> Function | None: ...


class _Process(NamedTuple):
    """What is still needed of a process once it has gone."""

    root: Root
    own_pid: int
    users: tuple[int, ...]


def _no_progress(_: str) -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext()


class Modules:
    """Safe to call from several threads. A module stays usable until `close`."""

    def __init__(self, options: Options, warn: Warn) -> None:
        self.progress: Progress = _no_progress
        self._warn = warn
        self._around = Surroundings(
            Folders(options.debugdir), warn, lambda work: self.progress(work)
        )
        self._lock = threading.RLock()
        self._open: list[Module] = []
        self._by_file: dict[tuple[object, ...], list[tuple[File, Module]]] = {}  # by identity
        self._by_mapping: dict[tuple[object, ...], Module | None] = {}  # by _mapping_keys
        self._by_image: dict[Image, Module | None] = {}
        self._unindexed: list[Module] = []  # not yet in _by_image, as that takes their digest
        self._roots: dict[tuple[int, int, int], Root] = {}
        self._processes: dict[int, _Process] = {}
        self._perf_maps: dict[Image, LivePerfMap] = {}
        self._names: dict[Image, Names] = {}
        self._scopes: dict[int, tuple[Module, ...]] = {}  # by pid
        self._adopted_scopes: set[tuple[Image, ...]] = set()
        self._scopes_of: dict[Image, set[tuple[Image, ...]]] = {}
        self._vdso: Module | None = None
        self._contents: dict[bytes, bytes] = {}

    def __iter__(self) -> Iterator[Module]:
        """Every module met so far."""
        with self._lock:
            return iter(tuple(self._open))

    # Live processes

    def loaded(self, pid: int) -> list[Loaded]:
        """A process's modules in the loader's order, the program first; none if it is gone."""
        mappings, directory = _readable_mappings(pid), proc_directory(pid)
        self.root(pid)
        replaced = self._replaced(pid, directory, mappings)
        groups: dict[tuple[Module, int], list[Mapping]] = {}
        for mapping in (each for each in mappings if each.executable):
            if moved := replaced.get(mapping):
                for each in moved:
                    groups.setdefault((each.module, each.bias), []).append(mapping)
                continue
            module = self._of_mapping(pid, directory, mapping)
            if module and (bias := module.bias(mapping)) is not None:
                groups.setdefault((module, bias), []).append(mapping)
        found = [Loaded(module, bias, tuple(held)) for (module, bias), held in groups.items()]
        found = without_copies(found, mappings)
        found = in_load_order(directory, found, _program(directory, found))
        self._extend_scope(pid, [loaded.module for loaded in found], ())
        return found

    def moved_code(self, pid: int, *, copies: bool = True) -> list[MovedCode]:
        """The modules' code that a process has in executable memory other than their files'.

        What has replaced a file's mapping is cheap to find. The `copies` at other addresses take
        a search of every module's code, for each anonymous mapping that holds any code.
        """
        mappings, directory = _readable_mappings(pid), proc_directory(pid)
        replaced = self._replaced(pid, directory, mappings)
        found = [each for moved in replaced.values() for each in moved]
        others = [each for each in mappings if _is_foreign(each) and each not in replaced]
        if copies and others:
            modules = [loaded.module for loaded in self.loaded(pid)]
            for mapping in others:
                if not self._of_mapping(pid, directory, mapping):
                    found += copied_code(mapping, modules, partial(read_memory, directory))
        return sorted(found, key=lambda each: each.start)

    def _replaced(
        self, pid: int, directory: str, mappings: Sequence[Mapping]
    ) -> dict[Mapping, list[MovedCode]]:
        """The mappings that have taken the place of a module's code, and what each holds."""
        found = {}
        for index, mapping in enumerate(mappings):
            homes = self._homes(pid, directory, mappings, index) if mapping.executable else []
            if moved := replaced_code(mapping, homes, partial(read_memory, directory)):
                found[mapping] = moved
        return found

    def homes(self, pid: int, mapping: Mapping) -> list[Home]:
        """The modules whose code a mapping of a live process may have replaced."""
        with contextlib.suppress(PermissionError):
            mappings = read_mappings(pid)
            for index, each in enumerate(mappings):
                if each.start <= mapping.start < each.end:
                    return self._homes(pid, proc_directory(pid), mappings, index)
        return []

    def _homes(
        self, pid: int, directory: str, mappings: Sequence[Mapping], index: int
    ) -> list[Home]:
        """A module leaves its data beside its code, and the kernel remembers a program's place."""
        mapping = mappings[index]
        beside = [*mappings[max(index - 1, 0) : index], *mappings[index + 1 : index + 2]]
        is_alone = not any(each.path == mapping.path for each in beside)
        if not (_is_foreign(mapping) or (mapping.inode and is_alone)):
            return []
        homes = []
        for side in (reversed(mappings[:index]), iter(mappings[index + 1 :])):
            others = (x for x in side if x.inode and x.path != mapping.path)
            # Skip the other parts of the same move.
            neighbour = next((x for x in others if x.has_name or not x.executable), None)
            module = neighbour and self._of_mapping(pid, directory, neighbour)
            if neighbour and module:
                homes += [Home(module, bias) for bias in module.biases(neighbour)]
        if _is_foreign(mapping) and (file := open_regular(f"{directory}/exe")):
            path = os.readlink(f"/proc/self/fd/{file.descriptor}")
            if path != mapping.path:
                whole = Mapping(0, file.size, "r--p", 0, 0, file.status.st_ino, path)
                if program := self.of_file(file, pid, whole):
                    homes += home_of_program(program, start_of_code(directory))
        return homes

    def of_mapping(self, pid: int, mapping: Mapping) -> Module | None:
        """The module that is really mapped, even if its path now leads elsewhere or nowhere."""
        module = self._of_mapping(pid, proc_directory(pid), mapping)
        self.note(pid, module)
        return module

    def note(self, pid: int, module: Module | None) -> None:
        """Records that a process has a module, which tells where its tail calls can lead."""
        if module and module not in self._scopes.get(pid, ()):
            self._extend_scope(pid, (), [module])

    def scope(self, pid: int) -> tuple[Module, ...]:
        """Every module that a process is known to have had."""
        return self._scopes.get(pid, ())

    def _of_mapping(self, pid: int, directory: str, mapping: Mapping) -> Module | None:
        if mapping.is_vdso:
            return self.vdso() if mapping.start >> 32 else None  # a 32-bit process has another
        if not mapping.inode:
            return None
        shared, own = _mapping_keys(pid, directory, mapping)
        with self._lock:
            for key in filter(self._by_mapping.__contains__, (shared, own)):
                module = self._by_mapping[key]
                if module is None or (module.open_path and not module.elf.blob.rewritten()):
                    return module
            file = self.open_mapped(pid, mapping)
            if file is None:
                return None
            # Two processes can have different layers' versions of one file of an overlay.
            is_shared = shared and not identity.on_overlay(file.descriptor)
            is_shared = is_shared and (file.status.st_dev, file.status.st_ino) == shared[:2]
            module = self._by_mapping[shared if is_shared else own] = self.of_file(
                file, pid, mapping
            )
            _trim(self._by_mapping)
            return module

    def open_mapped(self, pid: int, mapping: Mapping) -> File | None:
        """The file of a mapping. For a member of an archive, that is the whole archive."""
        directory, root = proc_directory(pid), self.root(pid)
        file = open_mapped(directory, root, mapping)
        if file is None or not identity.on_overlay(file.descriptor):
            return file
        from dtl.binary import overlays

        if overlays.is_mapped(directory, mapping, file) is not False:
            return file
        if lower := overlays.lower_file(directory, root, mapping):
            return lower
        self._warn(
            f"{mapping.file_path} was copied to its overlay's upper layer after process {pid} had"
            " mapped it, and the original is out of reach, so probes in it cannot fire"
        )
        return file if has_content(directory, mapping, file) else None

    def of_file(self, file: File, pid: int, mapping: Mapping) -> Module | None:
        """The module in a mapping of this file: the file itself, or a member of it."""
        path, root = inner_path(pid, mapping), self.root(pid) or self.root(os.getpid())
        size = mapping.end - mapping.start
        with self._lock:
            module = self._register(file.part(0, file.size), path, root)
            held = module.segments if module else ()
            if any(
                s.offset < mapping.offset + size
                and mapping.offset < s.offset + s.file_size
                and s.executable >= mapping.executable
                for s in held
            ):
                return module
            from dtl.binary.archives import member_at

            if member := member_at(file, mapping.offset, size):
                return self._register(file.part(member.start, member.size), member.path(path), root)
            return module

    def _extend_scope(self, pid: int, front: Sequence[Module], back: Sequence[Module]) -> None:
        """A module stays in its process's scope once unloaded, as old stacks may refer to it."""
        with self._lock:
            self._scopes[pid] = tuple(dict.fromkeys((*front, *self._scopes.pop(pid, ()), *back)))
            _trim(self._scopes)
            self._scopes_of.clear()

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
        """The image of a process's code that is in no module."""
        from dtl.binary.perfmap import LivePerfMap

        image = Image(ImageKind.ANONYMOUS, _ANONYMOUS, pid=pid)
        with self._lock:
            if image not in self._perf_maps and (process := self._process(pid)):
                self._perf_maps[image] = LivePerfMap(*process, self._warn)
        return image

    def root(self, pid: int) -> Root | None:
        """The file system as a process sees it, or last saw it."""
        with self._lock:
            process = self._process(pid)
        return process.root if process else None

    def _process(self, pid: int) -> _Process | None:
        directory = proc_directory(pid)
        namespace = f"{directory}/ns/mnt"
        with contextlib.suppress(OSError):
            top, mounts = os.stat(f"{directory}/root"), os.stat(namespace).st_ino
            key = (top.st_dev, top.st_ino, mounts)
            if key not in self._roots:
                foreign = mounts != os.stat("/proc/self/ns/mnt").st_ino
                self._roots[key] = Root(f"{directory}/root", namespace if foreign else None)
            self._processes[pid] = _Process(self._roots[key], *read_identity(pid))
            _trim(self._processes)
        return self._processes.get(pid)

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
            if image not in self._scopes_of:
                live = {tuple(each.image for each in scope) for scope in set(self._scopes.values())}
                self._scopes_of[image] = {x for x in live | self._adopted_scopes if image in x}
            return self._scopes_of[image]

    def adopt_scope(self, scope: tuple[Image, ...]) -> None:
        with self._lock:
            self._adopted_scopes.add(scope)
            self._scopes_of.clear()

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
        for known, module in self._by_file.get(file.identity, ()):
            if known.resume(file):
                return module
        if len(self._open) % _SWEEP_EVERY == _SWEEP_EVERY - 1:
            self._sweep()
        made = self._make(file, path, root, ImageKind.FILE)
        if made:
            self._by_file.setdefault(file.identity, []).insert(0, (file, made))
        return made

    def _sweep(self) -> None:
        """A target that keeps loading new files must not use up dtl's descriptors."""
        try:
            mapped = {(m.inode, m.file_path) for pid in self._scopes for m in read_mappings(pid)}
        except PermissionError:
            return
        # It does no harm to keep a file open because another has its number or its path.
        inodes, paths = {inode for inode, _ in mapped}, {path for _, path in mapped}
        for module in self._open:
            file = module.elf.blob
            if isinstance(file, File) and not (
                file.status.st_ino in inodes or module.path in paths
            ):
                file.release(self._contents)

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
        from dtl.binary.recorded import find_recorded

        blob = find_recorded(image, self._around)
        return self._stand_in(blob, image) if blob else None


def _readable_mappings(pid: int) -> list[Mapping]:
    try:
        return read_mappings(pid)
    except PermissionError:
        raise DtlError(
            f"not allowed to inspect process {pid}; run as root, or with CAP_SYS_PTRACE"
        ) from None


def _is_foreign(mapping: Mapping) -> bool:
    """Whether it is code in memory that the process itself may have filled."""
    is_kernels = mapping.path in ("[vdso]", "[vsyscall]", "[uprobes]", "[uprobes-trampoline]")
    return mapping.executable and not (mapping.has_name or is_kernels)


def _mapping_keys(
    pid: int, directory: str, mapping: Mapping
) -> tuple[tuple[object, ...], tuple[object, ...]]:
    """Keys for a mapping's module: one that any process can share, if there is one, and its own.

    The device and inode in /proc/PID/maps would not do: several files can have the same.
    """
    try:
        status = os.stat(map_file(directory, mapping))
    except OSError:
        return (), (pid, mapping)
    file = (status.st_dev, status.st_ino)
    part = (mapping.path, mapping.offset, mapping.executable)
    return (*file, identity.version(status), *part), (pid, mapping, *file)


def _program(directory: str, found: Sequence[Loaded]) -> Module | None:
    """The module that exec was given: the one whose code is where exec put it."""
    start = start_of_code(directory)
    return next((x.module for x in found if Home(*x[:2]) in home_of_program(x.module, start)), None)


def _trim(table: dict[K, T]) -> None:
    if len(table) > _MAX_PROCESSES:
        del table[next(iter(table))]
