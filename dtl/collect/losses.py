"""Reports each thing that was lost, once, with the option that would have kept it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from dtl.abi.layout import LOSSES_A_CPU, Loss
from dtl.base.tuples import NamedTuple
from dtl.model.values import Drop


class _Wording(NamedTuple):
    kind: str
    noun: str  # DTrace's, where it has one
    rest: str


_WORDING: dict[Loss | str, _Wording] = {
    Loss.RECORD: _Wording("record", "drop", " on CPU {cpu}; raise -x bufsize"),
    Loss.AGGREGATION: _Wording(
        "aggregation", "aggregation drop", " on CPU {cpu}; raise -x aggsize"
    ),
    Loss.DYNAMIC: _Wording("dynamic variable", "dynamic variable drop", "; raise -x dynvarsize"),
    Loss.SPECULATIVE: _Wording("speculative", "speculative drop", "; raise -x specsize"),
    Loss.SPECULATION: _Wording(
        "speculation", "failed speculation", " (no speculative buffer available); raise -x nspec"
    ),
    Loss.EARLY_WALK: _Wording(
        "clause", "clause drop", " (ucaller or ustackdepth needed a table that was not loaded yet)"
    ),
    Loss.BROKEN_WALK: _Wording(
        "clause", "clause drop", " (ucaller or ustackdepth met a broken stack; ustack() says why)"
    ),
    "nested": _Wording(
        "firing", "firing drop", " (it came while a probe's clauses were running there)"
    ),
    "packet": _Wording("firing", "firing drop", " (a packet's headers could not be read)"),
    "unseen": _Wording(
        "firing", "firing drop", " (the kernel did not report it, or dtl had no room to follow it)"
    ),
    "round": _Wording("firing", "firing drop", " (a wall probe fell behind; lower its rate)"),
    "gap": _Wording("millisecond", "millisecond", " without probes, to keep to -x budget"),
    "orphan": _Wording(
        "firing", "firing drop", " (a return whose call began before the end of a budget's gap)"
    ),
    "stack": _Wording("stack", "stack drop", "; raise -x maxstacks"),
    "firing": _Wording("firing", "firing drop", " (too many threads were in probes at once)"),
}


class Losses:
    def __init__(self, table: memoryview, others: Mapping[str, Callable[[], int]]) -> None:
        """`table` has a row of counters for each CPU. `others` give running totals."""
        self._table, self._others = table, others
        self._reported: Counter[tuple[Loss | str, int]] = Counter()

    def totals(self) -> dict[str, int]:
        """By the `kind` of a Drop."""
        found: Counter[str] = Counter()
        for (loss, _), count in self._counts().items():
            found[_WORDING[loss].kind] += count
        return dict(found)

    def news(self) -> Iterator[Drop]:
        counts = self._counts()
        fresh, self._reported = counts - self._reported, counts
        for (loss, cpu), lost in fresh.items():
            kind, noun, rest = _WORDING[loss]
            yield Drop(kind, lost, f"{lost} {noun}{'s' * (lost != 1)}{rest.format(cpu=cpu)}")

    def _counts(self) -> Counter[tuple[Loss | str, int]]:
        counts: Counter[tuple[Loss | str, int]] = Counter()
        for loss in Loss:
            column = self._table[loss::LOSSES_A_CPU].tolist()
            by_cpu = "{cpu}" in _WORDING[loss].rest
            for cpu, count in enumerate(column if any(column) else ()):
                counts[loss, cpu * by_cpu] += count
        for name, total in self._others.items():
            counts[name, 0] = total()
        return +counts
