"""The names that completion draws on: the target's, the providers' and the script's."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress

from dtl.abi.scope import Extent
from dtl.base.errors import DtlError
from dtl.base.tuples import NamedTuple
from dtl.binary import columns
from dtl.binary.module import Module
from dtl.binary.usdt import read_notes
from dtl.ir.tree import If, Jump, Loop, Variable
from dtl.lang.types import Array, Pointer, Struct, Type
from dtl.providers.base import Description, Probe
from dtl.providers.by_file import stand_ins
from dtl.providers.line.matching import source_files, source_names
from dtl.providers.pid.names import function_names, is_glob, needs_quotes
from dtl.providers.pid.process import Process, split_provider
from dtl.providers.registry import provider_names
from dtl.repl.fuzzy import LIMIT, Names
from dtl.repl.worksheet import Worksheet
from dtl.session import Session
from dtl.symbols.demangle import qualified_name
from dtl.tools.lookup import Spec, find_bodies
from dtl.tools.source import read_source

_MOST_ASKED = 20  # probes, for their variables
_PLAIN_NAME = re.compile(r"[\w.]+", re.ASCII)


class Choice(NamedTuple):
    name: str
    note: str = ""


_WHOLE_DESCRIPTIONS = (
    Choice("BEGIN", "once, when the clause is entered"),
    Choice("END", "once, when the session ends"),
    Choice("ERROR", "after a run-time fault"),
    Choice("tick-1s", "a timer, on one CPU"),
    Choice("profile-997", "a sample of every CPU, 997 times a second"),
    Choice("wall-97", "every thread of the targets, running or asleep, 97 times a second"),
)
_PID_NAMES = (
    Choice("entry", "arg0... are the arguments"),
    Choice("return", "arg1 is the value"),
    Choice("inline", "at each inlined copy"),
)


def _struct_in(type: Type | None) -> Struct | None:
    while isinstance(type, Pointer | Array):
        type = type.target if isinstance(type, Pointer) else type.element
    return type if isinstance(type, Struct) else None


def _readable_names(module: Module) -> list[str]:
    def build() -> bytes:
        return columns.pack_strings(function_names(module))

    return columns.strings(module.cached("completions", module.debug_key, build))


class Catalog:
    """Safe to use beside the thread that `preload` starts."""

    def __init__(self, session: Session, worksheet: Worksheet) -> None:
        self._session, self._worksheet = session, worksheet
        self._indexes: dict[Module, Names] = {}
        self._demangled: set[Module] = set()
        self._locks: dict[Module, threading.Lock] = {}
        self._listed: dict[tuple[str, tuple[int, ...]], list[Probe]] = {}

    def preload(self) -> None:
        """Index the target's functions in the background, so that no keystroke waits for that."""
        threading.Thread(target=self.load, daemon=True).start()

    def load(self) -> None:
        """Demangling a large program takes seconds, so its raw names are searched meanwhile."""
        with suppress(DtlError, OSError, ValueError):  # the session closed meanwhile
            modules = self._modules("pid$target", "")
            for module in modules:
                self._index(module)
            for module in (each for each in modules if each not in self._demangled):
                self._demangled.add(module)
                self._indexes[module] = Names(_readable_names(module))

    def _index(self, module: Module) -> Names:
        with self._locks.setdefault(module, threading.Lock()):
            if module not in self._indexes:
                self._indexes[module] = Names(function_names(module, nodemangle=True))
            return self._indexes[module]

    def _modules(self, provider: str, pattern: str) -> list[Module]:
        context = self._session.context
        pids = split_provider(provider, context)[1][:1]
        if provider == "pid*" and pattern and not is_glob(pattern):
            pattern = pattern.strip('"')
            pids = (stand_ins(Description(provider, pattern, "", ""), context) or pids)[:1]
        return [m for pid in pids for m in Process(pid, context).modules(pattern) if m.open_path]

    # Probe descriptions

    @staticmethod
    def is_pid(provider: str) -> bool:
        return bool(re.fullmatch(r"pid(\$target|\d+|\*)", provider))

    @staticmethod
    def is_line(provider: str) -> bool:
        return bool(re.fullmatch(r"line(\$target|\d+)", provider))

    def sources(self, provider: str, pattern: str, *file: str, word: str) -> Iterator[Choice]:
        """The line provider's files; or after one, its lines, each with its text."""
        for module in self._modules(provider, pattern):
            if not file:
                yield from self._files(module, word)
            elif not is_glob(file[0]):
                for found in source_files(module, file[0].strip('"')):
                    roots = map(self._session.context.modules.root, self._session.targets)
                    text = read_source(next(roots, None), found.path)
                    for number in sorted(found.lines):
                        yield Choice(
                            str(number), " ".join("".join(text[number - 1 : number]).split())
                        )

    def _files(self, module: Module, word: str) -> Iterator[Choice]:
        """Only once a whole base name is typed are its files told apart, which takes longer."""
        names = source_names(module)
        titles = [each.title for each in source_files(module, word)] if word in names else []
        for name in (*titles, *(each for each in names if each != word)):
            is_quoted = needs_quotes(name) or word.startswith('"')
            yield Choice(f'"{name}"' if is_quoted else name, module.name)

    def functions(self, provider: str, pattern: str, word: str) -> list[Choice]:
        """The pid provider's functions that best fit a word."""
        modules = self._modules(provider, pattern)
        found = [
            (*match, m.name) for m in modules for match in self._index(m).search(word.strip('"'))
        ]
        found.sort(key=lambda match: (match[0], len(match[1])))
        homes: dict[str, str] = {}
        for _, symbol, module in found[:LIMIT]:
            name = qualified_name(symbol)
            homes.setdefault(name if _PLAIN_NAME.fullmatch(name) else f'"{name}"', module)
        return [Choice(*each) for each in homes.items()]

    def field(self, earlier: Sequence[str]) -> list[Choice]:
        """What can follow these fields of a description; for pid's functions, see `functions`."""
        if not earlier:
            return list(self._providers())
        is_watch = re.fullmatch(r"watch(\$target|\d+)", earlier[0])
        if is_watch and len(earlier) == 2:
            listed = self._probes(f"{earlier[0]}:{earlier[1]}:*:write")
            names = ((probe.function, probe.module) for probe in listed)
            return [Choice(n if _PLAIN_NAME.fullmatch(n) else f'"{n}"', home) for n, home in names]
        if is_watch and len(earlier) > 2:
            return [
                Choice("write", "args[1] became args[0]"),
                Choice("access", "a read or a write"),
            ]
        if not (self.is_pid(earlier[0]) or self.is_line(earlier[0]) or is_watch):
            pattern = ":".join([*earlier, "", "", ""][:4])
            values = (probe[len(earlier)] for probe in self._probes(pattern))
            return [Choice(str(value)) for value in dict.fromkeys(values) if value]
        if len(earlier) == 1:
            if self._session.context.reach() is Extent.FILE and earlier[0] == "pid*":
                census = self._session.context.modules.stand_ins.census()
                paths = sorted(
                    {each.file_path for code in census.values() for each in code if each.inode}
                )
                return [Choice(os.path.basename(path), path) for path in paths]
            modules = self._modules(earlier[0], "")
            program = [Choice("a.out", module.path) for module in modules[:1]]
            return [*program, *(Choice(module.name, module.path) for module in modules)]
        return [*_PID_NAMES, *self._offsets(earlier[1], earlier[2].strip('"'))]

    def _providers(self) -> Iterator[Choice]:
        yield Choice("pid$target", "the target's functions and instructions")
        yield Choice("pid*", "with no target, a file's functions in every process")
        yield Choice("line$target", "the lines of the target's source")
        yield Choice("watch$target", "accesses to the target's variables")
        for module in self._modules("pid$target", ""):
            providers = dict.fromkeys(note.provider for note in read_notes(module))
            yield from (Choice(f"{name}$target", f"USDT, in {module.name}") for name in providers)
        yield from (
            Choice(name, "provider")
            for name in provider_names()
            if name not in ("pid", "line", "watch")
        )
        yield from _WHOLE_DESCRIPTIONS

    def _offsets(self, module: str, function: str) -> Iterator[Choice]:
        if not is_glob(function):
            with suppress(DtlError):
                body = find_bodies(self._session.context, Spec(module, function), hint=False)[0]
                for instruction in body.parts[0]:
                    offset = instruction.address - body.function.address
                    yield Choice(f"{offset:x}", instruction.text)

    def _probes(self, pattern: str) -> list[Probe]:
        key = (pattern, tuple(self._session.targets))
        if key not in self._listed:
            self._listed[key] = [probe for _, probe in self._session.probes(pattern)]
        return self._listed[key]

    # The script's own names

    def clauses(self) -> list[Choice]:
        return [Choice(str(e.number), " ".join(e.text.split())) for e in self._worksheet.entries]

    def options(self) -> dict[str, object]:
        return self._session.options._asdict()

    def aggregations(self) -> list[Choice]:
        declared = list(self._session.namespace.aggregations.items())
        return [Choice(f"@{name}", f"{known.shape.function}()") for name, known in declared]

    def variables(self) -> list[Choice]:
        names = list(self._session.namespace.names.items())
        return [Choice(n, entity.type.name) for n, entity in names if isinstance(entity, Variable)]

    def named_values(self, descriptions: Sequence[str]) -> list[Choice]:
        """What `locals->` can read at every probe of a clause."""
        if any(map(self._is_broad, descriptions)):
            return []
        probes = [probe for each in descriptions for probe in self._probes(each)][:_MOST_ASKED]
        offered = [self._session.values(probe) for probe in probes]
        return [
            Choice(name, each.translated or each.native.name)
            for name, each in (offered[0].items() if offered else ())
            if all(name in other and not other[name].unavailable for other in offered)
        ]

    def members(self, descriptions: Sequence[str], path: Sequence[str]) -> list[Choice]:
        """The members of the struct that a chain such as `args[0]->next` leads to."""
        steps = 2 if path[:1] in (("self",), ("this",), ("locals",)) else 1
        struct = _struct_in(self._type_of("->".join(path[:steps]), descriptions))
        for step in path[steps:]:
            member = struct and struct.member(step.partition("[")[0])
            struct = _struct_in(member.type if member else None)
        return [Choice(m.name, m.type.name) for m in struct.fields()] if struct else []

    def _type_of(self, operand: str, descriptions: Sequence[str]) -> Type | None:
        """The checker is asked, by way of a clause that is never made live."""
        if not operand or any(map(self._is_broad, descriptions)):
            return None
        probes = ", ".join(descriptions) or "BEGIN"
        # A translation, such as curpsinfo, is no statement until it is assigned.
        for statement in (operand, f"this->__members = *{operand}"):
            with suppress(DtlError):
                clauses = self._session.prepare(f"{probes} {{ {statement}; }}").clauses
                body = [each for clause in clauses for each in clause.body]
                return next((e.type for e in body if not isinstance(e, If | Loop | Jump)), None)
        return None

    def _is_broad(self, description: str) -> bool:
        provider, *others = description.split(":")
        return (self.is_pid(provider) or self.is_line(provider)) and any(map(is_glob, others[1:]))
