"""What was traced, when and for how long: what a reader of the results needs beside them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from dtl.base.tuples import NamedTuple

OWN_PROBES = ("dtrace:", "profile:::tick-")
"""How the names start of those that run in dtl's own thread: BEGIN, END and ticks."""


class Run(NamedTuple):
    """A member is empty, or None, if it is not known, as for a recording of an earlier release."""

    scripts: tuple[tuple[str, str], ...] = ()  # the name and the text of each
    arguments: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    host: str = ""
    started: int | None = None  # nanoseconds since 1970
    origin: int | None = None  # the same moment, by the clock of `timestamp`
    nanoseconds: int | None = None  # for which the probes were live
    probes: int | None = None
    hits: tuple[tuple[str, int], ...] | None = None  # of each probe that fired; not BEGIN or a tick
    warnings: tuple[str, ...] = ()


def joined(runs: Sequence[Run]) -> Run:
    """For merged recordings. Their durations add up, as their counts do."""
    if len(runs) == 1:
        return runs[0]
    hits: Counter[str] = Counter()
    for run in runs:
        hits.update(dict(run.hits or ()))
    lengths = [run.nanoseconds or 0 for run in runs]
    return runs[0]._replace(
        targets=tuple(dict.fromkeys(target for run in runs for target in run.targets)),
        host=", ".join(dict.fromkeys(run.host for run in runs if run.host)),
        started=min(filter(None, (run.started for run in runs)), default=None),
        origin=None,
        nanoseconds=sum(lengths) if all(lengths) else None,
        hits=None if any(run.hits is None for run in runs) else tuple(hits.items()),
        warnings=tuple(warning for run in runs for warning in run.warnings),
    )
