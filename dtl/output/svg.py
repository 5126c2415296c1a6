"""A flame graph as a picture: SVG with no script, for a document or an image viewer."""

from __future__ import annotations

import colorsys
import zlib
from collections.abc import Iterator
from html import escape

from dtl.output.profile import CallTree, Label, Profile, call_tree, one_line, paths_of
from dtl.output.whole_run import Outcome, ProfileWriter, with_stacks

_WIDTH, _MARGIN, _ROW = 1200, 10, 17
_THINNEST = 0.3  # pixels
_LETTER = 6.7  # the width of one, in pixels
_HUES = {"kernel": 268, "runtime": 178, "unknown": 178, "inlined": 150, "tail-call": 205}
_NOT_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}


def _text(text: str) -> str:
    return escape(one_line(text).translate(_NOT_XML))


def _colour(hue: float, lightness: float, saturation: float) -> str:
    channels = colorsys.hls_to_rgb(hue / 360, lightness, saturation)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def _fill(label: Label, after: int, before: int | None) -> str:
    if before is not None:
        change = (after - before) / max(after, before)
        return _colour(4 if change > 0 else 215, 0.92 - 0.28 * abs(change), 0.85 * (change != 0))
    if label.kind in _HUES:
        return _colour(_HUES[label.kind], 0.74, 0.55)
    if not label.module:
        return _colour(40, 0.8, 0.15)
    hue, shade = (zlib.crc32(text.encode()) / 2**32 for text in (label.module, label.text))
    return _colour(6 + 48 * hue, 0.63 + 0.12 * shade, 0.9)


def _totals(tree: CallTree, own: list[int]) -> list[int]:
    totals, above = list(own), [0] * (max(tree.depth) + 2)
    for node in reversed(range(len(own))):
        depth = tree.depth[node]
        totals[node] += above[depth + 1]
        above[depth + 1] = 0
        above[depth] += totals[node]
    return totals


def _caption(label: Label, width: float) -> str:
    """Where the whole name does not fit, the function says more than its module."""
    room = int((width - 6) / _LETTER)
    text = label.text if len(label.text) <= room else label.text.removeprefix(f"{label.module}`")
    return text if len(text) <= room else text[: room - 1] + "\u2026" if room > 2 else ""


def _graph(profile: Profile, tree: CallTree, top: int) -> tuple[list[str], int]:
    """The elements of one graph, and where it ends. What has gone keeps its earlier width."""
    after = _totals(tree, tree.own)
    before = tree.before and _totals(tree, tree.before)
    widths = _totals(tree, list(map(max, tree.own, tree.before))) if tree.before else after
    scale = (_WIDTH - 2 * _MARGIN) / widths[0]
    drawn = [node for node, width in enumerate(widths) if width * scale >= _THINNEST]
    bottom = top + _ROW * (max(tree.depth[node] for node in drawn) + 3)
    title = f"{profile.name} = {profile.function}(): {after[0]:,} ({profile.unit})"
    title += f", from {before[0]:,}; red grew and blue shrank" if before else ""
    elements = [f'<text x="{_MARGIN}" y="{top + _ROW}" class="title">{_text(title)}</text>']
    lefts = [0] * (max(tree.depth) + 2)  # where the next box of each depth starts
    for node, depth in enumerate(tree.depth):
        left = lefts[depth + 1] = lefts[depth]
        lefts[depth] += widths[node]
        if (width := widths[node] * scale) < _THINNEST:
            continue
        label, earlier = tree.labels[tree.label[node]], before[node] if before else None
        x, y = _MARGIN + left * scale, bottom - _ROW * (depth + 1)
        aside = (
            f"{after[node] / after[0]:.2%}" if earlier is None else f"{after[node] - earlier:+,}"
        )
        caption = _text(_caption(label, width))
        elements.append(
            f"<g><title>{_text(label.text)} ({after[node]:,}, {aside})</title>"
            f'<rect x="{x:.2f}" y="{y}" width="{width:.2f}" height="{_ROW - 1}" '
            f'fill="{_fill(label, after[node], earlier)}"/>'
            + (caption and f'<text x="{x + 3:.1f}" y="{y + 12}">{caption}</text>')
            + "</g>"
        )
    return elements, bottom


class SvgWriter(ProfileWriter):
    def render(self, outcome: Outcome) -> Iterator[bytes]:
        elements: list[str] = []
        height = 0
        for profile in with_stacks(outcome.profiles, self.warn):
            if (paths := paths_of(profile, self.warn)).weights:
                graph, height = _graph(profile, call_tree(paths), height)
                elements += graph
        empty = [] if elements else ["No aggregation held any data."]
        for note in (*empty, *outcome.drops, *outcome.notes):
            height += _ROW
            elements.append(f'<text x="{_MARGIN}" y="{height}">{_text(note)}</text>')
        height += _MARGIN
        yield (
            '<?xml version="1.0" encoding="UTF-8"?>\n'
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
            f'viewBox="0 0 {_WIDTH} {height}">\n'
            "<style>text{font:11px monospace;fill:#1d1206}.title{font:bold 14px sans-serif}"
            "rect{stroke:#fffdf9;stroke-width:.3}</style>\n"
            '<rect width="100%" height="100%" fill="#fffdf9"/>\n'
        ).encode()
        yield from (f"{element}\n".encode() for element in (*elements, "</svg>"))
