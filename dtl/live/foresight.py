"""Names a trace's first stacks while it goes on, so that its first answer does not wait for that.

Most of the work is done once for each file and each address, and the symbolizer keeps it.
"""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from dtl.collect.delivery import Results
from dtl.ir.tree import Clause
from dtl.live.tracing import Tracing
from dtl.model.run import OWN_PROBES
from dtl.providers.base import Needs, Probe

_SECONDS = 2.0  # in a longer trace, the wait at the end hardly counts
_MOST = 4096  # stacks


class Foresight:
    """For the thread that reads the results."""

    def __init__(self, tracing: Tracing, results: Results) -> None:
        self._tracing, self._results = tracing, results
        self._seen: set[int] = set()
        self._until = time.monotonic() + _SECONDS
        options, generation = tracing.options, tracing.generation
        if options.nolazy or not (generation and _is_quiet(generation.clauses)):
            self._until = 0

    def poll(self) -> None:
        """A busy thread slows all the others, so it gives way to any that must be prompt."""
        if not self._until:
            return
        stacks = self._tracing.stacks
        if not stacks or self._tracing.must_be_prompt or time.monotonic() > self._until:
            self._until = 0
            self._results.stop_foreseeing()
        elif _has_idle_cpu():
            fresh = stacks.finished(self._seen)
            if not self._results.foresee(fresh) or len(self._seen) > _MOST:
                self._until = 0


def _has_idle_cpu() -> bool:
    """Otherwise the work would take time from what is being profiled."""
    with suppress(OSError, LookupError, ValueError), open("/proc/loadavg", "rb") as file:
        others = int(file.read().split()[3].partition(b"/")[0]) - 1
        return others < len(os.sched_getaffinity(0))
    return False


def _is_quiet(clauses: Sequence[Clause]) -> bool:
    """Whether no records stream in, and no runtime has names that must be read at once."""
    for clause in clauses:
        if Needs.RUNTIME_FRAMES in clause.needs:
            return False
        probes = (probe for each in clause.enablings for probe in each.probes)
        if Needs.OUTPUT in clause.needs and not all(map(_is_rare, probes)):
            return False
    return True


def _is_rare(probe: Probe) -> bool:
    return str(probe).startswith(OWN_PROBES)
