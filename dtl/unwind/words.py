"""The words in which the kernel stores frames; unwind/c/walk_words.h draws them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dtl.abi.headers import header

_C = header("vma.h")

EXACT = _C["WORD_EXACT"]
GUESSED = _C["WORD_GUESSED"]
BOUNDARY = _C["WORD_BOUNDARY"]
PLACE_BITS = _C["WORD_BITS"]
PLACE = (1 << PLACE_BITS) - 1
ID = _C["WORD_ID"]
TAG_SHIFT = _C["WORD_TAG_SHIFT"]
TAG = _C["WORD_TAGS"] - 1 << TAG_SHIFT

VDSO_MODULE = _C["MODULE_VDSO"]
UNKNOWN_MODULE = _C["MODULE_UNKNOWN"]

_MODULE_SHIFT, _OFFSET = _C["WORD_MODULE_SHIFT"], _C["MODULE_SPAN"] - 1
_LENGTH_SHIFT, _LENGTH = _C["WORD_LENGTH_SHIFT"], _C["MOST_FRAME_WORDS"]

Stored = int | tuple[int, ...]
"""A frame: the one word of a native frame, or all the words of a runtime's."""


def module_of(word: int) -> int:
    return (word & PLACE) >> _MODULE_SHIFT


def offset_of(word: int) -> int:
    return word & _OFFSET


def runtime_of(word: int) -> int:
    """The number of the runtime whose frame begins with this word; 0 for a native frame."""
    return (word & TAG) >> TAG_SHIFT


def gap(runtime: int) -> Stored:
    """Stands for frames of a runtime that could not be had."""
    return (runtime << TAG_SHIFT,)


def frames(words: Iterator[int]) -> Iterator[Stored]:
    """It takes no more words than the frames that have been asked for."""
    for word in words:
        if word & TAG:
            yield (word, *(next(words) for _ in range(word >> _LENGTH_SHIFT & _LENGTH)))
        else:
            yield word


def all_frames(words: Sequence[int]) -> Sequence[Stored]:
    return list(frames(iter(words))) if any(map(TAG.__and__, words)) else words
