"""A target's source text, with the lines that can be probed."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dtl.base.errors import DtlError
from dtl.binary.files import Root
from dtl.model.values import decode
from dtl.output.colour import paint
from dtl.output.profile import one_line
from dtl.providers.base import Context, Description
from dtl.providers.line.matching import SourceFile, explain, has_probe, source_files
from dtl.providers.pid.analysis import Analysis
from dtl.providers.pid.process import Process
from dtl.providers.pid.target import Knowledge

_LARGEST_SOURCE = 16 << 20
_AROUND = 10  # lines
_LONGEST_LINE = 200
_MOST_FILES = 4


def read_source(root: Root | None, path: str) -> list[str]:
    """The lines of a file as the target sees it; none if it is not there."""
    file = root.open(path) if root and path.startswith("/") else None
    if file is None or file.size > _LARGEST_SOURCE:
        return []
    return decode(file.read(0, file.size)).removesuffix("\n").split("\n")


def source_listing(context: Context, place: str, coloured: bool) -> Iterator[str]:
    """`place` is FILE:LINE, perhaps after MODULE: and perhaps without the line."""
    found = re.fullmatch(r'(?:([^:`"]+)[:`](?!\d+$))?"?([^:"]+)"?(?::(\d{0,9}))?', place)
    if not found:
        raise DtlError(f"'{place}' is no place in a source file; write it as main.c:17")
    if not (pids := context.targets()):
        raise DtlError("there is no target; use :attach or :run")
    module, name, line = found.groups("")
    modules, knowledge = Process(pids[0], context).modules(module), Knowledge(context)
    files = [(each, file) for each in modules for file in source_files(each, name)]
    if not files:
        why = explain(knowledge, modules, Description("line$target", module, name, line))
        raise DtlError(why if modules else f"there is no module {module}")
    for home, file in files[:_MOST_FILES]:
        yield f"{paint(one_line(file.path), 'strong', coloured)} in {one_line(home.name)}"
        text = read_source(context.modules.root(pids[0]), file.path)
        yield from _excerpt(knowledge.of(home), file, text, int(line or min(file.lines)), coloured)
    if files[_MOST_FILES:]:
        yield paint(f"and {len(files) - _MOST_FILES} more files", "faint", coloured)


def _excerpt(
    analysis: Analysis, file: SourceFile, text: list[str], line: int, coloured: bool
) -> Iterator[str]:
    last = max(len(text), *file.lines)
    if not 0 < line <= last:
        raise DtlError(f"{file.title} has no line {line}; its last with code is {max(file.lines)}")
    for number in range(max(line - _AROUND, 1), min(line + _AROUND, last) + 1):
        words = "".join(text[number - 1 : number]).rstrip().expandtabs(4)[:_LONGEST_LINE]
        has_code = has_probe(analysis, file, number)
        row = f"{'*' * has_code:1} {number:>{len(str(last))}}  {one_line(words)}".rstrip()
        arrow = paint("=>", "error", coloured) if number == line else "  "
        yield f"{arrow} {row if has_code else paint(row, 'faint', coloured)}"
    missing = "" if text else "; the text is not at that path"
    yield paint(f"* can be probed{missing}", "faint", coloured)
