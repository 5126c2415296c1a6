"""The session's modules: one for each file, however many processes map it."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from dtl.base.errors import DtlError, Warn
from dtl.binary.debugfiles import Folders, Progress, Surroundings
from dtl.binary.elf import MAGIC
from dtl.binary.files import MALFORMED, Blob, File, Root, describe
from dtl.binary.link_map import (
    Loaded,
    in_load_order,
    inner_path,
    open_mapped,
    read_identity,
    without_copies,
)
from dtl.binary.mappings import Mapping, proc_directory, read_mappings
from dtl.binary.module import Module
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
        self._by_file: dict[tuple[int, int], tuple[File, Module]] = {}  # by what fstat says
        self._by_mapping: dict[tuple[int, int], Module] = {}  # by what the mapping says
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
        self.root(pid)
        found = in_load_order(proc_directory(pid), without_copies(found, mappings))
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
            if module is None or not module.open_path or module.elf.blob.rewritten():
                root = self.root(pid)
                file = open_mapped(proc_directory(pid), root, mapping)
                module = self._register(file, inner_path(pid, mapping), root) if file else None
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
        key = (file.status.st_dev, file.status.st_ino)
        known = self._by_file.get(key)
        if known and known[0].resume(file):
            return known[1]
        if len(self._open) % _SWEEP_EVERY == _SWEEP_EVERY - 1:
            self._sweep()
        module = self._make(file, path, root, ImageKind.FILE)
        if module:
            self._by_file[key] = (file, module)
        return module

    def _sweep(self) -> None:
        """A target that keeps loading new files must not use up dtl's descriptors."""
        try:
            mapped = {
                self._by_mapping.get((mapping.device, mapping.inode))
                for pid in self._scopes
                for mapping in read_mappings(pid)
            }
        except PermissionError:
            return
        for module in self._open:
            if module not in mapped and isinstance(module.elf.blob, File):
                module.elf.blob.rest(self._contents)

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


def _trim(by_pid: dict[int, T]) -> None:
    if len(by_pid) > _MAX_PROCESSES:
        del by_pid[next(iter(by_pid))]
