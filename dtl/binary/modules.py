"""The session's modules: found by process, by path, or by the image that a frame names."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from functools import cached_property, partial
from itertools import accumulate
from typing import TYPE_CHECKING, Protocol

from dtl.base.errors import DtlError, Warn
from dtl.binary.debugfiles import Folders, Progress, Surroundings
from dtl.binary.files import Blob, File, Root
from dtl.binary.link_map import Loaded, in_load_order, without_copies
from dtl.binary.mapped_modules import MappedModules
from dtl.binary.mappings import Mapping, proc_directory, read_mappings, read_memory
from dtl.binary.module import Module
from dtl.binary.module_files import ModuleFiles
from dtl.binary.moved_code import Home, MovedCode, Sample, code_size, copied_code, replaced_code
from dtl.binary.roots import KEPT_DEAD, Roots, remember
from dtl.binary.symtab import Function
from dtl.config.options import Options
from dtl.model.frames import Image, ImageKind

if TYPE_CHECKING:
    from dtl.binary.perfmap import LivePerfMap
    from dtl.binary.stand_ins import StandIns

__all__ = ["Loaded", "Modules", "Names"]

_ANONYMOUS = "[anon]"
_VDSO = "[vdso]"
_MOST_STRANGERS_CODE = 32 << 20  # bytes


class Names(Protocol):
    def covering(self, address: int) -> Function | None: ...


def _no_progress(_: str) -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext()


class Modules:
    """Safe to call from several threads. A module stays usable until `close`."""

    def __init__(self, options: Options, warn: Warn) -> None:
        self.progress: Progress = _no_progress
        self.real_inode: Callable[[File], Hashable] = lambda file: file.identity
        self._warn = warn
        self._around = Surroundings(
            Folders(options.debugdir),
            warn,
            lambda work: self.progress(work),
            thorough=options.nolazy,
        )
        self._roots = Roots()
        self._files = ModuleFiles(self._around, self._mappings_in_use)
        self._mapped = MappedModules(self._files, self._roots, warn)
        self._lock = threading.RLock()
        self._by_image: dict[Image, Module | None] = {}
        self._unindexed: list[Module] = []  # not yet in _by_image, as that takes their digest
        self._listed = 0  # how many of the modules have been put in _unindexed
        self._perf_maps: dict[Image, LivePerfMap] = {}
        self._names: dict[Image, Names] = {}
        self._scopes: dict[int, tuple[Module, ...]] = {}  # by pid
        self._past_scopes: set[tuple[Module, ...]] = set()  # of processes that are forgotten
        self._adopted_scopes: set[tuple[Image, ...]] = set()
        self._scopes_of: dict[Image, set[tuple[Image, ...]]] = {}
        self._vdso: Module | None = None
        self._moment = threading.local()

    def __iter__(self) -> Iterator[Module]:
        """Every module met so far."""
        return iter(tuple(self._files.made))

    @cached_property
    def stand_ins(self) -> StandIns:
        from dtl.binary.stand_ins import StandIns

        return StandIns(self)

    # Live processes

    def loaded(self, pid: int) -> list[Loaded]:
        """A process's modules in the loader's order, the program first; none if it is gone."""
        if pid < 0:
            return [Loaded(each, 0, ()) for each in [self.stand_ins.module(pid)] if each]
        seen: dict[int, list[Loaded]] = getattr(self._moment, "loaded", {})
        if pid not in seen:
            seen[pid] = self._loaded_now(pid)
        return list(seen[pid])

    @contextlib.contextmanager
    def at_one_moment(self) -> Iterator[None]:
        """Within this, the calling thread finds each process's modules only once."""
        is_outermost = not hasattr(self._moment, "loaded") and not self._around.thorough
        if is_outermost:
            self._moment.loaded = {}
        try:
            yield
        finally:
            if is_outermost:
                del self._moment.loaded

    def _loaded_now(self, pid: int) -> list[Loaded]:
        mappings, directory = _readable_mappings(pid), proc_directory(pid)
        self.root(pid)
        code = {x: self._of_mapping(pid, directory, x) for x in mappings if x.executable}
        replaced = self._mapped.replaced(pid, directory, mappings, code.__getitem__)
        groups: dict[tuple[Module, int], list[Mapping]] = {}
        for mapping, module in code.items():
            if moved := replaced.get(mapping):
                for each in moved:
                    groups.setdefault((each.module, each.bias), []).append(mapping)
            elif module and (bias := module.bias(mapping)) is not None:
                groups.setdefault((module, bias), []).append(mapping)
        found = [Loaded(module, bias, tuple(held)) for (module, bias), held in groups.items()]
        found = in_load_order(directory, without_copies(found, mappings))
        self._extend_scope(pid, [loaded.module for loaded in found], ())
        return found

    def moved_code(self, pid: int, *, copies: bool = True) -> list[MovedCode]:
        """The modules' code that a process has in executable memory other than their files'.

        What has replaced a file's mapping is cheap to find. The `copies` at other addresses take
        a search of every module's code, for each anonymous mapping that holds any code.
        """
        mappings, directory = _readable_mappings(pid), proc_directory(pid)
        module_of = partial(self._of_mapping, pid, directory)
        replaced = self._mapped.replaced(pid, directory, mappings, module_of)
        found = [each for moved in replaced.values() for each in moved]
        others = [
            each
            for each in mappings
            if each.executable and not (each.is_kernels or each in replaced)
            if not module_of(each)
        ]
        if copies and others:
            modules = [loaded.module for loaded in self.loaded(pid)]
            for mapping in others:
                found += copied_code(mapping, modules, partial(read_memory, directory))
        return sorted(found, key=lambda each: each.start)

    def moved_into(self, pid: int, mapping: Mapping, sample: Sample) -> list[MovedCode]:
        """The modules' code in a mapping that a stack has met, and that may be gone by now."""
        directory = proc_directory(pid)
        memory = partial(read_memory, directory)
        with contextlib.suppress(DtlError):  # dtl may not look into the process
            loaded = self.loaded(pid) if sample.is_current(memory) else []
            for each in loaded:
                for held in (x for x in each.mappings if x.start <= sample.address < x.end):
                    if found := replaced_code(held, [Home(each.module, each.bias)], memory):
                        return found
            modules = [each.module for each in loaded]
            found = copied_code(mapping, modules, memory, sample.places(mapping, modules))
            if loaded and (found or sample.is_current(memory)):
                return found
        # Only the sample is left. A process that was brief may never have been looked into.
        others = self._files.made[::-1]
        sizes = accumulate(map(code_size, others))
        recent = [x for x, size in zip(others, sizes, strict=True) if size < _MOST_STRANGERS_CODE]
        for candidates in (self.scope(pid), recent):
            places = sample.places(mapping, candidates)
            if found := copied_code(mapping, candidates, sample.read, places):
                return found
        return []

    def of_mapping(self, pid: int, mapping: Mapping) -> Module | None:
        """The module that is really mapped, even if its path now leads elsewhere or nowhere."""
        return self._noted(pid, self._of_mapping(pid, proc_directory(pid), mapping))

    def _of_mapping(self, pid: int, directory: str, mapping: Mapping) -> Module | None:
        if mapping.is_vdso:
            return self.vdso() if mapping.start >> 32 else None  # a 32-bit process has another
        return self._mapped.module(pid, directory, mapping)

    def possible_files(self, pid: int, mapping: Mapping) -> Iterator[File]:
        """The files that a mapping, perhaps gone by now, may have been of; the likeliest first."""
        if file := self._mapped.open(pid, proc_directory(pid), mapping):
            yield file
        roots = dict.fromkeys((self.root(pid), self.root(os.getpid()), *self._roots.all()))
        yield from filter(None, (root.open(mapping.file_path) for root in roots if root))

    def of_file(self, file: File, pid: int, mapping: Mapping) -> Module | None:
        """The module in a process's mapping of this file: the file itself, or a member of it."""
        return self._noted(pid, self._mapped.in_file(file, pid, mapping))

    def of_path(self, path: str, pid: int | None = None) -> Module | None:
        """The module at a path in a process's root, or in dtl's own."""
        root = self.root(pid or os.getpid())
        path = path if pid else os.path.realpath(path)
        file = root.open(path) if root else None
        return self._files.of_file(file, path, root) if file else None

    def vdso(self) -> Module | None:
        """The kernel maps the same one into every process, so it is read from dtl's memory."""
        with self._lock:
            if self._vdso is None:
                for mapping in read_mappings(os.getpid()):
                    if mapping.is_vdso:
                        import ctypes

                        data = ctypes.string_at(mapping.start, mapping.end - mapping.start)
                        self._vdso = self._files.make(Blob(data), _VDSO, None, ImageKind.VDSO)
            return self._vdso

    def anonymous(self, pid: int) -> Image:
        """The image of a process's code that is in no module."""
        from dtl.binary.perfmap import LivePerfMap

        image = Image(ImageKind.ANONYMOUS, _ANONYMOUS, pid=pid)
        with self._lock:
            if image not in self._perf_maps and (view := self._roots.view(pid)):
                self._perf_maps[image] = LivePerfMap(*view, self._warn)
        return image

    def root(self, pid: int) -> Root | None:
        """The file system as a process sees it, or last saw it."""
        return self._roots.root(pid)

    # Scopes: the modules that share a process, which tell where a tail call can lead

    def scope(self, pid: int) -> tuple[Module, ...]:
        """Every module that a process is known to have had."""
        return self._scopes.get(pid, ())

    def scopes(self, image: Image) -> set[tuple[Image, ...]]:
        """For each process that had this image, all of its images, in the loader's order."""
        with self._lock:
            if image not in self._scopes_of:
                known = self._past_scopes.union(self._scopes.values())
                live = {tuple(each.image for each in scope) for scope in known}
                self._scopes_of[image] = {x for x in live | self._adopted_scopes if image in x}
            return self._scopes_of[image]

    def adopt_scope(self, scope: tuple[Image, ...]) -> None:
        with self._lock:
            self._adopted_scopes.add(scope)
            self._scopes_of.clear()

    def _noted(self, pid: int, module: Module | None) -> Module | None:
        if module and module not in self.scope(pid):
            self._extend_scope(pid, (), [module])
        return module

    def _extend_scope(self, pid: int, front: Sequence[Module], back: Sequence[Module]) -> None:
        """A module stays in its process's scope once unloaded, as old stacks may refer to it."""
        with self._lock:
            remember(self._scopes, pid, tuple(dict.fromkeys((*front, *self.scope(pid), *back))))
            self._scopes_of.clear()

    def _mappings_in_use(self) -> Iterator[Mapping]:
        for pid in tuple(self._scopes):
            yield from read_mappings(pid)
        if "stand_ins" in vars(self):
            yield from self.stand_ins.in_use()

    # Freeing

    def sizes(self) -> tuple[int, int]:
        """How many modules and processes it knows."""
        return len(self._files.made), max(len(self._scopes), len(self._roots))

    def in_use(self) -> set[Module]:
        """Those that a known process maps, or that must stay for another reason."""
        return self._files.in_use()

    def forget(self, modules: Set[Module], wanted: Set[Image]) -> None:
        """Lets go of these, and of processes that ended a while ago but for the `wanted` names."""
        gone = self._roots.forget_the_dead()
        self._mapped.forget(modules, gone)
        self._files.forget(modules)

        def without(scope: tuple[Module, ...]) -> tuple[Module, ...]:
            return tuple(each for each in scope if each not in modules)

        with self._lock:
            dead = [pid for pid in self._scopes if not os.path.exists(f"/proc/{pid}")]
            past = self._past_scopes.union(map(self._scopes.pop, dead[:-KEPT_DEAD]))
            self._past_scopes = set(filter(None, map(without, past)))
            self._scopes = {pid: without(scope) for pid, scope in self._scopes.items()}
            self._scopes_of.clear()
            for image in self._perf_maps.keys() - wanted:
                if not os.path.exists(f"/proc/{image.pid}"):
                    self._perf_maps.pop(image).close()
            self._by_image = {x: each for x, each in self._by_image.items() if each not in modules}
            self._unindexed, self._listed = [], 0

    # Images, of this session or of a recording

    def of_image(self, image: Image) -> Module | None:
        """The module of an image. One from a recording is sought by its build-id or content."""
        if image.kind not in (ImageKind.FILE, ImageKind.VDSO):
            return None
        with self._lock:
            fresh = self._files.made[self._listed :]
            self._unindexed += fresh
            self._listed += len(fresh)
            while image not in self._by_image and self._unindexed:
                module = self._unindexed.pop()
                self._by_image[module.image] = self._by_image.get(module.image) or module
            if image not in self._by_image:
                from dtl.binary.recorded import find_recorded

                blob = find_recorded(image, self._around)
                self._by_image[image] = self._stand_in(blob, image) if blob else None
            return self._by_image[image]

    def names(self, image: Image) -> Names | None:
        """Where the names come from for code that has no file."""
        return self._names.get(image) or self._perf_maps.get(image)

    def set_names(self, image: Image, names: Names) -> None:
        self._names[image] = names

    def adopt_vdso(self, image: Image, content: bytes) -> None:
        """Makes a recorded vDSO the module of its image."""
        with self._lock:
            self._by_image[image] = self._stand_in(Blob(content), image)

    def _stand_in(self, blob: Blob, image: Image) -> Module | None:
        """A module that answers to a recorded image, though it may be another copy of it."""
        module = self._files.make(blob, image.path, self.root(os.getpid()), image.kind)
        if module:
            module.image = image
        return module

    def close(self) -> None:
        with self._lock:
            self._files.close()
            for perf_map in self._perf_maps.values():
                perf_map.close()
            self._roots.close()


def _readable_mappings(pid: int) -> list[Mapping]:
    try:
        return read_mappings(pid)
    except PermissionError:
        raise DtlError(
            f"not allowed to inspect process {pid}; run as root, or with CAP_SYS_PTRACE"
        ) from None
