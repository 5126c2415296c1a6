"""Folded stacks, `outer;inner 42`, as flame graph tools and speedscope read them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dtl.output.profile import paths_of
from dtl.output.whole_run import Outcome, ProfileWriter, with_stacks

# Readers take a number before the count for the first column of a differential graph.
_BLANK_BEFORE_NUMBER = re.compile(r" (?=[\d.]+$)")


def _field(text: str) -> str:
    return _BLANK_BEFORE_NUMBER.sub(r"\\x20", text.replace(";", r"\x3b"))


class FoldedWriter(ProfileWriter):
    def render(self, outcome: Outcome) -> Iterator[bytes]:
        shown = with_stacks(outcome.profiles, self.warn)
        for profile in shown:
            root = f"{profile.name};" if len(shown) > 1 else ""
            labels, weights, before = paths_of(profile, self.warn)
            fields = [_field(label.text) for label in labels]
            for path, weight in weights:
                counts = weight if before is None else f"{before.get(path, 0)} {weight}"
                yield f"{root}{';'.join(map(fields.__getitem__, path))} {counts}\n".encode()
