"""`dtl -l`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from dtl.base.errors import DtlError
from dtl.lang.spelling import spelling
from dtl.model.values import encode, printable
from dtl.providers.base import Probe
from dtl.session import Session

_ROW = "%5s %10s %17s %33s %s"


def list_probes(session: Session, stream: BinaryIO, *, verbose: bool) -> None:
    """The probes of the session's clauses; with no clause, all but the pid provider's."""
    probes = session.probes_of(session.clauses) if session.clauses else session.probes()
    if session.targets and not session.clauses:
        probes += session.probes("*$target:::")
    lines = [_ROW % ("ID", "PROVIDER", "MODULE", "FUNCTION", "NAME")]
    for number, probe in probes:
        lines.append(_ROW % (number, probe.provider, probe.module, probe.function, probe.name))
        if verbose:
            named = list(_named_values(session, probe))
            if not named or session.arguments(probe):
                lines += ["", "\tArgument Types", *_argument_types(session, probe)]
            lines += ["", "\tVariables", *named, ""] if named else [""]
    stream.writelines(encode(f"{printable(line)}\n") for line in lines)


def _argument_types(session: Session, probe: Probe) -> Iterator[str]:
    try:
        arguments = session.arguments(probe)
    except DtlError as error:
        yield f"\t\tNone ({error})"
        return
    for number, (native, translated, unavailable, *_) in enumerate(arguments):
        yield f"\t\targs[{number}]: {translated or spelling(native)}" + (
            unavailable and f" ({unavailable})"
        )
    if not arguments:
        yield "\t\tNone"


def _named_values(session: Session, probe: Probe) -> Iterator[str]:
    """Those that can be read."""
    with suppress(DtlError):
        for name, each in session.values(probe).items():
            located = each.located
            if not each.unavailable and not (located and located.is_unset):
                some = located and not located.is_everywhere
                part = located and any(located.holes)
                note = " (in some copies)" if some else " (in part)" if part else ""
                yield f"\t\tlocals->{name}: {each.translated or spelling(each.native)}{note}"
