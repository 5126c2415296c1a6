"""The words in which the kernel gives code addresses; unwind/c/walk_state.h draws them."""

from __future__ import annotations

EXACT = 1 << 63
GUESSED = 1 << 62
PLACE_BITS = 50
PLACE = (1 << PLACE_BITS) - 1

VDSO_MODULE = 1
UNKNOWN_MODULE = (1 << 18) - 1


def module_of(word: int) -> int:
    return (word & PLACE) >> 32


def offset_of(word: int) -> int:
    return word & 0xFFFFFFFF
