"""Lets a program's later runs load a library without a hold, once one run has shown that no probe
and no table waits for it. A build or a shell script loads the same few thousands of times."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from dtl.binary.go_module import is_go
from dtl.binary.module import Module
from dtl.binary.modules import Loaded
from dtl.collect.announcements import FileKeys
from dtl.ir.tree import Clause
from dtl.kernel.maps import Maps
from dtl.process.hooks import MOST_PASSED, PASSED
from dtl.providers.pid.process import fits
from dtl.providers.registry import follows_code

if TYPE_CHECKING:
    from dtl.collect.stacks import StackStore

_BY_MODULE = re.compile(r"(pid|line)(\d+|\$target|\*)")


def module_patterns(clauses: Sequence[Clause]) -> list[str] | None:
    """Those of the probes that can come with a library. None if any library could bring some."""
    descriptions = (each.description for clause in clauses for each in clause.enablings)
    wanted = [*filter(follows_code, descriptions)]
    if all(each.module and _BY_MODULE.fullmatch(each.provider) for each in wanted):
        return [each.module for each in wanted]
    return None


class Passing:
    """The same program must have had the library before, since tail calls are followed among the
    modules that some one process is known to have had."""

    def __init__(self, maps: Maps, patterns: Sequence[str]) -> None:
        self._maps, self._patterns = maps, patterns
        self._judged: set[tuple[Module, Module]] = set()
        self._count = 0

    def note(self, loaded: Sequence[Loaded], stacks: StackStore | None) -> None:
        """For a process that has just been caught up with."""
        if not loaded or not loaded[0].is_program:
            return
        program = loaded[0].module
        for library in (each.module for each in loaded[1:]):
            if (program, library) in self._judged or (stacks and not stacks.is_prepared(library)):
                continue
            self._judged.add((program, library))
            has_runtime = is_go(library.elf) or (stacks and stacks.runtimes_of(library))
            is_named = any(fits(library.name, library.path, each) for each in self._patterns)
            if not (has_runtime or is_named):
                self._pass(program, library)

    def clear(self) -> None:
        """Before modules are freed."""
        self._judged.clear()
        self._count = 0
        table = self._maps[PASSED]
        table.delete_many([key for key, _ in table.items()])

    def close(self) -> None:
        if "_keys" in vars(self):
            self._keys.close()

    @cached_property
    def _keys(self) -> FileKeys:
        return FileKeys()

    def _pass(self, program: Module, library: Module) -> None:
        first, second = files = program.elf.blob, library.elf.blob
        if any(each.descriptor < 0 or each.start or each.rewritten() for each in files):
            return
        own = self._keys.of(first.descriptor, 0)
        for segment in (each for each in library.segments if each.executable):
            key = self._keys.of(second.descriptor, segment.offset)
            if own and key and self._count < MOST_PASSED:
                self._count += 1
                self._maps[PASSED].update(own.pack() + key.pack(), b"\1")
