"""The report of `-x stats`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from dtl.live.trap_cost import measure_traps
from dtl.model.run import OWN_PROBES
from dtl.model.values import printable
from dtl.providers.base import Trap
from dtl.session import Session, Stats


def describe(session: Session) -> str:
    stats = session.stats()
    trapped = any(hits.total and hits.trap is not Trap.NONE for hits in stats.by_probe.values())
    costs = measure_traps(not session.options.nomulti) if trapped else {}
    lines = [
        *_probe_lines(stats, costs),
        *_counts("Stack walks, by how they ended", stats.walks),
        *_counts("Drops", stats.drops),
    ]
    return printable("\n".join(lines))


def _probe_lines(stats: Stats, costs: Mapping[Trap, int]) -> Iterator[str]:
    fired = sorted(
        (
            (hits.nanoseconds + hits.total * costs.get(hits.trap, 0), hits.total, str(probe))
            for probe, hits in stats.by_probe.items()
            if hits.total
        ),
        reverse=True,
    )
    yield f"{'HITS':>14} {'ADDED (ms)':>12} {'EACH (ns)':>10}  PROBE"
    for added, total, name in fired:
        yield f"{total:>14} {added / 1e6:>12.3f} {added // total:>10}  {name}"
    if idle := len(stats.by_probe) - len(fired):
        yield f"{0:>14} {'':>23}  {idle} more probe{'s' * (idle > 1)}"
    added = sum(added for added, _, name in fired if not name.startswith(OWN_PROBES))
    yield f"Estimated time added to the traced threads: {added / 1e6:.3f} ms"


def _counts(title: str, counts: Mapping[str, int]) -> Iterator[str]:
    yield f"{title}:" if counts else f"{title}: none"
    for name, count in sorted(counts.items(), key=lambda item: -item[1]):
        yield f"{count:>14}  {name}"
