"""Fuzzy search over a few hundred thousand names, between two keystrokes."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice

LIMIT = 200


class Names:
    """The names lie in one string, so that each way of matching is one scan in C."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = sorted(sorted(set(names)), key=len)
        lines = [f"\n{name.lower()}" for name in self._names]
        self._text = "".join(lines)
        self._starts = list(accumulate(map(len, lines), initial=0))

    def search(self, word: str) -> list[tuple[int, str]]:
        """The best matches, each after its rank, the shortest first within a rank.

        Rank 0 starts with the word, 1 contains it, and 2 has its letters in order.
        """
        letters = [re.escape(letter) for letter in word.lower()]
        whole = "".join(letters)
        scattered = "".join(f"[^\\n{letter}]*+{letter}" for letter in letters)
        found: dict[str, int] = {}
        for rank, pattern in enumerate((f"\\n{whole}", f"{whole}.*", f"\\n{scattered}")):
            fresh = (name for name in self._matching(pattern) if name not in found)
            found |= dict.fromkeys(islice(fresh, LIMIT - len(found)), rank)
        return [(rank, name) for name, rank in found.items()]

    def _matching(self, pattern: str) -> Iterator[str]:
        for match in re.finditer(pattern, self._text) if self._names else ():
            yield self._names[bisect_right(self._starts, match.start(), hi=len(self._names)) - 1]
