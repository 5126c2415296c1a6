"""From a live process's mappings to the modules whose code they hold."""

from __future__ import annotations

import os
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence, Set
from functools import partial

from dtl.base.errors import Warn
from dtl.binary import identity
from dtl.binary.files import File, open_regular
from dtl.binary.link_map import has_content, inner_path, map_file, open_mapped
from dtl.binary.mappings import Mapping, read_memory, start_of_code
from dtl.binary.module import Module
from dtl.binary.module_files import ModuleFiles
from dtl.binary.moved_code import Home, MovedCode, home_of_program, replaced_code
from dtl.binary.roots import Roots, remember

_Key = tuple[object, ...]


class MappedModules:
    """Any thread may call it. A `directory` is the folder in /proc that shows the process."""

    def __init__(self, files: ModuleFiles, roots: Roots, warn: Warn) -> None:
        self._files, self._roots, self._warn = files, roots, warn
        self._lock = threading.Lock()
        self._known: dict[_Key, Module | None] = {}

    def module(self, pid: int, directory: str, mapping: Mapping) -> Module | None:
        """The module in the mapping's file."""
        if not mapping.inode:
            return None
        shared, own = _keys(pid, directory, mapping)
        with self._lock:
            for key in filter(self._known.__contains__, (shared, own)):
                module = self._known[key]
                if module is None or (module.open_path and not module.elf.blob.rewritten()):
                    return module
            file = self.open(pid, directory, mapping)
            if file is None:
                return None
            # Two processes can have different layers' versions of one file of an overlay.
            is_shared = (file.status.st_dev, file.status.st_ino) == shared[:2]
            is_shared = is_shared and not identity.on_overlay(file.descriptor)
            module = self.in_file(file, pid, mapping)
            remember(self._known, shared if is_shared else own, module)
            return module

    def forget(self, modules: Set[Module], gone: Set[int]) -> None:
        """Drops these modules, and what was known only of these pids."""
        with self._lock:
            self._known = {
                key: module
                for key, module in self._known.items()
                if module not in modules and not (isinstance(key[1], Mapping) and key[0] in gone)
            }

    def in_file(self, file: File, pid: int, mapping: Mapping) -> Module | None:
        root = self._roots.root(pid) or self._roots.root(os.getpid())
        return self._files.in_mapping(file, mapping, inner_path(pid, mapping), root)

    def open(self, pid: int, directory: str, mapping: Mapping) -> File | None:
        """The file of a mapping. For a member of an archive, that is the whole archive."""
        root = self._roots.root(pid)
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

    def replaced(
        self,
        pid: int,
        directory: str,
        mappings: Sequence[Mapping],
        module_of: Callable[[Mapping], Module | None],
    ) -> dict[Mapping, list[MovedCode]]:
        """The mappings that have taken the place of a module's code, and what each holds."""
        # A loader maps a file's data beside its code, so code that comes alone has been put there.
        with_data = {(each.inode, each.path) for each in mappings if not each.executable}
        strays = {
            mapping: module
            for mapping in mappings
            if mapping.executable and not mapping.is_kernels
            for module in [module_of(mapping)]
            if module is None or (mapping.inode, mapping.path) not in with_data
        }
        if not strays:
            return {}
        files = [each for each in mappings if each.inode and each not in strays]
        homes = dict.fromkeys(self._homes(pid, directory, list(strays), files))
        found = {}
        for mapping, module in strays.items():
            others = (home for home in homes if home.module is not module)
            if moved := replaced_code(mapping, others, partial(read_memory, directory)):
                found[mapping] = moved
        return found

    def _homes(
        self, pid: int, directory: str, strays: Sequence[Mapping], files: Sequence[Mapping]
    ) -> Iterator[Home]:
        """Moved code leaves its data beside it, and the kernel remembers a program's place."""
        places = {bisect_left(files, stray) for stray in strays}
        for neighbour in {each for n in places for each in files[max(n - 1, 0) : n + 1]}:
            if module := self.module(pid, directory, neighbour):
                yield from (Home(module, bias) for bias in module.biases(neighbour))
        if file := open_regular(f"{directory}/exe"):
            path = os.readlink(f"/proc/self/fd/{file.descriptor}")
            whole = Mapping(0, file.size, "r--p", 0, 0, file.status.st_ino, path)
            is_gone = all(each.path != path for each in files)
            if is_gone and (program := self.in_file(file, pid, whole)):
                yield from home_of_program(program, start_of_code(directory))


def _keys(pid: int, directory: str, mapping: Mapping) -> tuple[_Key, _Key]:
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
