"""Moves what the kernel has recorded into the results, and ends a trace in order."""

from __future__ import annotations

import select

from dtl.binary.modules import Modules
from dtl.collect.delivery import Results
from dtl.live.foresight import Foresight
from dtl.live.reclaimer import Reclaimer
from dtl.live.stats import Stats
from dtl.live.tracing import Tracing
from dtl.model.values import Event
from dtl.results.consumer import Consumer


class Readout:
    def __init__(self, tracing: Tracing, results: Results, modules: Modules) -> None:
        self.tracing = tracing
        self.results = results
        self.finished = False
        self._reader = tracing.reader
        self._exit_taken = False
        self.reclaimer = Reclaimer(tracing, results, modules)
        self._foresight = Foresight(tracing, results)

    @property
    def exit_status(self) -> int | None:
        return self._reader.exit_status

    def wait(self, seconds: float, also: int) -> None:
        """Until there is work that should not wait, or the descriptor `also` is readable."""
        if not self._reader.pending:
            waiter, stacks = select.poll(), self.tracing.stacks
            for descriptor in (also, self._reader.fileno(), *([stacks.fileno()] if stacks else [])):
                waiter.register(descriptor, select.POLLIN)
            waiter.poll(1000 * seconds)

    def read(self) -> list[Event]:
        """While the trace goes on. An editable one goes on after exit() too."""
        events = self.results.feed(self._reader.read())
        events += self._budget_notices(summing_up=False)
        exited, taken = self.tracing.control.exited, self._exit_taken
        if self.tracing.editable and exited and not taken:
            events += self.results.feed(self._reader.take_exit())
        elif self.results.outlet and self.results.outlet.interval_is_over():
            events += self.results.feed(self._reader.sync())
            events += self.results.feed(self._reader.losses.news())
            events += self._budget_notices(summing_up=True)
            events += self.results.next_interval()
        elif self.results.checkpoint_is_due():
            events += self.results.feed(self._reader.sync())
        self._exit_taken = exited
        self._foresight.poll()
        return events

    def read_last(self) -> list[Event]:
        """Once the probes have settled. What is left comes in parts, and then END runs."""
        if self.results.outlet:
            self.results.outlet.note_stop()
        events = self.results.feed(self._reader.read())
        if not (self._reader.pending or self.finished):
            self.finished = True
            events += self.results.feed(self._reader.stop())
            self.tracing.run_end()
            events += self.results.feed(self._reader.finish())
            events += self._budget_notices(summing_up=True)
            events += self.results.finish()
        return events

    def stats(self) -> Stats:
        stats, rows = self.tracing.stats(), self.results.consumer.rows_refused
        return stats._replace(drops={**stats.drops, "row": rows}) if rows else stats

    def rearm(self) -> None:
        """New clauses are live, and can call exit() again."""
        self._exit_taken = False

    def synchronize(self) -> tuple[Consumer, list[Event]]:
        """The consumer, with every aggregation up to date, and the events met on the way."""
        events = [] if self.finished else self.results.feed(self._reader.sync())
        return self.results.consumer, events

    def _budget_notices(self, *, summing_up: bool) -> list[Event]:
        budget = self.tracing.budget
        return self.results.feed(budget.notices(summing_up=summing_up)) if budget else []
