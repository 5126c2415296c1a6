"""Aggregations as Prometheus's metrics."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from prometheus_client.metrics_core import Metric

from dtl.model.frames import Stack
from dtl.model.values import Aggregation, Histogram, Key
from dtl.output.profile import Keys, one_line

_SUFFIXES = ("_total", "_count", "_sum", "_bucket", "_created")  # the format gives these a meaning


def _text(key: Key) -> str:
    """Different keys must give different text, or their series would collide."""
    if isinstance(key, Stack):
        return ";".join(_text(str(frame)).replace(";", r"\x3b") for frame in reversed(key))
    return one_line(key.hex() if isinstance(key, bytes) else str(key).replace("\\", "\\\\"))


def _labels(keys: Keys) -> dict[str, str]:
    return {f"key{position}": _text(key) for position, key in enumerate(keys)}


def _name(aggregation: Aggregation, taken: set[str]) -> str:
    name = "dtl_" + re.sub(r"[^A-Za-z0-9_]", "_", aggregation.name[1:] or "unnamed")
    name = name.removesuffix("_total") if aggregation.function == "count" else name
    while name in taken or name.endswith(_SUFFIXES):
        name += "_"
    taken.add(name)
    return name


def _add_histograms(metric: Metric, rows: list[tuple[Keys, Histogram]]) -> None:
    """All the rows get the same buckets, so that they can be added up. No sum is known."""
    bounds = sorted({b.high for _, each in rows for b in each.buckets if b.high is not None})
    for keys, histogram in rows:
        labels, hits = _labels(keys), {bucket.high: bucket.hits for bucket in histogram.buckets}
        below = 0
        for bound in bounds:
            below += hits.get(bound, 0)
            metric.add_sample(f"{metric.name}_bucket", labels | {"le": str(bound)}, below)
        metric.add_sample(f"{metric.name}_bucket", labels | {"le": "+Inf"}, histogram.total)
        metric.add_sample(f"{metric.name}_count", labels, histogram.total)


def metrics(aggregations: Iterable[Aggregation]) -> Iterator[Metric]:
    """A sum is a gauge, since it can fall."""
    taken: set[str] = set()
    for aggregation in aggregations:
        function = aggregation.function
        kind = "counter" if function == "count" else "gauge"
        kind = "histogram" if function.endswith("quantize") else kind
        about = f"{aggregation.name} = {function}()"
        metric = Metric(_name(aggregation, taken), about, kind)
        _add_histograms(metric, [(k, v) for k, v in aggregation.rows if isinstance(v, Histogram)])
        for keys, value in aggregation.rows:
            if isinstance(value, int):
                suffix = "_total" if kind == "counter" else ""
                metric.add_sample(metric.name + suffix, _labels(keys), value)
        yield metric
