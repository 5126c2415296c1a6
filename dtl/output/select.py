"""The table of output formats. A writer's module is imported only when it is chosen."""

from __future__ import annotations

from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from dtl.base.errors import UsageError, Warn, did_you_mean
from dtl.config.options import Options
from dtl.output.writer import Writer


class Format(NamedTuple):
    name: str
    extensions: tuple[str, ...]
    open: Callable[[BinaryIO, Options, Warn], Writer]
    appendable: bool = False  # a second run can be added to the end of a file
    implies: tuple[str, ...] = ()  # options that it turns on


def _text(stream: BinaryIO, options: Options, warn: Warn) -> Writer:
    from dtl.output.text import TextWriter

    return TextWriter(stream, options, stream.isatty())


def _json(stream: BinaryIO, options: Options, warn: Warn) -> Writer:
    from dtl.output.jsonlines import JsonWriter

    return JsonWriter(stream)


def _folded(stream: BinaryIO, options: Options, warn: Warn) -> Writer:
    from dtl.output.folded import FoldedWriter

    return FoldedWriter(stream, warn)


def _flamegraph(stream: BinaryIO, options: Options, warn: Warn) -> Writer:
    from dtl.output.flamegraph import FlameGraphWriter

    return FlameGraphWriter(stream, warn)


def _pprof(stream: BinaryIO, options: Options, warn: Warn) -> Writer:
    from dtl.output.pprof import PprofWriter

    if stream.isatty():
        raise UsageError("pprof is a binary format; name a file for it, as in -o profile.pb.gz")
    return PprofWriter(stream, warn)


FORMATS = {
    format.name: format
    for format in (
        Format("text", (".txt",), _text, appendable=True),
        Format("json", (".json", ".jsonl", ".ndjson"), _json),
        Format("folded", (".folded", ".collapsed"), _folded),
        Format("flamegraph", (".html", ".htm"), _flamegraph),
        Format("pprof", (".pb.gz", ".pprof", ".pprof.gz", ".prof"), _pprof, implies=("lines",)),
    )
}


def choose(name: str | None, path: str | None, default: str = "text") -> Format:
    """The format that is named, or else the one that the file's extension stands for."""
    if name is None:
        fitting = (f for f in FORMATS.values() if (path or "").lower().endswith(f.extensions))
        return next(fitting, FORMATS[default])
    if name not in FORMATS:
        hint = did_you_mean(name, FORMATS) or f"the formats are {', '.join(FORMATS)}"
        raise UsageError(f"there is no format '{name}'; {hint}")
    return FORMATS[name]
