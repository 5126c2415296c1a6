"""`:top`: one aggregation, largest first, redrawn as it grows."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from itertools import islice

from prompt_toolkit.application import Application
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import FormattedTextControl, HSplit, Layout, Window

from dtl.base.tuples import NamedTuple
from dtl.model.frames import Frame, Stack
from dtl.model.values import Aggregation, Histogram, Key, decode
from dtl.output.profile import is_additive, key_label, one_line, profile_of
from dtl.output.text_values import histogram_text
from dtl.repl.highlight import STYLE

_INTERVAL = 0.5
_BAR = 10
_KEYS = "q leave | space pause | enter details | up, down scroll"
_COLUMNS = f"{'VALUE':>14} {'PER SECOND':>11} {'SHARE':>6} {'':{_BAR}} "


class _Row(NamedTuple):
    keys: tuple[Key, ...]
    value: int
    rate: float | None
    share: float | None
    histogram: Histogram | None


def _brief(frame: Frame) -> str:
    return (frame.function or frame.name) if frame.module else "..."


def _key_lines(keys: tuple[Key, ...], whole_stacks: bool) -> list[str]:
    plain = [key_label(key) for key in keys if not isinstance(key, Stack)]
    frames = [frame for key in keys if isinstance(key, Stack) for frame in key]
    if not (whole_stacks and frames):
        return ["  ".join([*plain, one_line(" < ".join(map(_brief, frames)))])]
    return [*filter(None, ["  ".join(plain)]), *(one_line(str(frame)) for frame in frames), ""]


class Top:
    def __init__(
        self,
        name: str,
        snapshot: Callable[[], Aggregation | None],
        toolbar: Callable[[], StyleAndTextTuples],
    ) -> None:
        self._name = self._title = name
        self._snapshot = snapshot
        self._rows: list[_Row] = []
        self._taken_at: float | None = None
        self._first = 0
        self._paused = self._detailed = False
        body = Window(FormattedTextControl(self._body), always_hide_cursor=True)
        heading = Window(FormattedTextControl(self._heading), height=1, style="class:heading")
        footer = Window(FormattedTextControl(toolbar), height=1, style="class:bottom-toolbar")
        self.app: Application[None] = Application(
            Layout(HSplit([heading, body, footer]), body),
            style=STYLE,
            key_bindings=self._bindings(),
            full_screen=True,
        )

    async def refresh(self) -> None:
        while True:
            if not self._paused:
                self._update(await asyncio.to_thread(self._snapshot))
            self.app.invalidate()
            await asyncio.sleep(_INTERVAL)

    def _update(self, aggregation: Aggregation | None) -> None:
        if aggregation is None:
            return
        now = time.monotonic()
        profile = profile_of(aggregation)
        weights = profile.weights
        additive = is_additive(aggregation.function)
        total = sum(map(abs, weights.values())) if additive else 0
        elapsed = now - self._taken_at if additive and self._taken_at else 0
        earlier = {row.keys: row.value for row in self._rows}
        self._rows = [
            _Row(
                keys,
                value,
                (value - earlier.get(keys, 0)) / elapsed if elapsed else None,
                abs(value) / total if total else None,
                profile.histograms.get(keys),
            )
            for keys, value in sorted(weights.items(), key=lambda row: -row[1])
        ]
        self._taken_at = now
        self._title = f"{self._name} = {aggregation.function}() | rows: {len(weights):,}"

    def _heading(self) -> str:
        return f" {self._title}{' | PAUSED' if self._paused else ''} | {_KEYS}"

    def _body(self) -> StyleAndTextTuples:
        size = self.app.output.get_size()
        lines = islice(self._lines(), size.rows)
        return [("bold", f"{_COLUMNS}KEY\n"), *(part for line in lines for part in line)]

    def _lines(self) -> Iterator[StyleAndTextTuples]:
        if not self._rows:
            yield [("class:faint", f"{'':{len(_COLUMNS)}}nothing yet\n")]
        for row in islice(self._rows, self._first, None):
            rate = "" if row.rate is None else f"{row.rate:,.0f}"
            share = "" if row.share is None else f"{row.share:.1%}"
            first, *others = _key_lines(row.keys, self._detailed)
            yield [
                ("", f"{row.value:14,} {rate:>11} {share:>6} "),
                ("class:bar", f"{'#' * round(_BAR * (row.share or 0)):{_BAR}} "),
                ("", f"{first}\n"),
            ]
            for line in others:
                yield [("", f"{'':{len(_COLUMNS)}}{line}\n")]
            if row.histogram and (self._detailed or len(self._rows) == 1):
                yield [("", decode(histogram_text(row.histogram)) + "\n")]

    def _bindings(self) -> KeyBindings:
        bindings = KeyBindings()
        for key in ("q", "c-c", "c-d", "escape"):
            bindings.add(key)(lambda event: event.app.exit())
        for key, rows in (("up", -1), ("down", 1), ("pageup", -10), ("pagedown", 10)):
            bindings.add(key)(self._scroller(rows))
        bindings.add(" ")(self._toggle_pause)
        bindings.add("enter")(self._toggle_details)
        return bindings

    def _scroller(self, rows: int) -> Callable[[object], None]:
        def scroll(_: object) -> None:
            self._first = max(0, min(self._first + rows, len(self._rows) - 1))

        return scroll

    def _toggle_pause(self, _: object) -> None:
        self._paused = not self._paused

    def _toggle_details(self, _: object) -> None:
        self._detailed = not self._detailed
