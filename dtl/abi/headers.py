"""dtl's C headers, which hold the one definition of every number and layout that Python shares.

    record = header("record.h")
    record["DTL_MAX_RECORD"]                                    # a #define or an enumerator
    record.struct("dtl_output").offset("drops")
    record.struct("dtl_header").codec("probe", "cpu").unpack(data)

A name that the C no longer has raises KeyError when the module that wants it is imported. Only
the plain C that dtl's headers use is understood, and a test holds all of it to a C compiler.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator

from dtl.abi.c_types import CType, Declarations
from dtl.base.errors import DtlError

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_MACHINE = os.uname().machine

INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_BY_MACHINE = re.compile(
    r"^#if(n?)def DTL_AARCH64\n(.*?)(?:^#else\n(.*?))?^#endif", re.MULTILINE | re.DOTALL
)
_DEFINE = re.compile(r"\n#define (\w+) ([^\n]+)")
_ENUM = re.compile(r"\nenum (?:(\w+) )?\{([^}]*)\}")
_AGGREGATE = re.compile(r"\n(?:struct|union) (\w+) \{(?:[^\n]*\};|.*?\n\};)", re.DOTALL)


@functools.cache
def include_folders() -> list[str]:
    """The `c` folder of every package and subpackage."""

    def search(folder: str, depth: int) -> Iterator[str]:
        for name in sorted(os.listdir(folder)):
            path = os.path.join(folder, name)
            if name == "c":
                yield path
            elif depth and name.isidentifier() and name != "__pycache__" and os.path.isdir(path):
                yield from search(path, depth - 1)

    return list(search(_PACKAGE, 2))


@functools.cache
def header_text(name: str) -> str:
    for folder in include_folders():
        if os.path.exists(path := os.path.join(folder, name)):
            with open(path, encoding="utf-8") as file:
                return file.read()
    raise DtlError(f"dtl's own file {name} is missing; install dtl again")


class Header:
    """What one header declares, with all that it includes."""

    def __init__(self, text: str, machine: str = _MACHINE) -> None:
        def chosen(branches: re.Match[str]) -> str:
            taken = (machine == "aarch64") != bool(branches[1])
            return branches[2] if taken else branches[3] or ""

        text = "\n" + _BY_MACHINE.sub(chosen, _COMMENT.sub(" ", text))
        included = [header(name, machine).declarations for name in INCLUDE.findall(text)]
        self.declarations: Declarations = Declarations(included)
        self._enums: dict[str, list[str]] = {}
        self.declarations.expressions.update(_DEFINE.findall(text))
        for tag, body in _ENUM.findall(text):
            self._enums[tag] = self.declarations.add_enum(body)
        self.declarations.aggregates.update((m[1], m[0]) for m in _AGGREGATE.finditer(text))

    def __getitem__(self, name: str) -> int:
        return self.declarations.number(name)

    def struct(self, tag: str) -> CType:
        """A struct or a union."""
        return self.declarations.aggregate(tag)

    def enum(self, tag: str) -> dict[str, int]:
        return {name: self[name] for name in self._enums[tag]}


@functools.cache
def header(name: str, machine: str = _MACHINE) -> Header:
    return Header(header_text(name), machine)
