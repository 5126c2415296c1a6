"""Folded stacks, `outer;inner 42`, as flame graph tools and speedscope read them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from dtl.output.profile import Profile, ProfileWriter, paths_of

# Readers take a number before the count for the first column of a differential graph.
_BLANK_BEFORE_NUMBER = re.compile(r" (?=[\d.]+$)")


def _field(text: str) -> str:
    return _BLANK_BEFORE_NUMBER.sub(r"\\x20", text.replace(";", r"\x3b"))


class FoldedWriter(ProfileWriter):
    def render(self, profiles: Sequence[Profile], notes: Sequence[str]) -> Iterator[bytes]:
        shown = [profile for profile in profiles if profile.has_stacks] or profiles
        for profile in profiles[len(shown) :]:
            self.warn(f"{profile.name} has no stack among its keys, so it was left out")
        for profile in shown:
            root = f"{profile.name};" if len(shown) > 1 else ""
            labels, weights = paths_of(profile, self.warn)
            fields = [_field(label.text) for label in labels]
            for path, weight in weights:
                yield f"{root}{';'.join(map(fields.__getitem__, path))} {weight}\n".encode()
