"""The D library. It is parsed, and each of its definitions checked, only when a name needs it."""

from __future__ import annotations

import functools
import re

from dtl.base.source import Source
from dtl.check.checker import Checker
from dtl.check.definitions import Definitions, defined_names
from dtl.config.options import Options
from dtl.lang import syntax as s
from dtl.lang import types as t
from dtl.lang.diagnostics import CompileError
from dtl.lang.macros import Arguments
from dtl.lang.parser import parse_script
from dtl.lang.pragmas import Pragmas


class Library:
    def __init__(self, checker: Checker, definitions: Definitions) -> None:
        self._checker = checker
        self._definitions = definitions

    def consult(self, name: str) -> None:
        """Defines a name, a tag or "translator [from] TYPE", if the library has it."""
        loaded, word = self._checker.namespace.from_library, name.split()[-1]
        for part, text in enumerate(self._checker.world.library()):
            if word not in text or word not in _words(text):
                continue
            for definition in _index(text).get(name, ()):
                if (part, definition.span.start) not in loaded:
                    loaded[part, definition.span.start] = name
                    self._definitions.define(definition)


@functools.cache
def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", re.sub(r"(?s)/\*.*?\*/", "", text)))


@functools.cache
def _index(text: str) -> dict[str, list[s.Definition]]:
    pragmas = Pragmas(Options(), Arguments(()))
    script, diagnostics = parse_script(Source("the D library", text), pragmas, t.TYPEDEFS)
    if diagnostics:
        raise CompileError(diagnostics)
    index: dict[str, list[s.Definition]] = {}
    translators = [each for each in script.definitions if isinstance(each, s.Translator)]
    for definition in script.definitions:
        names = list(defined_names(definition))
        for name in names:
            index.setdefault(name, []).append(definition)
            index[f"translator {name}"] = [
                translator for translator in translators if translator.output.span.text in names
            ]
    for each in translators:  # those to another file's type are found by their input
        if each.output.span.text not in index:
            source = each.input.span.text.rstrip(" *")
            index.setdefault(f"translator from {source}", []).append(each)
    return index
