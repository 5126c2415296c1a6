"""--metrics: serves a running script's aggregations to Prometheus."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.metrics_core import CounterMetricFamily, Metric

from dtl.base.errors import DtlError, UsageError
from dtl.commands.messages import say
from dtl.output.prometheus import metrics
from dtl.results.lifetime import Lifetime

if TYPE_CHECKING:
    from dtl.session import Session

_LOOPBACK = "127.0.0.1"
_PATIENCE = 30  # seconds for which a client may say nothing


def parse_address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:(\[[^\]]+\]|[^:\[\]]*):)?([0-9]{1,5})", text)
    if not found or int(found[2]) > 0xFFFF:
        raise UsageError(f"--metrics takes PORT or ADDRESS:PORT, as in 0.0.0.0:9102, not '{text}'")
    return (found[1] or _LOOPBACK).strip("[]"), int(found[2])


def _counter(name: str, about: str, label: str, counts: Mapping[str, int]) -> Metric:
    """dtl's own have another prefix than the script's, so that no aggregation can take a name."""
    metric = CounterMetricFamily(f"dtlrun_{name}", about, labels=[label])
    for value, count in counts.items():
        metric.add_metric([value], count)
    return metric


class MetricsServer:
    def __init__(self, address: str, session: Session) -> None:
        host, port = parse_address(address)
        self._session = session
        self._live = threading.Event()
        self._limited: set[str] = set()
        self.lifetime = Lifetime(session.options.maxseries)
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except (OSError, UnicodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not a host's name"
            raise DtlError(f"cannot serve metrics on {address}: {reason}") from None
        self._server.RequestHandlerClass.timeout = _PATIENCE  # type: ignore[attr-defined]
        # A client that hangs up is no fault of the trace's.
        self._server.handle_error = lambda *_: None  # type: ignore[method-assign]

    def start(self) -> None:
        self._live.set()
        host, port, *_ = self._server.server_address
        shown = f"[{host!s}]" if ":" in str(host) else str(host)
        say(f"serving metrics at http://{shown}:{port}/metrics")

    def collect(self) -> Iterator[Metric]:
        """Each scrape reads the kernel's maps, so its figures are exact at that moment."""
        if not self._live.is_set():
            return
        drops: Mapping[str, int] = {}
        with suppress(DtlError):  # the trace has just ended, and the totals are final
            self._session.aggregations()
            drops = self._session.stats().drops
        yield from metrics(self.lifetime.aggregations())
        refused = dict(self.lifetime.refused)
        yield _counter("drops", "Events that dtl lost", "kind", drops)
        yield _counter("refused_rows", "Updates of rows past maxseries", "aggregation", refused)
        for name in refused.keys() - self._limited:
            self._limited.add(name)
            say(
                f"{name} has more rows than --metrics serves; raise -x maxseries, or use fewer keys"
            )

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
