"""From a description to the line probes of one module."""

from __future__ import annotations

import posixpath
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice

from dtl.base import cache
from dtl.base.errors import DtlError, did_you_mean
from dtl.base.tuples import NamedTuple
from dtl.binary.dwarf.statements import is_rewritten
from dtl.binary.module import Module
from dtl.providers.base import Description
from dtl.providers.pid.analysis import Analysis
from dtl.providers.pid.debug_info import DebugInfo, debug_info
from dtl.providers.pid.names import is_glob, matcher
from dtl.providers.pid.target import Knowledge, Place, some

_NOWHERE: Sequence[Sequence[int]] = [(0, 0, False, False)]  # as a placement.Stand
_MOST_TRIED = 20  # lines on either side, for the nearest
_MOST_FILES = 500
_MOST_LINES = 20_000  # each of whose functions has to be decoded


class Line(NamedTuple):
    place: Place
    file: str  # as its probe shows it
    number: int


class SourceFile(NamedTuple):
    path: str
    title: str  # the shortest tail of the path that no other file of the module has
    lines: dict[int, list[int]]  # the addresses of each one's statements


def source_names(module: Module) -> list[str]:
    info = debug_info(module) if module.open_path else None
    return info.sources.names if info else []


def source_files(module: Module, pattern: str) -> list[SourceFile]:
    """Those with code for which a base name, or the tail of a path, stands."""
    info = debug_info(module) if module.open_path else None
    if info is None:
        return []
    folder, slash, base = pattern.rpartition("/")
    names = list(filter(matcher(base), info.sources.names)) if is_glob(base) else [base]
    if len(names) > _MOST_FILES:
        raise DtlError(
            f"{len(names)} source files of {module.name} match, and the limit is {_MOST_FILES}; "
            "name a file, as in line$target:a.out:main.c:17"
        )
    tail = posixpath.normpath(folder or "/") if slash else "."
    found = []
    for name in names:
        files = info.sources.lines(name)
        found += [
            SourceFile(path, _title(path, files), lines)
            for path, lines in sorted(files.items())
            if _ends_with(posixpath.dirname(path), tail)
        ]
    return found


def _ends_with(folder: str, tail: str) -> bool:
    while tail.startswith("../"):
        tail = tail[3:]
    if tail in (".", "..") or folder == tail or fnmatchcase(folder, tail):
        return True
    return not tail.startswith("/") and (
        folder.endswith(f"/{tail}") or fnmatchcase(folder, f"*/{tail}")
    )


def _title(path: str, namesakes: Iterable[str]) -> str:
    parts = path.split("/")
    tails = ("/".join(parts[-count:]) for count in range(1, len(parts)))
    others = [each for each in namesakes if each != path]
    return next(
        (t for t in tails if not any(f"/{each}".endswith(f"/{t}") for each in others)), path
    )


def _numbers(file: SourceFile, pattern: str) -> list[int]:
    if pattern.isascii() and pattern.isdigit():
        return [number] if (number := int(pattern[:20])) in file.lines else []
    fits = matcher(pattern)
    return sorted(number for number in file.lines if fits(str(number)))


def lines(knowledge: Knowledge, module: Module, description: Description) -> Iterator[Line]:
    files = source_files(module, description.function)
    wanted = [(file, number) for file in files for number in _numbers(file, description.name)]
    if len(wanted) > _MOST_LINES:
        raise DtlError(
            f"'{description}' asks for {len(wanted)} lines of {module.name}, and the limit is "
            f"{_MOST_LINES}; narrow the file or the line"
        )
    late, lost, unsure = [], [], []
    for file, number in wanted:
        stands = _stands(knowledge.of(module), file, number)
        late += [f"{file.title}:{number}" for _, _, is_late, _ in stands if is_late]
        unsure += [f"{file.title}:{number}"] * any(is_unsure for *_, is_unsure in stands)
        lost += [f"{file.title}:{number}" for address, *_ in stands if not address]
        if placed := sorted((address, frame) for address, frame, *_ in stands if address):
            addresses, frames = zip(*placed, strict=True)
            yield Line(Place(module, addresses, frames=frames), file.title, number)
    if wanted and is_rewritten(module):
        knowledge.context.warn(
            f"BOLT has rewritten {module.name}, and lost where some statements start, so a line's "
            "probe may not fire once for each run"
        )
    if unsure:
        knowledge.context.warn(
            f"the optimizer has split or copied {some(unsure)}; in an unrolled loop the probe "
            "fires only for the first copy, as a debugger's breakpoint does"
        )
    if late:
        knowledge.context.warn(
            f"the kernel cannot probe the first instruction of {some(late)}, so the probe fires "
            "just after it"
        )
    if lost:
        knowledge.context.warn(
            f"some runs of {some(lost)} will be missed: no instruction there can be probed safely"
        )


def _stands(analysis: Analysis, file: SourceFile, number: int) -> list[Sequence[int]]:
    def in_function(info: DebugInfo, address: int, seen: set[int]) -> Sequence[Sequence[int]]:
        from dtl.providers.pid.compiled import compiled_at

        function = compiled_at(analysis, info, address)
        if function is None:
            return _NOWHERE if analysis.code.is_doubtful(address) else []
        is_new = function.entry not in seen
        seen.add(function.entry)
        return function.placement.stands(file.path, number) if is_new else []

    def work_out() -> list[Sequence[int]]:
        info, seen = debug_info(analysis.module), set[int]()
        assert info
        reads = (partial(in_function, info, each, seen) for each in sorted(set(file.lines[number])))
        return [stand for read in reads for stand in info.attempt(read, _NOWHERE)]

    key = int(cache.digest(f"{file.path}:{number}".encode(errors="surrogateescape"))[:16], 16)
    return list(analysis.recall("line-stands", key, work_out))


def has_probe(analysis: Analysis, file: SourceFile, number: int) -> bool:
    return number in file.lines and any(stand[0] for stand in _stands(analysis, file, number))


def explain(knowledge: Knowledge, modules: Sequence[Module], description: Description) -> str:
    """Why no line of these modules matched."""
    pattern, line = description.function, description.name
    described = [each for each in modules if each.open_path and each.dwarf_file]
    if not described:
        names = some([each.name for each in modules])
        return f"line probes need debug information, and there is none for {names}; build with -g"
    pairs = [(knowledge.of(m), file) for m in described for file in source_files(m, pattern)]
    files = [file for _, file in pairs]
    if not files:
        base = posixpath.basename(pattern)
        paths = [file.path for module in described for file in source_files(module, base)]
        if paths:
            return f"no path ends in {pattern}; there is {some(paths)}"
        names = some([each.name for each in described])
        near = did_you_mean(base, (name for each in described for name in source_names(each)))
        return f"no code of {names} is from a file {pattern}" + (near and f"; {near}")
    if is_glob(line):
        return f"no line of {files[0].title} that has code matches {line}"
    if not (line.isascii() and line.isdigit()):
        return f"a line probe's name is the number of a line, and not '{line}'"
    number = int(line[:20])
    numbers = sorted({each for _, file in pairs for each in file.lines} - {number})
    at = bisect(numbers, number)

    def first_of(candidates: Sequence[int]) -> list[str]:
        found = (n for n in candidates[:_MOST_TRIED] if any(has_probe(*each, n) for each in pairs))
        return list(map(str, islice(found, 1)))

    nearest = first_of(numbers[:at][::-1]) + first_of(numbers[at:])
    is_listed = any(number in file.lines for file in files)
    what = "has no statement that can be probed" if is_listed else "has no code"
    near = f"; the nearest with code: {' and '.join(nearest)}" if nearest else ""
    return f"line {line} of {files[0].title} {what}{near}"
