"""A flame graph: one HTML file that needs nothing else. The page itself is in page/."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from importlib import resources
from string import Template

from dtl.output.profile import Label, Paths, Profile, ProfileWriter, paths_of


def _asset(name: str) -> str:
    return (resources.files("dtl.output") / "page" / name).read_text(encoding="utf-8")


def _boxes(paths: Paths) -> list[int]:
    """The call tree in preorder: label, depth and total of each node. Label 0 is the root's."""
    boxes = [0, 0, 0]
    totals = [2]  # where, in boxes, the total of each node on the previous path is
    previous: tuple[int, ...] = ()
    for path, weight in paths.weights:
        shared = 0
        for earlier, label in zip(previous, path, strict=False):
            if earlier != label:
                break
            shared += 1
        del totals[shared + 1 :]
        for depth in range(shared, len(path)):
            boxes += (path[depth] + 1, depth + 1, 0)
            totals.append(len(boxes) - 1)
        for index in totals:
            boxes[index] += weight
        previous = path
    return boxes


def _graph(profile: Profile, paths: Paths) -> dict[str, object]:
    return {
        "name": profile.name,
        "measure": "values" if profile.is_histogram else profile.function,
        "labels": [label._asdict() for label in (Label("all"), *paths.labels)],
        "boxes": _boxes(paths),
    }


class FlameGraphWriter(ProfileWriter):
    def render(self, profiles: Sequence[Profile], notes: Sequence[str]) -> Iterator[bytes]:
        trees = [(profile, paths_of(profile, self.warn)) for profile in profiles]
        graphs = [_graph(profile, paths) for profile, paths in trees if paths.weights]
        data = json.dumps({"graphs": graphs, "notes": notes}, separators=(",", ":"))
        page = Template(_asset("flamegraph.html")).substitute(
            style=_asset("flamegraph.css"),
            script=_asset("flamegraph.js"),
            # With no "<" in it, no name can close the script element or open a comment.
            data=data.replace("<", "\\u003c"),
        )
        yield page.encode()
