"""Tells the kernel how to get the values that clauses ask for, at each copy of each probe."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from dtl.abi.linkage import Hook, Site, Uprobes
from dtl.binary.dwarf import terms
from dtl.binary.dwarf.terms import Piece, Pieces
from dtl.binary.module import Module
from dtl.providers import operations
from dtl.providers.base import Enabled
from dtl.providers.located import Request, Wanted, identity
from dtl.providers.pid.local_variables import Copy
from dtl.providers.pid.prototypes import Parameter, parameters
from dtl.providers.pid.results import by_copy
from dtl.providers.pid.target import RETURN, Knowledge, place_of

_ARGUMENT = re.compile(r"args\[(\d+)\]")


class Requests:
    """Those of the probes of one process."""

    def __init__(self, knowledge: Knowledge, probes: Sequence[Enabled]) -> None:
        self._knowledge = knowledge
        self._recorded: dict[Module, set[int]] = {}  # the functions whose entry values are used
        self._rows: dict[bytes, bytes] = {}
        for enabled in probes:
            for request, number in enabled.captures.items():
                if isinstance(request, Request):
                    for copy, pieces in self._answers(enabled, request):
                        self._rows |= operations.rows(enabled.id, copy, number, pieces)

    def _answers(
        self, enabled: Enabled, request: Request
    ) -> Iterator[tuple[int, list[tuple[Piece, int]]]]:
        place = place_of(enabled.probe)
        variables = self._knowledge.locals(enabled.probe)
        if variables is None:
            return
        analysis = self._knowledge.of(place.module)
        numbered = _ARGUMENT.fullmatch(request.parts[0].name) if request.parts else None
        if numbered and enabled.probe.name == RETURN:
            for number, result in by_copy(analysis, place.addresses, int(numbered[1])).items():
                pieces = list(_answer(request.parts[0], result))
                self._record(place.module, place.addresses, pieces)
                yield number, pieces
            return

        def find(copy: Copy, wanted: Wanted) -> Parameter | None:
            if numbered := _ARGUMENT.fullmatch(wanted.name):
                listed = parameters(analysis, copy.address, place.origin)[int(numbered[1]) :]
                return listed[0] if listed else None
            found = variables.variable(copy, wanted.name)
            return None if found and wanted.shown and copy.is_unset(wanted.name) else found

        for number, copy in variables.copies.items():
            pieces = [p for each in request.parts for p in _answer(each, find(copy, each))]
            self._record(place.module, [copy.function.entry], pieces)
            yield number, pieces

    def _record(
        self, module: Module, entries: Sequence[int], pieces: list[tuple[Piece, int]]
    ) -> None:
        if any(term.kind == terms.ENTRY for term in terms.terms_of(tuple(p for p, _ in pieces))):
            stops = self._knowledge.of(module).prologue
            self._recorded.setdefault(module, set()).update(e for e in entries if stops(e).stops)

    def added_to(
        self, hooks: Sequence[Hook], point: Callable[[Module, tuple[Site, ...]], Uprobes]
    ) -> list[Hook]:
        """The recorder comes first, so that it is attached before any probe that relies on it."""
        points = [
            point(module, tuple(self._site(module, entry) for entry in sorted(entries)))
            for module, entries in self._recorded.items()
        ]
        first, *rest = hooks
        first = first._replace(rows={**first.rows, operations.TABLE.name: self._rows})
        return [*([operations.recorder(points)] if points else []), first, *rest]

    def _site(self, module: Module, entry: int) -> Site:
        analysis = self._knowledge.of(module)
        stop = analysis.prologue(entry).stops[0]
        offset = module.probe_offset(entry + stop.past)
        assert offset is not None
        return Site(offset, stop.depth + analysis.code.arch.stack_arguments)


def _answer(wanted: Wanted, found: Parameter | None) -> Iterator[tuple[Piece, int]]:
    """A probe that comes with a later library may have another type under the same name."""
    fits = found is not None and identity(found.type) == identity(wanted.type)
    pieces = found.location if found and fits else ()
    if wanted.shown:
        yield from _shown(wanted, pieces)
    elif wanted.by_address:
        yield Piece(0, 64, terms.address_of(pieces)), 0
    else:
        yield from ((each, 0) for each in pieces or terms.missing(wanted.type.size or 1, ""))


def _shown(wanted: Wanted, pieces: Pieces) -> Iterator[tuple[Piece, int]]:
    assert wanted.shown
    offset, live, failed, holes = wanted.shown
    lack = terms.lack_of(pieces)
    if lack and lack != terms.IN_VECTOR_REGISTER:
        return
    yield Piece(8 * live, 8, terms.constant(1)), 0
    flags = dict(holes)
    for piece in pieces if offset is not None else ():
        assert offset is not None
        flag = failed if piece.term else flags.get((piece.start, piece.end, piece.lack), failed)
        yield piece._replace(start=8 * offset + piece.start), flag
