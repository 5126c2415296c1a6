"""A thread that takes the reports of arrivals.h, and ends their stops whatever happens."""

from __future__ import annotations

import os
import select
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from dtl.abi.headers import header
from dtl.abi.linkage import MapSpec
from dtl.base.tuples import NamedTuple
from dtl.kernel.maps import Maps
from dtl.kernel.ring import Ring
from dtl.live.stops import Stops, await_stop

_ARRIVAL = header("arrivals.h").struct("arrival").codec("pid", "tid", "ticket")
_LEAST_INTERVAL = 0.05  # seconds between reviews
_REST_FACTOR = 100  # so that reviews take at most 1% of a CPU


class Arrival(NamedTuple):
    pid: int
    tid: int
    ticket: int  # of its stop, or 0
    record: bytes  # which starts with these


class Listener(ABC):
    """Until `listen` is called, it only reviews."""

    def __init__(self) -> None:
        self.failure: Exception | None = None  # for the session to raise
        self._source: tuple[Ring, Stops] | None = None
        self._wake = os.eventfd(0)
        self._closing = False
        self._thread = threading.Thread(target=self._serve, name="dtl arrivals", daemon=True)

    @abstractmethod
    def attend(self, arrivals: Sequence[Arrival]) -> None:
        """Deals with one process, which is let go afterwards."""

    @abstractmethod
    def review(self) -> None:
        """Looks for what no report tells."""

    def start(self, *, review: bool = False) -> None:
        """With `review`, the first one is done before this returns."""
        if self._thread.ident is None:
            if review:
                self.review()
            self._thread.start()

    def listen(self, maps: Maps, ring: MapSpec, stops: Stops) -> None:
        maps.declare([ring])
        self._source = Ring(maps[ring.name]), stops
        os.eventfd_write(self._wake, 1)

    def close(self) -> None:
        """The caller must hold no lock that `attend` or `review` takes."""
        if self._closing:
            return
        self._closing = True
        os.eventfd_write(self._wake, 1)
        if self._thread.ident is not None:
            self._thread.join()
        self._take()
        if self._source:
            self._source[0].close()
        os.close(self._wake)

    def _serve(self) -> None:
        due = 0.0
        while not self._closing:
            waiting = select.poll()
            for descriptor in (self._wake, *([self._source[0].fileno()] if self._source else [])):
                waiting.register(descriptor, select.POLLIN)
            if self._wake in dict(waiting.poll(1000 * max(due - time.monotonic(), 0))):
                os.eventfd_read(self._wake)
            self._take()
            if time.monotonic() >= due and not self._closing:
                spent = time.thread_time()
                try:
                    self.review()
                except Exception as failure:
                    self.failure = self.failure or failure
                rest = _REST_FACTOR * (time.thread_time() - spent)
                due = time.monotonic() + min(max(rest, _LEAST_INTERVAL), 1)

    def _take(self) -> None:
        if not self._source:
            return
        ring, stops = self._source
        by_pid: dict[int, list[Arrival]] = {}
        for record in ring.take():
            arrival = Arrival._make((*_ARRIVAL.unpack_from(record), record))
            by_pid.setdefault(arrival.pid, []).append(arrival)
        for arrivals in by_pid.values():
            try:
                for each in arrivals:
                    if each.ticket:
                        await_stop(each.tid)
                if not self._closing:
                    self.attend(arrivals)
            except Exception as failure:
                self.failure = self.failure or failure
            finally:
                stops.end(*(each.ticket for each in arrivals))
