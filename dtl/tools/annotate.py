"""`dtl annotate`: a function's instructions, with how often each ran or was sampled."""

from __future__ import annotations

import math
import re
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import pairwise
from typing import BinaryIO, cast

from dtl.arch.base import Flow
from dtl.base.errors import DtlError, Warn
from dtl.binary.module import Module
from dtl.config.options import Options
from dtl.model.frames import ImageKind
from dtl.model.values import Drop, Fault
from dtl.output import colour, progress
from dtl.providers.base import Probe
from dtl.providers.pid.code import Code
from dtl.providers.pid.process import Process
from dtl.providers.pid.target import ENTRY, place_of
from dtl.session import Session
from dtl.tools.disassembly import Body, Count, Lister, body_of
from dtl.tools.lookup import find_bodies, parse_spec

_SAMPLING = "profile-4999 /targeted && arg1/ { @hits[pid, arg1] = count(); }"
# The pattern of an offset also fits "entry", which would count the first instruction twice.
_COUNTING = '%s /probename != "entry"/ { @hits[pid, uregs[R_PC]] = count(); }'
_WORD = (1 << 64) - 1

Hits = Mapping[int, int]  # by the address in the file


def run(
    spec: str,
    *,
    pids: Sequence[int | str],
    command: str | None,
    options: Options,
    sample: bool,
    duration: float | None,
    out: BinaryIO,
    warn: Warn,
) -> None:
    """Trace until the target exits, the duration is over, or SIGINT or SIGTERM comes."""
    wanted = parse_spec(spec)
    options = options._replace(quiet=True)
    session = Session(pid=pids, command=command, options=options, editable=True, warn=warn)
    with closing(session):
        session.context.modules.progress = progress.working
        with progress.working(f"finding {spec}"):
            session.start()
            bodies = _with_helpers(find_bodies(session.context, wanted))
            processes = {pid: Process(pid, session.context) for pid in session.targets}
            lister = Lister(session.context, colour.wanted(out))
            clauses = session.apply(session.prepare(_SAMPLING if sample else _counting(bodies)))
        instructions = sum(len(body.instructions) for body in bodies)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: session.stop())
        warn(f"'{spec}' matched {instructions} instructions; Ctrl-C ends the count")
        _trace(session, duration, warn)
        hits, total = _hits(session, processes, {body.module for body in bodies})
        if sample:
            counted = [(body, _sampled(body, hits[body.module])) for body in bodies]
        else:
            probed = _probed(probe for _, probe in session.probes_of(clauses))
            counted = [(b, _counted(b, hits[b.module], probed[b.module])) for b in bodies]
        with progress.working("reading source lines"):
            text = "\n".join(_report(lister, counted, total if sample else None))
        out.write(text.encode())


def _with_helpers(bodies: list[Body]) -> list[Body]:
    """The vDSO's named functions leave their work to unnamed ones, so those are added."""
    known = {(body.module, body.function.address) for body in bodies}
    for body in bodies:  # which grows meanwhile
        for instruction in body.instructions if body.module.kind is ImageKind.VDSO else ():
            callee = instruction.target and Code(body.module).function(instruction.target)
            if callee and not callee.symbols and (body.module, callee.address) not in known:
                known.add((body.module, callee.address))
                bodies.append(body_of(body.module, callee))
    return bodies


def _counting(bodies: Sequence[Body]) -> str:
    """Names come from the target, so none of their punctuation is let into the script."""
    descriptions = []
    for body in bodies:
        if body.module.kind is ImageKind.VDSO:
            raise DtlError(f"{body.name} is in the vDSO, which cannot be probed; use --sample")
        for part in filter(None, (Code(body.module).function(p[0].address) for p in body.parts)):
            module, name = (
                re.sub(r"[^\w.]", "?", n, flags=re.ASCII) for n in (body.module.name, part.name)
            )
            descriptions.append(f"pid$target:{module}:{name}:[0-9a-f]*")
    return _COUNTING % ", ".join(dict.fromkeys(descriptions))


def _trace(session: Session, duration: float | None, warn: Warn) -> None:
    session.resume()
    deadline = time.monotonic() + (duration or math.inf)
    while not session.finished:
        if not session.targets or time.monotonic() > deadline:
            session.stop()
        for event in session.poll():
            if isinstance(event, Drop | Fault):
                warn(str(event))


def _hits(
    session: Session, processes: Mapping[int, Process], modules: Iterable[Module]
) -> tuple[dict[Module, Hits], int]:
    """The hits as each module's file would place them, and their number."""
    aggregation = session.aggregations().get("@hits")
    rows = cast("Mapping[tuple[int, int], int]", dict(aggregation.rows if aggregation else ()))
    found: dict[Module, Counter[int]] = {module: Counter() for module in modules}
    for (pid, address), hits in rows.items():
        # A process that is not known is a followed child, with its parent's layout.
        loaded = (processes.get(pid) or next(iter(processes.values()))).loaded
        for module in found.keys() & loaded.keys():
            found[module][address - loaded[module].bias & _WORD] += hits
    return dict(found), sum(rows.values())


def _probed(probes: Iterable[Probe]) -> Mapping[Module, set[int]]:
    addresses: defaultdict[Module, set[int]] = defaultdict(set)
    for place in (place_of(probe) for probe in probes if probe.name != ENTRY):
        addresses[place.module].update(place.addresses)
    return addresses


def _sampled(body: Body, hits: Hits) -> dict[int, Count]:
    return {each.address: Count(hits.get(each.address, 0)) for each in body.instructions}


def _counted(body: Body, hits: Hits, probed: Container[int]) -> dict[int, Count]:
    """An instruction that cannot be probed runs as often as its neighbour in a straight line."""
    counts = {a: n if a in probed else Count(None) for a, n in _sampled(body, hits).items()}
    targets = {instruction.target for instruction in body.instructions}
    straight = [
        (first.address, second.address)
        for part in body.parts
        for first, second in pairwise(part)
        if first.flow in (Flow.NEXT, Flow.CALL) and second.address not in targets
    ]
    for known, unknown in [*(pair[::-1] for pair in reversed(straight)), *straight]:
        if counts[unknown].hits is None:
            counts[unknown] = Count(counts[known].hits, inferred=True)
    for each in filter(Code(body.module).arch.is_padding, body.instructions):
        if counts[each.address].hits is None:  # nothing leads to it, so it was given no probe
            counts[each.address] = Count(0)
    return counts


def _report(
    lister: Lister, counted: Sequence[tuple[Body, Mapping[int, Count]]], samples: int | None
) -> Iterator[str]:
    """Of several functions, those that never ran are left out."""
    ran = [(body, counts) for body, counts in counted if any(c.hits for c in counts.values())]
    for body, counts in ran or counted[:1]:
        yield from lister.lines(body, counts, unit="count" if samples is None else "samples")
        total = sum(count.hits or 0 for count in counts.values())
        if samples is None:
            yield f"{total:12} instructions run"
        else:
            yield f"{total:12} of the {samples} samples taken in user code"
        if any(count.inferred for count in counts.values()):
            yield f"{'':12} ~ or ? marks one that cannot be probed; ~ has its neighbour's count"
        yield ""
    if idle := len(counted) - max(len(ran), 1):
        yield f"Left out, with no hits: {idle} more.\n"
