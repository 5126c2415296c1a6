"""The toolbar's figures. They are gathered off the prompt's thread, which must never wait."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from prompt_toolkit.formatted_text import StyleAndTextTuples

from dtl.output import progress
from dtl.output.profile import one_line
from dtl.process.names import process_label
from dtl.repl import interrupts
from dtl.session import Session

_INTERVAL = 1.0


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def describe_target(pid: int) -> str:
    return one_line(process_label(pid))


class Status:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._measured_at = time.monotonic()
        self._hits = self._rate = 0
        self._is_stale = True
        self.fragments: StyleAndTextTuples = []
        self.tasks: list[str] = []

    @contextmanager
    def working(self, task: str) -> Iterator[None]:
        """Background work shows in the toolbar, as a progress line would cover the input."""
        interrupts.checkpoint()
        if interrupts.is_in_command():
            with progress.working(task):
                yield
            return
        self.tasks.append(one_line(task))
        try:
            yield
        finally:
            self.tasks.remove(one_line(task))

    def invalidate(self) -> None:
        self._is_stale = True

    def update(self) -> None:
        """Cheap to call often: it does its work once a second, or after `invalidate`."""
        elapsed = time.monotonic() - self._measured_at
        if elapsed < _INTERVAL and not self._is_stale:
            return
        self._is_stale = False
        stats, targets = self._session.stats(), self._session.targets
        if elapsed >= _INTERVAL:
            self._rate = round(max(stats.hits - self._hits, 0) / elapsed)
            self._hits, self._measured_at = stats.hits, self._measured_at + elapsed
        target = describe_target(targets[0]) if targets else "no target"
        others = f" and {len(targets) - 1} more" if len(targets) > 1 else ""
        if cgroups := self._session.cgroups:
            target, others = f"cgroup {one_line(cgroups[0])}", f", {len(targets):,} running"
        elif awaited := self._session.waiting:
            target = f"waiting for {one_line(awaited)}"
        drops = sum(stats.drops.values())
        self.fragments = [
            ("bold", f" {target}{others}"),
            ("", f" | {plural(stats.probes, 'probe')} | {self._rate:,} hits/s | "),
            ("class:drops" if drops else "", plural(drops, "drop")),
        ]
