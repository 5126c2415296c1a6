"""One module for each file, or member of an archive, however often it is opened."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Set

from dtl.binary.debugfiles import Surroundings
from dtl.binary.elf import MAGIC
from dtl.binary.files import MALFORMED, Blob, File, Root, describe
from dtl.binary.mappings import Mapping
from dtl.binary.module import Module
from dtl.model.frames import ImageKind

_SWEEP_EVERY = 128  # new files
_VERSIONS_A_PATH = 16  # containers can each have another file there


class ModuleFiles:
    """Any thread may call it. A module stays usable until `close`, even once it is forgotten."""

    def __init__(self, around: Surroundings, in_use: Callable[[], Iterable[Mapping]]) -> None:
        """`in_use` gives the mappings whose files must stay open."""
        self.made: list[Module] = []
        self._around, self._in_use = around, in_use
        self._lock = threading.RLock()
        self._by_identity: dict[tuple[object, ...], list[tuple[File, Module]]] = {}
        self._contents: dict[bytes, bytes] = {}

    def of_file(self, file: File, path: str, root: Root | None) -> Module | None:
        with self._lock:
            for known, module in self._by_identity.get(file.identity, ()):
                if known.resume(file):
                    return module
            if len(self.made) % _SWEEP_EVERY == _SWEEP_EVERY - 1:
                self._sweep()
            made = self.make(file, path, root, ImageKind.FILE)
            if made:
                self._by_identity.setdefault(file.identity, []).insert(0, (file, made))
            return made

    def in_mapping(
        self, file: File, mapping: Mapping, path: str, root: Root | None
    ) -> Module | None:
        """The module in a mapping of this file: the file itself, or a member of it."""
        module = self.of_file(file.part(0, file.size), path, root)
        if not mapping.executable:
            return module  # a search of every data file for members would be slow
        start, size = mapping.offset, mapping.end - mapping.start
        if module and any(s.executable and s.overlaps(start, size) for s in module.segments):
            return module
        from dtl.binary.archives import member_at

        if member := member_at(file, start, size):
            return self.of_file(file.part(member.start, member.size), member.path(path), root)
        return module

    def make(self, blob: Blob, path: str, root: Root | None, kind: ImageKind) -> Module | None:
        """A new module, whether or not there is one with this content."""
        try:
            if blob.read(0, min(blob.size, len(MAGIC))) != MAGIC:
                return None  # JIT compilers map plain files as code
            if isinstance(blob, File):
                blob.snapshot()
            module = Module(blob, path, self._around._replace(root=root), kind)
        except MALFORMED as error:
            self._around.warn(f"cannot read {path}: {describe(error)}")
            return None
        self.made.append(module)
        return module

    def in_use(self) -> set[Module]:
        """Those that are mapped, and those that could not be had again from a mapping."""
        with self._lock:
            versions = list(self._by_identity.values())
            mapped = self._mapped()
            others = set(self.made).difference(x for each in versions for _, x in each)
            # A file that is rebuilt leaves older versions with the same inode.
            return others | {each[0][1] for each in versions if mapped(each[0][1])}

    def forget(self, modules: Set[Module]) -> None:
        """A large file's descriptor closes only once nothing refers to its module."""
        with self._lock:
            for file in (each.elf.blob for each in modules):
                if isinstance(file, File):
                    file.release({})
            self.made = [each for each in self.made if each not in modules]
            self._by_identity = {
                identity: kept
                for identity, versions in self._by_identity.items()
                if (kept := [each for each in versions if each[1] not in modules])
            }
            self._contents.clear()

    def close(self) -> None:
        with self._lock:
            for module in self.made:
                module.close()

    def _sweep(self) -> None:
        """A target that keeps loading new files must not use up dtl's descriptors."""
        mapped = self._mapped()
        for module in self.made:
            if isinstance(file := module.elf.blob, File) and not mapped(module):
                file.release(self._contents)

    def _mapped(self) -> Callable[[Module], bool]:
        """Tells whether a module may be mapped. On an overlay only the path can show that."""
        try:
            mapped = list(self._in_use())
        except PermissionError:
            return lambda _: True
        inodes, paths = {each.inode for each in mapped}, {each.file_path for each in mapped}
        files = [(each, blob) for each in self.made if isinstance(blob := each.elf.blob, File)]
        found = {each for each, file in files if file.status.st_ino in inodes}
        latest: dict[str, list[Module]] = {}
        for each, _ in files:
            latest.setdefault(each.path, []).append(each)
        found.update(x for path in paths for x in latest.get(path, [])[-_VERSIONS_A_PATH:])
        return found.__contains__
