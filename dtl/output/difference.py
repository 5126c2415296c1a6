"""Two runs' profiles matched row by row, and the text and JSON that show what changed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from fractions import Fraction

from dtl.base.errors import Warn
from dtl.base.tuples import NamedTuple
from dtl.model.frames import Frame, FrameKind, Stack
from dtl.model.values import Key, Symbol, encode, printable
from dtl.output.jsonlines import json_value, to_json
from dtl.output.profile import Keys, Profile, Weights, is_additive, key_label, whole_function
from dtl.output.whole_run import Outcome, ProfileWriter

# What compilers add to the name of a copy or a part of a function, and Rust's hash of its crate.
_COPY = r"\.(isra|constprop|part|cold|llvm|lto_priv|localalias|specialized|__uniq)(\.\d+)*"
_SUFFIXES = re.compile(rf"( \[clone [^\]]*\]| \(({_COPY})+\)|{_COPY}|::h[0-9a-f]{{16}})+$")
_OFFSET = re.compile(r"\+0x[0-9a-f]+$")


class _Matcher:
    """Gives one key for all that name the same function, whichever build they come from.

    The module, the offset, the line and whether the function was inlined can all differ.
    """

    def __init__(self) -> None:
        self._frames: dict[Frame, Frame] = {}
        self._by_function: dict[tuple[str, ...], Frame] = {}
        self._symbols: dict[str, Symbol] = {}

    def weights(self, profile: Profile) -> Weights:
        merged: dict[Keys, int] = {}
        for keys, weight in _by_bucket(profile):
            matched = tuple(map(self._key, keys))
            if matched in merged and not is_additive(profile.function):
                # Averages cannot be joined, so such rows keep the keys that tell them apart.
                matched = keys
            merged[matched] = merged.get(matched, 0) + weight
        return merged

    def _key(self, key: Key) -> Key:
        if isinstance(key, Stack):
            frames = (frame for frame in key if frame.kind is not FrameKind.UNKNOWN_TAIL_CALLS)
            return Stack([self._frames.get(frame) or self._frame(frame) for frame in frames])
        if isinstance(key, Symbol):
            text = _SUFFIXES.sub("", _OFFSET.sub("", key.text))
            return self._symbols.setdefault(text.rpartition("`")[2], Symbol(text))
        return key

    def _frame(self, frame: Frame) -> Frame:
        whole = whole_function(frame)
        if frame.function:
            kind = frame.kind if frame.kind is FrameKind.GUESSED else FrameKind.REAL
            whole = whole._replace(kind=kind, function=_SUFFIXES.sub("", frame.function))
            identity = (kind, str(whole.function), frame.module if frame.runtime else "")
        found = self._by_function.setdefault(identity if frame.function else (str(whole),), whole)
        self._frames[frame] = found
        return found


def _by_bucket(profile: Profile) -> Iterator[tuple[Keys, int]]:
    """A histogram's bucket is one more key, except beside a stack, which it would cut to pieces."""
    if profile.has_stacks or not profile.histograms:
        yield from profile.weights.items()
        return
    for keys, histogram in profile.histograms.items():
        yield from (((*keys, each.label), each.hits) for each in histogram.buckets if each.hits)


def compare(before: Outcome, after: Outcome, scale: Fraction | None, warn: Warn) -> Outcome:
    """The earlier run's counts and sums are multiplied by `scale`, or else to equal totals."""
    earlier, later = ({(p.name, p.function): p for p in run.profiles} for run in (before, after))
    profiles = []
    for name, function in later | earlier:
        if (name, function) not in earlier.keys() & later.keys():
            side = "later" if (name, function) in later else "earlier"
            warn(f"{name} = {function}() has data only in the {side} recording")
        empty, matcher = Profile(name, function, {}), _Matcher()
        new, old = (matcher.weights(run.get((name, function), empty)) for run in (later, earlier))
        if is_additive(function) and scale != 1:
            total = sum(old.values())
            factor = scale or (Fraction(sum(new.values()), total) if new and total else 1)
            old = {keys: round(weight * factor) for keys, weight in old.items()}
        profiles.append(empty._replace(weights=new, before=old))
    sides = (("before", before), ("after", after))
    return Outcome(
        sorted(profiles, key=lambda profile: not profile.has_stacks),
        [f"{side}, {drops}" for side, run in sides for drops in run.drops],
        [f"{side}, {note}" for side, run in sides for note in run.notes],
        runs=[*before.runs, *after.runs],
    )


class Change(NamedTuple):
    keys: Keys
    before: int | None  # None where a row is missing and 0 would be false, as of a minimum
    after: int | None

    @property
    def change(self) -> int | None:
        return None if self.before is None or self.after is None else self.after - self.before


def changes(profile: Profile) -> list[Change]:
    """The largest first, whichever way it went."""
    before, absent = profile.before or {}, 0 if is_additive(profile.function) else None
    rows = [
        Change(keys, before.get(keys, absent), profile.weights.get(keys, absent))
        for keys in {**profile.weights, **before}
    ]
    return sorted(rows, key=lambda row: -abs((row.after or 0) - (row.before or 0)))


def _figures(row: Change) -> str:
    before, after = ("-" if value is None else str(value) for value in (row.before, row.after))
    change = f"{row.change:+}" if row.change else "0"
    if row.change is None:
        change = "new" if row.before is None else "gone"
    return f"{change:>14} {before:>14} {after:>14}"


class TextDifference(ProfileWriter):
    def render(self, outcome: Outcome) -> Iterator[bytes]:
        for profile in outcome.profiles:
            lines = ["", f"{profile.name} = {profile.function}()"]
            lines.append(f"{'CHANGE':>14} {'BEFORE':>14} {'AFTER':>14}")
            for row in changes(profile):
                plain = [key_label(key) for key in row.keys if not isinstance(key, Stack)]
                lines.append("  ".join([_figures(row), *plain]))
                frames = [frame for key in row.keys if isinstance(key, Stack) for frame in key]
                lines += [f"{'':14}{key_label(str(frame))}" for frame in frames]
                lines += [""] * bool(frames)
            yield encode(printable("\n".join(lines)) + "\n")


class JsonDifference(ProfileWriter):
    def render(self, outcome: Outcome) -> Iterator[bytes]:
        for profile in outcome.profiles:
            rows = [
                row._asdict() | {"keys": [*map(json_value, row.keys)], "change": row.change}
                for row in changes(profile)
            ]
            line = {"type": "difference", "name": profile.name, "function": profile.function}
            yield to_json(line | {"rows": rows}).encode() + b"\n"
