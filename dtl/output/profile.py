"""Aggregations as weighted stacks: what folded stacks, flame graphs and pprof all show."""

from __future__ import annotations

import operator
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import BinaryIO, NamedTuple

from dtl.base.errors import Warn
from dtl.model.frames import Frame, FrameKind, ImageKind, Stack
from dtl.model.values import Aggregation, Drop, Event, Histogram, Key, Record, printable

Weights = Mapping[tuple[Key, ...], int]

_UNITS = (  # by how an aggregation's name ends
    ("[@_](k|kilo)bytes", "kilobytes"),
    ("[@_](m|mega)bytes", "megabytes"),
    ("bytes", "bytes"),
    ("[@_]ns", "nanoseconds"),
    ("[@_]us", "microseconds"),
    ("[@_]ms", "milliseconds"),
)


class Profile(NamedTuple):
    name: str
    function: str
    weights: Weights

    @property
    def has_stacks(self) -> bool:
        return any(isinstance(key, Stack) for key in next(iter(self.weights), ()))

    @property
    def is_histogram(self) -> bool:
        return self.function.endswith("quantize")

    @property
    def unit(self) -> str:
        """Of the weights. A name such as @bytes says what was measured, not what was counted."""
        if self.function == "count" or self.is_histogram:
            return "count"
        return next((unit for end, unit in _UNITS if re.search(f"{end}$", self.name)), "count")


def profile_of(aggregation: Aggregation) -> Profile:
    """A histogram weighs as much as the number of values in it."""
    weights = {
        keys: value.total if isinstance(value, Histogram) else value
        for keys, value in aggregation.rows
    }
    return Profile(aggregation.name, aggregation.function, weights)


def one_line(text: str) -> str:
    """Text from the target, fit to stand on one line of a file or a terminal."""
    return printable(text).translate(_LINE_BREAKS) if not text.isprintable() else text


_LINE_BREAKS = {0x09: "\\t", 0x0A: "\\n", 0x2028: "\\u2028", 0x2029: "\\u2029"}


def key_label(key: Key) -> str:
    return one_line(key.hex() if isinstance(key, bytes) else str(key)) or '""'


def frame_label(frame: Frame) -> str:
    """The frame as printed, without the offset and line that would split one function in two."""
    doubt = frame.approximate and frame.kind is FrameKind.INLINED  # otherwise it is of the line
    return one_line(str(frame._replace(offset=None, file=None, line=None, approximate=doubt)))


def in_kernel(frame: Frame) -> bool:
    return frame.image is not None and frame.image.kind is ImageKind.KERNEL


def frames_of(keys: Sequence[Key]) -> list[Frame]:
    """The frames of every stack among the keys, outermost first: user code, then the kernel."""
    stacks = [key for key in keys if isinstance(key, Stack) and key]
    stacks.sort(key=lambda stack: in_kernel(stack[0]))
    return [frame for stack in stacks for frame in reversed(stack)]


class Label(NamedTuple):
    """One level of a flame graph."""

    text: str
    kind: str = "key"  # or "kernel", "runtime", or a FrameKind
    module: str = ""
    file: str = ""


def _label(frame: Frame) -> Label:
    kind = "kernel" if frame.kind is FrameKind.REAL and in_kernel(frame) else frame.kind.value
    if frame.kind is FrameKind.REAL and frame.runtime:
        kind = "runtime"
    return Label(frame_label(frame), kind, one_line(frame.module), one_line(frame.file or ""))


class Paths(NamedTuple):
    """A profile's rows as paths from the root, sorted. A path is indexes into `labels`."""

    labels: list[Label]
    weights: list[tuple[tuple[int, ...], int]]


def paths_of(profile: Profile, warn: Warn) -> Paths:
    """Other keys come before the stacks. Rows that differ only in offsets become one."""
    labels: dict[str, Label] = {}
    texts: dict[Frame, str] = {}

    def text_of(label: Label) -> str:
        return labels.setdefault(label.text, label).text

    merged: Counter[tuple[str, ...]] = Counter()
    for keys, weight in profile.weights.items():
        path = [text_of(Label(key_label(key))) for key in keys if not isinstance(key, Stack)]
        for frame in frames_of(keys):
            path.append(texts.get(frame) or texts.setdefault(frame, text_of(_label(frame))))
        merged[tuple(path) or (text_of(Label("[no stack]" if keys else profile.name)),)] += weight
    if negative := sum(weight < 0 for weight in merged.values()):
        warn(f"{profile.name}: a flame graph cannot show a negative value; {negative} left out")
    numbers = {text: number for number, text in enumerate(sorted(labels))}
    weights = [
        (tuple(map(numbers.__getitem__, path)), weight)
        for path, weight in merged.items()
        if weight > 0
    ]
    return Paths([labels[text] for text in numbers], sorted(weights))


_COMBINE: Mapping[str, Callable[[int, int], int]] = {
    "min": min,
    "max": max,
    "avg": lambda earlier, later: later,
    "stddev": lambda earlier, later: later,
}


class _History:
    """One aggregation over a whole run: the last snapshot of each period between clears."""

    def __init__(self, first: Aggregation) -> None:
        self._latest = first
        self._earlier: Weights = {}

    def add(self, snapshot: Aggregation) -> None:
        if snapshot.period != self._latest.period:
            self._earlier = self.profile().weights
        self._latest = snapshot

    def profile(self) -> Profile:
        latest = profile_of(self._latest)
        combine = _COMBINE.get(latest.function, operator.add)
        weights = dict(self._earlier)
        for keys, weight in latest.weights.items():
            if weight:  # clear() keeps a row, at zero
                weights[keys] = combine(weights[keys], weight) if keys in weights else weight
        return latest._replace(weights=weights)


class ProfileWriter(ABC):
    """A Writer for the formats that describe a whole run, and so are written at its end."""

    def __init__(self, stream: BinaryIO, warn: Warn) -> None:
        self._stream = stream
        self.warn = warn
        self._histories: dict[str, _History] = {}
        self._traced: Counter[tuple[Key, ...]] = Counter()
        self._lost: Counter[str] = Counter()
        self._left_out = 0

    @abstractmethod
    def render(self, profiles: Sequence[Profile], notes: Sequence[str]) -> Iterator[bytes]:
        """The file. Profiles with stacks come first; the notes say what was dropped."""

    def write(self, event: Event) -> None:
        if isinstance(event, Aggregation):
            self._add(event)
        elif isinstance(event, Record):
            self._add_record(event)
        elif isinstance(event, Drop):
            self._lost[event.kind] += event.lost

    def _add(self, aggregation: Aggregation) -> None:
        self._histories.setdefault(aggregation.name, _History(aggregation)).add(aggregation)

    def _add_record(self, record: Record) -> None:
        values = [value for item in record.items for value in item.values]
        aggregations = [value for value in values if isinstance(value, Aggregation)]
        for aggregation in aggregations:
            self._add(aggregation)
        if stacks := tuple(value for value in values if isinstance(value, Stack)):
            self._traced[stacks] += 1
        elif not aggregations and record.text:
            self._left_out += 1

    def flush(self) -> None:
        self._stream.flush()

    def finish(self) -> None:
        profiles = [history.profile() for history in self._histories.values()]
        profiles.append(Profile("stacks", "count", self._traced))
        profiles = sorted((p for p in profiles if p.weights), key=lambda p: not p.has_stacks)
        if self._left_out:
            self.warn(
                f"this format holds aggregations and stacks; {self._left_out} printed "
                f"{'record was' if self._left_out == 1 else 'records were'} left out"
            )
        if not profiles:
            self.warn("no aggregation held any data, so the output is empty")
        notes = [f"{kind} drops: {lost}" for kind, lost in self._lost.items()]
        self._stream.writelines(self.render(profiles, notes))
        self.flush()
