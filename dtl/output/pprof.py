"""pprof's format: a gzipped `perftools.profiles.Profile` message.

Only varints and length-delimited fields occur in it, so it is encoded here without a library.
The fields' numbers are those of pprof's profile.proto.
"""

from __future__ import annotations

import gzip
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from dtl.model.frames import Frame, FrameKind, Image, ImageKind, Stack
from dtl.model.values import Key
from dtl.output.profile import Profile, frame_label, frames_of, key_label, one_line
from dtl.output.whole_run import Outcome, ProfileWriter

_WORD = (1 << 64) - 1
_LARGEST = (1 << 63) - 1
_SAMPLE_TYPE, _SAMPLE, _MAPPING, _LOCATION, _FUNCTION, _STRING = range(1, 7)  # of a Profile
_COMMENT, _DEFAULT_SAMPLE_TYPE = 13, 14
_SAMPLE_LABEL, _LOCATION_LINE = 3, 4
_T = TypeVar("_T", bound=Hashable)


def _varint(number: int) -> bytes:
    number &= _WORD
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, bytes):
        return _varint(number << 3 | 2) + _varint(len(value)) + value
    return _varint(number << 3) + _varint(value) if value else b""


def _message(*values: int | bytes) -> bytes:
    """A message whose fields are numbered from 1, in order."""
    return b"".join(_field(number, value) for number, value in enumerate(values, 1))


def _packed(numbers: Iterable[int]) -> bytes:
    return b"".join(map(_varint, numbers))


def _id(table: dict[_T, int], entry: _T) -> int:
    return table.setdefault(entry, len(table) + 1)


def _places(frames: Iterable[Frame]) -> Iterator[tuple[Frame, ...]]:
    """Frames, innermost first, grouped by address: inlined calls, then the one that holds them."""
    place: list[Frame] = []
    for frame in frames:
        place.append(frame)
        if frame.kind is not FrameKind.INLINED:
            yield tuple(place)
            place = []
    if place:
        yield tuple(place)


def _function_name(frame: Frame) -> str:
    if not frame.function:
        return frame_label(frame)
    if frame.approximate and frame.kind is FrameKind.INLINED:
        return f"{one_line(frame.function)} [approximate]"
    return one_line(frame.function) + (" [guessed]" if frame.kind is FrameKind.GUESSED else "")


def _is_library(image: Image) -> bool:
    return image.kind is not ImageKind.FILE or ".so" in image.name


class _Encoder:
    """Numbers the strings, functions, locations and mappings as the samples mention them."""

    def __init__(self) -> None:
        self._strings = {"": 0}
        self._functions: dict[tuple[str, str], int] = {}
        self._locations: dict[tuple[Frame, ...], int] = {}
        self._mappings: dict[Image, int] = {}

    def string(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))

    def sample(self, keys: Sequence[Key], values: Sequence[int], name: str) -> bytes:
        """Keys beside a stack become labels. With no stack, they stand in for the frames."""
        others = {n: key_label(key) for n, key in enumerate(keys) if not isinstance(key, Stack)}
        frames = frames_of(keys) or [
            Frame(FrameKind.REAL, function=text) for text in others.values() or [name]
        ]
        locations = [_id(self._locations, place) for place in _places(reversed(frames))]
        labels = (_message(self.string(f"key{n}"), self.string(t)) for n, t in others.items())
        clamped = (min(value, _LARGEST) for value in values)
        return _message(_packed(locations), _packed(clamped)) + b"".join(
            _field(_SAMPLE_LABEL, label) for label in labels
        )

    def _location(self, place: tuple[Frame, ...], number: int) -> bytes:
        holder = place[-1]
        mapping = _id(self._mappings, holder.image) if holder.image else 0
        lines = b""
        for frame in place:
            function = _id(self._functions, (_function_name(frame), one_line(frame.file or "")))
            lines += _field(_LOCATION_LINE, _message(function, frame.line or 0))
        return _message(number, mapping, holder.address) + lines

    def _mapping(self, image: Image, number: int) -> bytes:
        # A mapping of all memory tells pprof that addresses are already those of the file.
        path, build_id = self.string(one_line(image.path or image.name)), image.build_id
        symbolized = (True,) * 4  # it has functions, file names, line numbers and inlined frames
        return _message(number, 0, _WORD, 0, path, self.string(build_id), *symbolized)

    def tables(self) -> Iterator[bytes]:
        """To be called last, as each table adds entries to those after it."""
        for place, number in self._locations.items():
            yield _field(_LOCATION, self._location(place, number))
        # pprof takes the first mapping for the program itself.
        for image in sorted(self._mappings, key=_is_library):
            yield _field(_MAPPING, self._mapping(image, self._mappings[image]))
        for (name, file), number in self._functions.items():
            # With no system name, pprof leaves the name as it is and does not demangle it again.
            yield _field(_FUNCTION, _message(number, self.string(name), 0, self.string(file)))
        for text in self._strings:
            yield _field(_STRING, text.encode())


def _encode(profiles: Sequence[Profile], notes: Sequence[str]) -> Iterator[bytes]:
    encoder = _Encoder()
    types = [
        encoder.string(profile.name.removeprefix("@") or profile.function) for profile in profiles
    ]
    for column, profile in enumerate(profiles):
        yield _field(_SAMPLE_TYPE, _message(types[column], encoder.string(profile.unit)))
        # A comparison has the earlier run's samples negated, as pprof's own -diff_base has.
        earlier = [(keys, -weight) for keys, weight in (profile.before or {}).items()]
        for keys, weight in (*profile.weights.items(), *earlier):
            values = [weight if other == column else 0 for other in range(len(profiles))]
            yield _field(_SAMPLE, encoder.sample(keys, values, profile.name))
    yield from (_field(_COMMENT, encoder.string(note)) for note in notes)
    yield _field(_DEFAULT_SAMPLE_TYPE, types[0])
    yield from encoder.tables()


class PprofWriter(ProfileWriter):
    def render(self, outcome: Outcome) -> Iterator[bytes]:
        notes = [*map(one_line, (*outcome.drops, *outcome.notes))]
        message = b"".join(_encode(outcome.profiles or [Profile("@", "count", {})], notes))
        yield gzip.compress(message, compresslevel=6, mtime=0)
