"""Stacks and events for the writers' tests."""

import io

from dtl.config.options import Options
from dtl.model.frames import Frame, FrameKind, Image, ImageKind, Stack
from dtl.model.values import Aggregation, Item, ProbeName, Record, Row, decode
from dtl.output.difference import compare
from dtl.output.select import FORMATS
from dtl.output.whole_run import Gatherer

PROG = Image(ImageKind.FILE, "prog", "/opt/prog", "aa11" * 10)
LIBC = Image(ImageKind.FILE, "libc.so.6", "/lib/libc.so.6", "bb22" * 10)
KERNEL = Image(ImageKind.KERNEL, "vmlinux")
PROBE = ProbeName("pid7", "libc.so.6", "malloc", "entry")

AWKWARD_NAMES = [
    "</script><script>document.title='run'</script>",
    "<!--<script>",
    "<img src=x onerror=\"document.title='run'\">",
    "a;b 12",
    "two\nlines\r\u2028",
    decode(b"bad\xff\xfebytes"),
    "\x1b]0;title\x07\x9b2J",
    "$data ${script}",
]


def frame(function, address, image=PROG, kind=FrameKind.REAL, **more):
    offset = None if kind is FrameKind.INLINED else address & 0xFF
    return Frame(kind, image.name, address, function, offset, image=image, **more)


MAIN = frame("main", 0x1110, file="prog.c", line=40)
MALLOC = frame("malloc", 0x9800, LIBC)
THROUGH_PARSER = Stack(
    (
        MALLOC,
        frame("tailer", 0x1311, kind=FrameKind.TAIL_CALL),
        frame("parse_item", 0x1225, kind=FrameKind.INLINED, file="parse.h", line=7),
        frame("top", 0x1225, file="prog.c", line=21),
        MAIN,
    )
)
DIRECT = Stack((MALLOC, MAIN._replace(address=0x1120, offset=0x20, line=41)))
CUT_SHORT = Stack((frame(None, 0x1A504, LIBC), Frame(FrameKind.END, reason="no unwind table")))


def counts(rows, name="@", function="count", **more):
    keyed = (Row(key if type(key) is tuple else (key,), value) for key, value in rows.items())
    return Aggregation(name, function, tuple(keyed), **more)


def record(action, *values, text=""):
    return Record(1, 9, PROBE, (Item(action, values, text),), text)


ALLOCATIONS = counts({THROUGH_PARSER: 60, DIRECT: 30, CUT_SHORT: 10})
AWKWARD = counts({Stack((frame(name, 0x1000), MAIN)): 1 for name in AWKWARD_NAMES})


def written(format, *events, run=None):
    """The bytes that the format makes of the events, and its warnings."""
    stream, warnings = io.BytesIO(), []
    writer = FORMATS[format].open(stream, Options(), warnings.append)
    for event in events:
        writer.write(event)
    if run:
        writer.describe(run)
    writer.finish()
    return stream.getvalue(), warnings


def compared(format, before, after, scale=1):
    """The bytes that the format makes of the difference between two lists of events."""
    outcomes, stream = [], io.BytesIO()
    for events in (before, after):
        gatherer = Gatherer()
        for event in events:
            gatherer.add(event)
        outcomes.append(gatherer.outcome())
    FORMATS[format].compare(stream, Options(), print).show(compare(*outcomes, scale, print))
    return stream.getvalue()
