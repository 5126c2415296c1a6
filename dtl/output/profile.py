"""Aggregations as weighted stacks: what folded stacks, flame graphs and pprof all show."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from dtl.base.errors import Warn
from dtl.base.tuples import NamedTuple
from dtl.model.frames import Frame, FrameKind, ImageKind, Stack
from dtl.model.values import Aggregation, Histogram, Key, printable

Keys = tuple[Key, ...]
Weights = Mapping[Keys, int]

_UNITS = (  # by how an aggregation's name ends
    ("[@_](k|kilo)bytes", "kilobytes"),
    ("[@_](m|mega)bytes", "megabytes"),
    ("bytes", "bytes"),
    ("[@_](ns|nanoseconds)", "nanoseconds"),
    ("[@_](us|microseconds)", "microseconds"),
    ("[@_](ms|milliseconds)", "milliseconds"),
)


def unit_named(name: str) -> str | None:
    """What an aggregation's name says that it measures."""
    return next((unit for end, unit in _UNITS if re.search(f"{end}$", name)), None)


def is_additive(function: str) -> bool:
    """Whether the values of several rows, or of several intervals, can be added up."""
    return function not in ("min", "max", "avg", "stddev")


class Profile(NamedTuple):
    name: str
    function: str
    weights: Weights
    histograms: Mapping[Keys, Histogram] = {}
    before: Weights | None = None  # of the run with which this one is compared

    @property
    def has_stacks(self) -> bool:
        keys = next(iter(self.weights or self.before or ()), ())
        return any(isinstance(key, Stack) for key in keys)

    @property
    def is_histogram(self) -> bool:
        return self.function.endswith("quantize")

    @property
    def unit(self) -> str:
        """Of the weights. A name such as @bytes says what was measured, not what was counted."""
        if self.function == "count" or self.is_histogram:
            return "count"
        return unit_named(self.name) or "count"


def profile_of(aggregation: Aggregation) -> Profile:
    """A histogram weighs as much as the number of values in it."""
    weights = {
        keys: value.total if isinstance(value, Histogram) else value
        for keys, value in aggregation.rows
    }
    histograms = {keys: value for keys, value in aggregation.rows if isinstance(value, Histogram)}
    return Profile(aggregation.name, aggregation.function, weights, histograms)


def one_line(text: str) -> str:
    """Text from the target, fit to stand on one line of a file or a terminal."""
    return printable(text).translate(_LINE_BREAKS) if not text.isprintable() else text


_LINE_BREAKS = {0x09: "\\t", 0x0A: "\\n", 0x2028: "\\u2028", 0x2029: "\\u2029"}


def key_label(key: Key) -> str:
    return one_line(key.hex() if isinstance(key, bytes) else str(key)) or '""'


def whole_function(frame: Frame) -> Frame:
    """Without the offset and line that would split one function in two.

    A stripped function gets the name by which the pid provider knows it.
    """
    function = frame.function
    if function is None and frame.offset is not None:
        function = f"sub_{frame.address - frame.offset:x}"
    doubt = frame.approximate and frame.kind is FrameKind.INLINED  # otherwise it is of the line
    return frame._replace(function=function, offset=None, file=None, line=None, approximate=doubt)


def frame_label(frame: Frame) -> str:
    return one_line(str(whole_function(frame)))


def function_label(frame: Frame) -> str:
    """The same, whether the function was called, jumped to or inlined."""
    if not frame.module:
        return frame_label(frame)
    return frame_label(frame._replace(kind=FrameKind.REAL, approximate=False))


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
    runtime: str = ""
    function: str = ""  # its `function_label`, if it is a function's frame


def _label(frame: Frame) -> Label:
    kind = "kernel" if frame.kind is FrameKind.REAL and in_kernel(frame) else frame.kind.value
    if frame.kind is FrameKind.REAL and frame.runtime:
        kind = "runtime"
    return Label(
        frame_label(frame),
        kind,
        one_line(frame.module),
        one_line(frame.file or ""),
        one_line(frame.runtime or ""),
        function_label(frame) if frame.module else "",
    )


Path = tuple[int, ...]


class Paths(NamedTuple):
    """A profile's rows as paths from the root, sorted. A path is indexes into `labels`."""

    labels: list[Label]
    weights: list[tuple[Path, int]]
    before: Mapping[Path, int] | None = None  # its paths are all among the weights


def paths_of(profile: Profile, warn: Warn) -> Paths:
    """Other keys come before the stacks. Rows that differ only in offsets become one."""
    labels: dict[str, Label] = {}
    texts: dict[Frame, str] = {}

    def text_of(label: Label) -> str:
        return labels.setdefault(label.text, label).text

    def merge(weights: Weights) -> Counter[tuple[str, ...]]:
        merged: Counter[tuple[str, ...]] = Counter()
        for keys, weight in weights.items():
            path = [text_of(Label(key_label(key))) for key in keys if not isinstance(key, Stack)]
            for frame in frames_of(keys):
                path.append(texts.get(frame) or texts.setdefault(frame, text_of(_label(frame))))
            path = path or [text_of(Label("[no stack]" if keys else profile.name))]
            merged[tuple(path)] += weight
        if negative := sum(weight < 0 for weight in merged.values()):
            warn(f"{profile.name}: a flame graph cannot show a negative value; {negative} left out")
        return +merged

    after, before = merge(profile.weights), merge(profile.before or {})
    number = {text: number for number, text in enumerate(sorted(labels))}.__getitem__
    weights = [(tuple(map(number, path)), after[path]) for path in after.keys() | before.keys()]
    earlier = {tuple(map(number, path)): weight for path, weight in before.items()}
    return Paths(
        [labels[text] for text in sorted(labels)],
        sorted(weights),
        None if profile.before is None else earlier,
    )


class CallTree(NamedTuple):
    """Each list has one number for each node, in preorder. The root's label is the last."""

    labels: list[Label]
    label: list[int]
    depth: list[int]
    own: list[int]  # the weight of the paths that end at the node
    before: list[int] | None


def call_tree(paths: Paths) -> CallTree:
    label, depth, own, before = [len(paths.labels)], [0], [0], [0]
    previous: Path = ()
    for path, weight in paths.weights:
        shared = 0
        for earlier, step in zip(previous, path, strict=False):
            if earlier != step:
                break
            shared += 1
        # The paths are sorted, so each has at least one node that no earlier one had.
        label += path[shared:]
        depth += range(shared + 1, len(path) + 1)
        passed = [0] * (len(path) - shared - 1)
        own += (*passed, weight)
        if paths.before is not None:
            before += (*passed, paths.before.get(path, 0))
        previous = path
    labels = [*paths.labels, Label("all")]
    return CallTree(labels, label, depth, own, None if paths.before is None else before)
