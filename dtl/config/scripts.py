"""The forms in which a session takes its scripts and options."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from dtl.base.source import Source, read_script
from dtl.base.tuples import NamedTuple
from dtl.config.options import Options


class Script(NamedTuple):
    """D text, and what messages call it."""

    text: str
    name: str = "<script>"
    last_field: str = "name"  # of a short description: provider, module, function or name
    is_file: bool = False

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Script:
        source = read_script(os.fspath(path))
        return cls(source.text, source.name, is_file=True)

    @property
    def source(self) -> Source:
        return Source(self.name, self.text, self.is_file)


OneScript = str | os.PathLike[str] | Script
Setting = str | int | bool


def as_scripts(given: OneScript | Sequence[OneScript]) -> list[Script]:
    """A string is D text, and a path is a file of it."""
    if isinstance(given, Script):
        return [given]
    if isinstance(given, str):
        return [Script(given)]
    if isinstance(given, os.PathLike):
        return [Script.read(given)]
    return [script for each in given for script in as_scripts(each)]


def as_options(given: Options | Mapping[str, Setting]) -> Options:
    if isinstance(given, Options):
        return given
    options = Options()
    for name, value in given.items():
        options = options.set(name, str(value))
    return options
