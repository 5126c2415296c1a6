"""DTrace's text format: the columns before each record, aggregations' tables, and the writer."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from dtl.config.options import Options
from dtl.model.frames import Stack
from dtl.model.values import Aggregation, Event, Histogram, Key, ProbeName, Record, decode, encode
from dtl.output.text_values import (
    NAME_WIDTH,
    as_text,
    column_text,
    dump_text,
    histogram_text,
    safe,
    stack_text,
)

_HEADING = b"%3s %6s %32s\n" % (b"CPU", b"ID", b"FUNCTION:NAME")
_FLOW_HEADING = b"%3s %-41s\n" % (b"CPU", b"FUNCTION")
_KEY_WIDTHS = {1: 3, 2: 5, 4: 8, 8: 16}
_DEEPEST_FLOW = 200  # calls that never return, as with longjmp, must not push the text out of sight
_MOST_THREADS = 1 << 16


class Margin:
    """What stands before a record's own text. It remembers the heading and each thread's depth."""

    def __init__(self) -> None:
        self._headed = False
        self._flows: dict[int, tuple[int, int, int]] = {}  # depth, and the last probe and clause

    def columns(self, cpu: int, probe_id: int, probe: ProbeName, terminal: bool) -> bytes:
        name = encode(f"{probe.function}:{probe.name}")
        row = b"%3d %6d %32b " % (cpu, probe_id, safe(name) if terminal else name)
        return self._under(_HEADING, row)

    def flow(
        self, cpu: int, probe_id: int, probe: ProbeName, terminal: bool, thread: int, clause: int
    ) -> bytes:
        """Only a firing's first record has an arrow. Its later clauses have a bar."""
        depth, last_probe, last_clause = self._flows.pop(thread, (0, -1, 0))
        again = probe_id == last_probe and clause > last_clause
        shaft = "=" if probe.provider == "syscall" else "-"
        event = probe.name.rpartition("-")[2]  # function-entry is an entry too
        if event == "entry" and not again:
            indent, name, depth = depth, f" {shaft}> {probe.function}", depth + 1
        elif event == "return" and not again:
            depth = max(depth - 1, 0)
            indent, name = depth, f" <{shaft} {probe.function}"
        else:
            indent, name = depth, f"| {probe.function}:{probe.name}"
        if len(self._flows) >= _MOST_THREADS:
            del self._flows[next(iter(self._flows))]
        self._flows[thread] = (depth, probe_id, clause)
        text = b"  " * min(indent, _DEEPEST_FLOW) + encode(name)
        return self._under(_FLOW_HEADING, b"%3d %-41b " % (cpu, safe(text) if terminal else text))

    def _under(self, heading: bytes, row: bytes) -> bytes:
        if self._headed:
            return row
        self._headed = True
        return heading + row


def table_rows(
    aggregations: Sequence[Aggregation], options: Options, terminal: bool
) -> Iterator[bytes]:
    """Aggregations side by side. They have the same keys in the same order."""
    sizes = aggregations[0].key_sizes
    for rows in zip(*(aggregation.rows for aggregation in aggregations), strict=True):
        cells = [
            _key_text(key, sizes[n] if sizes else 8, options, terminal)
            for n, key in enumerate(rows[0].keys)
        ]
        for _, value in rows:
            cells.append(
                histogram_text(value) if isinstance(value, Histogram) else b" %16d" % value
            )
        yield b"".join(cells) + b"\n"


def _key_text(key: Key, size: int, options: Options, terminal: bool) -> bytes:
    if isinstance(key, int):
        # DTrace shows the bits of a char or a short, and scripts' readers expect that.
        narrow = key < 0 and size < 4
        return b" %*d" % (_KEY_WIDTHS.get(size, 16), key % (1 << 8 * size) if narrow else key)
    if isinstance(key, Stack):
        return stack_text(key, options.stackindent, terminal)
    if isinstance(key, bytes):
        text = None if options.rawbytes else as_text(key)
        return dump_text(key) if text is None else column_text(text, NAME_WIDTH, terminal)
    if isinstance(key, str) and options.rawbytes:
        return dump_text(encode(key).ljust(size, b"\0"))
    return column_text(encode(str(key)), NAME_WIDTH, terminal)


def aggregation_text(aggregation: Aggregation, options: Options, terminal: bool) -> str:
    return decode(b"".join(table_rows([aggregation], options, terminal)))


class TextWriter:
    def __init__(self, stream: BinaryIO, options: Options, terminal: bool) -> None:
        self.options = options
        self.terminal = terminal
        self.diverted: BinaryIO | None = None  # the file that freopen() named
        self._home = (stream, terminal)
        self._stream = stream
        self._ended = False

    def write(self, event: Event) -> None:
        if isinstance(event, Record):
            self.write_bytes(encode(event.line))
        elif isinstance(event, Aggregation):
            self._end_records()
            self._stream.writelines(table_rows([event], self.options, self.terminal))

    def write_bytes(self, text: bytes) -> None:
        self._stream.write(text)

    def divert(self, path: bytes) -> None:
        """Adds the output to that file from now on; to the first stream again if it is empty."""
        opened = open(path, "ab") if path else None  # noqa: SIM115
        self.flush()
        if self.diverted:
            self.diverted.close()
        self.diverted = opened
        self._stream, self.terminal = (opened, opened.isatty()) if opened else self._home

    def truncate(self) -> None:
        """Empties a file. What has gone to a pipe or a terminal stays."""
        self.flush()
        with contextlib.suppress(OSError):
            self._stream.truncate(0)
            self._stream.seek(0)

    def flush(self) -> None:
        self._stream.flush()

    def finish(self) -> None:
        self._end_records()
        self.divert(b"")

    def _end_records(self) -> None:
        if not self._ended:
            self._ended = True
            self._stream.write(b"\n")
