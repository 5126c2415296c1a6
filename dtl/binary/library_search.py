"""The file of a library that a process has yet to load, sought where its loader would look."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from dtl.binary.files import MALFORMED, Root
from dtl.binary.mappings import proc_directory
from dtl.binary.module import Module
from dtl.binary.modules import Modules

_DT_RPATH, _DT_RUNPATH = 15, 29
_LARGEST_LIST = 16 << 20  # bytes of a loader's cache, or of an environment
_DEFAULT_FOLDERS = ("/lib", "/usr/lib", "/usr/local/lib", "/lib64", "/usr/lib64")


def find_library(modules: Modules, pid: int, pattern: str, folders: Sequence[str]) -> Module | None:
    """The first that fits a description's module. `folders` are the user's, and come first."""
    loaded, root = modules.loaded(pid), modules.root(pid)
    if not (loaded and root and pattern.strip("*?")) or pattern == "a.out":
        return None
    program = loaded[0].module
    for path in _fitting(pattern, (f"{each}/{name}" for each in folders for name in _list(each))):
        if (found := modules.of_path(path)) and _can_load(found, program):
            return found
    paths = [pattern] if "/" in pattern else _fitting(pattern, _paths(pid, program, root))
    for path in paths:
        if (found := modules.of_path(path, pid)) and _can_load(found, program):
            return found
    return None


def _can_load(library: Module, program: Module) -> bool:
    return library.machine == program.machine and library.elf.position_independent


def _fitting(pattern: str, paths: Iterator[str]) -> Iterator[str]:
    for path in paths:
        name = os.path.basename(path)
        if ".so" in name and (fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")):
            yield path


def _list(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def _paths(pid: int, program: Module, root: Root) -> Iterator[str]:
    """Plug-ins are often opened by a path, so also beside the program and in its directory."""
    directory, home = proc_directory(pid), os.path.dirname(program.path)
    lists = [*_run_paths(program, _DT_RPATH), *_library_path(directory)]
    lists += _run_paths(program, _DT_RUNPATH)
    folders = [re.sub(r"\$\{?ORIGIN\}?", lambda _: home, f) for x in lists for f in x.split(":")]
    current = "/"
    with suppress(OSError):
        current = os.readlink(f"{directory}/cwd")

    def within(wanted: Sequence[str]) -> Iterator[str]:
        for folder in dict.fromkeys(os.path.join(current, each) for each in wanted):
            yield from (os.path.join(folder, name) for name in _list(f"{directory}/root{folder}"))

    yield from within([*folders, home, current])
    if (cache := root.open("/etc/ld.so.cache")) and cache.size <= _LARGEST_LIST:
        with suppress(*MALFORMED):
            yield from map(os.fsdecode, re.findall(rb"/[^\0]+", cache.read(0, cache.size)))
    yield from within(_DEFAULT_FOLDERS)


def _run_paths(program: Module, tag: int) -> tuple[str, ...]:
    return program.attempt("dynamic section", lambda: program.elf.dynamic_strings(tag), ())


def _library_path(directory: str) -> list[str]:
    try:
        with open(f"{directory}/environ", "rb") as file:
            found = re.findall(rb"(?:^|\0)LD_LIBRARY_PATH=([^\0]*)", file.read(_LARGEST_LIST))
    except OSError:
        return []
    return list(map(os.fsdecode, found))
