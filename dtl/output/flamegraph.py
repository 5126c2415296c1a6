"""The results page: one HTML file that needs nothing else. Its style and scripts are in page/.

This module gives it its data. An integer that may not fit JavaScript's numbers goes as text.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from importlib import resources
from string import Template
from typing import BinaryIO

from dtl.base.errors import Warn
from dtl.model.frames import Frame
from dtl.model.run import Run
from dtl.model.values import Aggregation, Histogram, printable
from dtl.output.intervals import Intervals, row_label
from dtl.output.jsonlines import to_json
from dtl.output.profile import (
    Profile,
    call_tree,
    frames_of,
    function_label,
    is_additive,
    one_line,
    paths_of,
    unit_named,
)
from dtl.output.text_values import percentiles_text
from dtl.output.whole_run import Gatherer, Outcome, ProfileWriter

Object = dict[str, object]

_SCRIPTS = ("base", "tree", "search", "flame", "tables", "heat", "details", "facts", "main")
_FRAMES_IN_A_ROW = 6
_MOST_PROBES = 20
_IN_ANY_CASE = "Run it with -x stats to see each probe's hits, or with -l to see what it matches."


def _asset(name: str) -> str:
    return (resources.files("dtl.output") / "page" / name).read_text(encoding="utf-8")


def _source_lines(profile: Profile) -> dict[str, list[tuple[str, int, int, int]]]:
    """For each function: the file, number, own weight and total weight of each of its lines."""
    places: dict[Frame, tuple[str, str, int]] = {}
    own: Counter[tuple[str, str, int]] = Counter()
    total: Counter[tuple[str, str, int]] = Counter()

    def place(frame: Frame) -> tuple[str, str, int]:
        found = function_label(frame), one_line(frame.file or ""), frame.line or 0
        return places.setdefault(frame, found)

    for keys, weight in profile.weights.items():
        frames = frames_of(keys) if weight > 0 else []
        for each in {places.get(frame) or place(frame) for frame in frames if frame.line}:
            total[each] += weight
        if frames and frames[-1].line:
            own[places[frames[-1]]] += weight
    lines = defaultdict(list)
    for (function, file, line), weight in sorted(total.items()):
        lines[function].append((file, line, own[function, file, line], weight))
    return lines


def _chart(label: str, histogram: Histogram) -> Object:
    buckets = [(bucket.label, bucket.hits) for bucket in histogram.buckets]
    return {"keys": label, "buckets": buckets, "percentiles": percentiles_text(histogram)}


def _rows(profile: Profile) -> Iterator[list[str | None]]:
    for keys in {**profile.weights, **(profile.before or {})}:
        values = (each.get(keys) for each in (profile.weights, profile.before or {}))
        absent = "0" if is_additive(profile.function) else None
        yield [
            row_label(keys, _FRAMES_IN_A_ROW),
            *(absent if v is None else str(v) for v in values),
        ]


def _run(run: Run) -> Object:
    started = run.started and datetime.fromtimestamp(run.started / 1e9).astimezone()
    hits = sorted(run.hits or (), key=lambda each: -each[1])[:_MOST_PROBES]
    return {
        "scripts": [(one_line(name), printable(text)) for name, text in run.scripts],
        "arguments": [*map(one_line, run.arguments)],
        "targets": [*map(one_line, run.targets)],
        "host": one_line(run.host),
        "started": started and f"{started:%Y-%m-%d %H:%M:%S %z}",
        "seconds": run.nanoseconds and run.nanoseconds / 1e9,
        "hits": [(one_line(probe), count) for probe, count in hits],
    }


def _why_empty(outcome: Outcome) -> list[str]:
    """What happened, and then what to try."""
    run = outcome.runs[-1] if outcome.runs else Run()
    if outcome.left_out:
        return [
            f"The script printed {outcome.left_out:,} records, but a page holds only "
            "aggregations and stacks.",
            "Aggregate, as in @[ustack()] = count().",
            "Or keep the records, with -o FILE.txt, -o FILE.json or --format trace.",
        ]
    if run.hits is None:
        return ["Whether any probe fired was not counted.", _IN_ANY_CASE]
    if not run.hits:
        return [
            f"No probe fired, of the {run.probes} that matched; BEGIN, END and ticks do not count.",
            "Trace for longer, while the target is doing the work in question.",
            "If the work is done by the target's children, add -x follow.",
            "Widen the description, as in pid$target:MODULE::entry { @[probefunc] = count(); }.",
        ]
    return [
        f"Probes fired {sum(count for _, count in run.hits):,} times, but nothing was aggregated.",
        "Check the predicates. One on the target is false if the target was idle, or if its "
        "children did the work, which -x follow takes in.",
        "For where an idle target waits, try dtl wall or dtl stacks.",
        "Rows whose value is 0 are not shown.",
    ]


class FlameGraphWriter(ProfileWriter):
    def __init__(self, stream: BinaryIO, warn: Warn) -> None:
        super().__init__(stream, warn)
        self._intervals: defaultdict[str, Intervals] = defaultdict(Intervals)
        self.gatherer = Gatherer(self._printed)

    def _printed(self, snapshot: Aggregation, timestamp: int | None) -> None:
        self._intervals[snapshot.name].add(snapshot, timestamp)

    def _aggregation(self, profile: Profile, origin: int | None, warn: Warn) -> Object:
        shown: Object = {
            "name": one_line(profile.name),
            "function": profile.function,
            "unit": profile.unit,
            "measured": unit_named(profile.name),
            "additive": is_additive(profile.function),
            "compared": profile.before is not None,
            "stacks": profile.has_stacks,
        }
        # A table shows negative values, so only a graph of stacks has to warn of them.
        paths = paths_of(profile, warn if profile.has_stacks else lambda _: None)
        if paths.weights:
            tree = call_tree(paths)
            shown["tree"] = tree._asdict() | {"labels": [each._asdict() for each in tree.labels]}
            shown["lines"] = [*_source_lines(profile).items()]
        if profile.histograms:
            ranked = sorted(profile.histograms.items(), key=lambda row: -profile.weights[row[0]])
            shown["charts"] = [_chart(row_label(k, _FRAMES_IN_A_ROW), h) for k, h in ranked]
        elif not (profile.has_stacks and paths.weights and is_additive(profile.function)):
            shown["rows"] = [*_rows(profile)]
        if heat := self._intervals[profile.name].heat_map():
            ends = [end and origin and (end - origin) / 1e9 for end in heat.ends]
            shown["heat"] = heat._asdict() | {"ends": ends}
        return shown

    def render(self, outcome: Outcome) -> Iterator[bytes]:
        notes = [*outcome.notes, *(warning for run in outcome.runs for warning in run.warnings)]

        def warn(message: str) -> None:
            notes.append(message)
            self.warn(message)

        origin = outcome.runs[-1].origin if outcome.runs else None
        data = {
            "aggregations": [self._aggregation(each, origin, warn) for each in outcome.profiles],
            "runs": [*map(_run, outcome.runs)],
            "drops": [*map(one_line, outcome.drops)],
            "notes": [*map(one_line, dict.fromkeys(notes))],
            "empty": [] if outcome.profiles else _why_empty(outcome),
        }
        page = Template(_asset("page.html")).substitute(
            style=_asset("page.css"),
            script="".join(_asset(f"{name}.js") for name in _SCRIPTS),
            # With no "<" in it, no name can close the script element or open a comment.
            data=to_json(data).replace("<", "\\u003c"),
        )
        yield page.encode()
