"""The table of output formats. A writer's module is imported only when it is chosen."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, BinaryIO

from dtl.base.errors import UsageError, Warn, did_you_mean
from dtl.base.tuples import NamedTuple
from dtl.config.options import Options
from dtl.output.writer import Writer

if TYPE_CHECKING:
    from dtl.output.whole_run import ProfileWriter


class Format(NamedTuple):
    name: str
    extensions: tuple[str, ...]
    open: Callable[[BinaryIO, Options, Warn], Writer]
    appendable: bool = False  # a second run can be added to the end of a file
    implies: tuple[str, ...] = ()  # options that it turns on
    compare: Callable[[BinaryIO, Options, Warn], ProfileWriter] | None = None  # for --diff


def _text(stream: BinaryIO, options: Options, warn: Warn) -> Writer:
    from dtl.output.text import TextWriter

    return TextWriter(stream, options, stream.isatty())


def _json(stream: BinaryIO, options: Options, warn: Warn) -> Writer:
    from dtl.output.jsonlines import JsonWriter

    return JsonWriter(stream)


def _folded(stream: BinaryIO, options: Options, warn: Warn) -> ProfileWriter:
    from dtl.output.folded import FoldedWriter

    return FoldedWriter(stream, warn)


def _flamegraph(stream: BinaryIO, options: Options, warn: Warn) -> ProfileWriter:
    from dtl.output.flamegraph import FlameGraphWriter

    return FlameGraphWriter(stream, warn)


def _pprof(stream: BinaryIO, options: Options, warn: Warn) -> ProfileWriter:
    from dtl.output.pprof import PprofWriter

    if stream.isatty():
        raise UsageError("pprof is a binary format; name a file for it, as in -o profile.pb.gz")
    return PprofWriter(stream, warn)


def _svg(stream: BinaryIO, options: Options, warn: Warn) -> ProfileWriter:
    from dtl.output.svg import SvgWriter

    return SvgWriter(stream, warn)


def _trace(stream: BinaryIO, options: Options, warn: Warn) -> Writer:
    from dtl.output.timeline import TimelineWriter

    return TimelineWriter(stream, warn)


def _text_difference(stream: BinaryIO, options: Options, warn: Warn) -> ProfileWriter:
    from dtl.output.difference import TextDifference

    return TextDifference(stream, warn)


def _json_difference(stream: BinaryIO, options: Options, warn: Warn) -> ProfileWriter:
    from dtl.output.difference import JsonDifference

    return JsonDifference(stream, warn)


_FOR_THE_PAGE = ("lines", "timeline", "hits")
_PPROF = (".pb.gz", ".pprof", ".pprof.gz", ".prof")

FORMATS = {
    format.name: format
    for format in (
        Format("text", (".txt",), _text, appendable=True, compare=_text_difference),
        Format("json", (".json", ".jsonl", ".ndjson"), _json, compare=_json_difference),
        Format("folded", (".folded", ".collapsed"), _folded, compare=_folded),
        Format("flamegraph", (".html", ".htm"), _flamegraph, False, _FOR_THE_PAGE, _flamegraph),
        Format("svg", (".svg",), _svg, compare=_svg),
        Format("pprof", _PPROF, _pprof, implies=("lines",), compare=_pprof),
        Format("trace", (".trace",), _trace, implies=("timeline",)),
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
