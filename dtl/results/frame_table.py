"""Stacks packed as strings, with one character for each frame.

An aggregation can hold hundreds of thousands of stacks. Packed, one takes a third of the memory of
a tuple, and is hashed, compared and translated without any Python running for each frame.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

from dtl.model.frames import Frame, FrameKind, Stack

_TOO_MANY = Frame(FrameKind.END, reason="too many distinct frames")


class FrameTable:
    def __init__(self) -> None:
        self._frames: list[Frame] = []
        self._codes: dict[Frame, str] = {}
        self._by_id: dict[int, str] = {}  # of those very objects; a frame is slow to hash
        self._first_of_line: dict[str, int] = {}
        self._alike: list[int] = []  # for each frame, the first that prints the same
        self._ranks: list[int] = []
        self._code(_TOO_MANY)

    def __len__(self) -> int:
        return len(self._frames)

    def pack(self, stack: Sequence[Frame]) -> str:
        try:
            return "".join(map(self._by_id.__getitem__, map(id, stack)))
        except KeyError:
            return "".join([self._by_id.get(id(frame)) or self._code(frame) for frame in stack])

    def unpack(self, packed: str) -> Stack:
        return Stack(map(self._frames.__getitem__, map(ord, packed)))

    def as_printed(self, packed: str) -> str:
        """The same for stacks that print the same."""
        return packed.translate(self._alike)

    def in_order(self, packed: str) -> str:
        """These sort as the stacks' printed lines do, until another frame is added."""
        if len(self._ranks) != len(self._frames):
            ranks = {code: n for n, (_, code) in enumerate(sorted(self._first_of_line.items()))}
            self._ranks = [ranks[code] for code in self._alike]
        return packed.translate(self._ranks)

    def _code(self, frame: Frame) -> str:
        if frame not in self._codes:
            if (number := len(self._frames)) > sys.maxunicode:
                return self._codes[_TOO_MANY]
            self._frames.append(frame)
            self._codes[frame] = self._by_id[id(frame)] = chr(number)
            self._alike.append(self._first_of_line.setdefault(str(frame), number))
        return self._codes[frame]
