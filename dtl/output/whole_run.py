"""Gathers a run's events into one profile for each aggregation, for formats written at its end."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import BinaryIO

from dtl.base.errors import Warn
from dtl.base.tuples import NamedTuple
from dtl.model.frames import Stack
from dtl.model.run import Run
from dtl.model.values import Aggregation, Drop, Event, Fault, Notice, Record, add_histograms
from dtl.output.profile import Keys, Profile, profile_of

_MOST_NOTES = 50
_COMBINE: Mapping[str, Callable[[int, int], int]] = {
    "min": min,
    "max": max,
    "avg": lambda earlier, later: later,
    "stddev": lambda earlier, later: later,
}


class Outcome(NamedTuple):
    profiles: Sequence[Profile]  # those with stacks come first
    drops: Sequence[str] = ()  # how many of each kind
    notes: Sequence[str] = ()  # errors, and whatever else makes the profiles less than the whole
    left_out: int = 0  # records that hold neither a stack nor an aggregation
    runs: Sequence[Run] = ()  # in a comparison, the earlier and the later


class _History:
    """One aggregation over a whole run: the last snapshot of each period between clears."""

    def __init__(self, first: Aggregation) -> None:
        self._latest = first
        self._earlier = Profile(first.name, first.function, {})

    def add(self, snapshot: Aggregation) -> None:
        if snapshot.period != self._latest.period:
            self._earlier = self.profile()
        self._latest = snapshot

    def profile(self) -> Profile:
        latest = profile_of(self._latest)
        combine = _COMBINE.get(latest.function, operator.add)
        weights, histograms = dict(self._earlier.weights), dict(self._earlier.histograms)
        for keys, weight in latest.weights.items():
            if weight:  # clear() keeps a row, at zero
                weights[keys] = combine(weights[keys], weight) if keys in weights else weight
        for keys, histogram in latest.histograms.items():
            if latest.weights[keys]:
                histograms[keys] = add_histograms(histogram, histograms.get(keys))
        return latest._replace(weights=weights, histograms=histograms)


class Gatherer:
    def __init__(self, printed: Callable[[Aggregation, int | None], None] | None = None) -> None:
        """`printed` is told of each snapshot, with its `timestamp` where that is known."""
        self._printed = printed
        self._histories: dict[str, _History] = {}
        self._traced: Counter[Keys] = Counter()
        self._lost: Counter[str] = Counter()
        self._faults: Counter[str] = Counter()
        self._notes: dict[str, None] = {}
        self._left_out = 0

    def add(self, event: Event) -> None:
        match event:
            case Aggregation():
                self._add_snapshot(event, None)
            case Record():
                self._add_record(event)
            case Drop():
                self._lost[event.kind] += event.lost
            case Fault():
                self._faults[f"line {event.line} of {event.source}"] += 1
            case Notice():
                self._note(event.message)

    def outcome(self) -> Outcome:
        profiles = [history.profile() for history in self._histories.values()]
        profiles.append(Profile("stacks", "count", self._traced))
        faults = (f"run-time errors at {place}: {n}" for place, n in self._faults.items())
        return Outcome(
            sorted((p for p in profiles if p.weights), key=lambda p: not p.has_stacks),
            [f"{kind} drops: {lost}" for kind, lost in self._lost.items()],
            [*faults, *self._notes],
            self._left_out,
        )

    def _note(self, text: str) -> None:
        if len(self._notes) < _MOST_NOTES:
            self._notes[text] = None

    def _add_snapshot(self, aggregation: Aggregation, timestamp: int | None) -> None:
        self._histories.setdefault(aggregation.name, _History(aggregation)).add(aggregation)
        if self._printed:
            self._printed(aggregation, timestamp)

    def _add_record(self, record: Record) -> None:
        for action, values, _ in record.items:
            if action == "trunc" and len(values) > 1 and values[1]:
                self._note(f"{values[0]!s} is partial: the script cut it with trunc()")
        recorded = [value for item in record.items for value in item.values]
        aggregations = [value for value in recorded if isinstance(value, Aggregation)]
        for aggregation in aggregations:
            self._add_snapshot(aggregation, record.stamp.timestamp if record.stamp else None)
        if stacks := tuple(value for value in recorded if isinstance(value, Stack)):
            self._traced[stacks] += 1
        elif not aggregations and record.text:
            self._left_out += 1


class ProfileWriter(ABC):
    """A Writer for the formats that describe a whole run, and so are written at its end."""

    def __init__(self, stream: BinaryIO, warn: Warn) -> None:
        self._stream = stream
        self.warn = warn
        self.gatherer = Gatherer()
        self._runs: Sequence[Run] = ()

    @abstractmethod
    def render(self, outcome: Outcome) -> Iterator[bytes]: ...

    def write(self, event: Event) -> None:
        self.gatherer.add(event)

    def describe(self, run: Run) -> None:
        self._runs = (run,)

    def flush(self) -> None:
        self._stream.flush()

    def finish(self) -> None:
        self.show(self.gatherer.outcome()._replace(runs=self._runs))

    def show(self, outcome: Outcome) -> None:
        if left_out := outcome.left_out:
            self.warn(
                f"this format holds aggregations and stacks; {left_out} printed "
                f"{'record was' if left_out == 1 else 'records were'} left out"
            )
        if not outcome.profiles:
            self.warn("no aggregation held any data, so the output is empty")
        self._stream.writelines(self.render(outcome))
        self.flush()


def with_stacks(profiles: Sequence[Profile], warn: Warn) -> Sequence[Profile]:
    """For a format that shows only stacks. Where there are none, keys stand in for frames."""
    shown = [profile for profile in profiles if profile.has_stacks] or profiles
    for profile in profiles[len(shown) :]:
        warn(f"{profile.name} has no stack among its keys, so it was left out")
    return shown
