"""Loads and attaches the programs of rawtp and fbt, which can have thousands of sites.

The kernel skips a program that is already running on its CPU, and verifies each copy anew. So a few
sites get a copy each, and many share one where the kernel can tell it which site it is at.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from dtl.abi.headers import header
from dtl.abi.linkage import Hook, KernelFunction, ProgramKind, Tracepoint
from dtl.base.errors import DtlError, Warn
from dtl.binary import btf
from dtl.kernel import links, trampolines
from dtl.kernel.program import Program, Target, VerifierError
from dtl.kernel.requirements import explain_failure

_FEW = 8
_MOST_SINGLE_FUNCTIONS = 500  # the kernel removes each by itself, with a wait
_MOST_FUNCTIONS = 20_000  # each takes a page of the kernel's memory
_MOST_SECONDS = 60  # of verifying copies
_BY_COOKIE = header("sites.h")["SITE_BY_COOKIE"]

Loader = Callable[[int, Target | None], Program]
"""Loads the hook's program with this value for DTL_CONST(site), and keeps it."""


def admit(hook: Hook, multi: bool) -> None:
    """Refuses what can never be attached, before anything is compiled."""
    if hook.kind is not ProgramKind.FENTRY:
        return
    if problem := trampolines.fentry_problem():
        raise DtlError(problem)
    most = _MOST_FUNCTIONS if _shares(hook, multi) else _MOST_SINGLE_FUNCTIONS
    if len(hook.points) > most:
        raise DtlError(
            f"{len(hook.points)} fbt probes would take minutes to attach and remove; "
            f"narrow the descriptions to {most} probes or fewer"
        )


def _shares(hook: Hook, multi: bool) -> bool:
    if not multi or len(hook.points) <= _FEW:
        return False
    if hook.kind is ProgramKind.FENTRY:
        return trampolines.has_multi()
    return btf.member_offset("bpf_raw_tp_link", "cookie") is not None


def attach(hook: Hook, load: Loader, made: list[int], multi: bool, warn: Warn) -> None:
    """Adds the links to `made`, also if it then fails."""
    shares = _shares(hook, multi)
    links.allow_descriptors(2 * len(hook.points))
    if not shares:
        load = _within_budget(load, len(hook.points))
    tracepoints = [point for point in hook.points if isinstance(point, Tracepoint)]
    functions = [point for point in hook.points if isinstance(point, KernelFunction)]
    shared = load(_BY_COOKIE, None) if shares and tracepoints else None
    for point in tracepoints:
        program = shared or load(point.cookie, None)
        made += links.attach(program, point if shared else point._replace(cookie=0), warn)
    try:
        refused = (_attach_together if shares else _attach_singly)(functions, load, made)
    except OSError as error:
        raise explain_failure("cannot attach to the kernel's functions", error) from None
    if refused:
        _report(refused, len(functions), warn)


def _within_budget(load: Loader, count: int) -> Loader:
    spent: list[float] = []

    def timed(site: int, target: Target | None) -> Program:
        if len(spent) == _FEW and (each := min(spent)) * count > _MOST_SECONDS:
            raise DtlError(
                f"the kernel verifies these clauses once for each of {count} probes, which would "
                f"take minutes; narrow the descriptions to about {_MOST_SECONDS / each:.0f} probes"
            )
        started = time.thread_time()
        program = load(site, target)
        spent.append(time.thread_time() - started)
        return program

    return timed


def _attach_singly(
    functions: Sequence[KernelFunction], load: Loader, made: list[int]
) -> list[KernelFunction]:
    refused = []
    for function in functions:
        try:
            with trampolines.target_of(function, multi=False) as target:
                made.append(trampolines.link_one(load(function.cookie, target)))
        except VerifierError:
            if trampolines.accepts(function):
                raise
            refused.append(function)
        except OSError as error:
            if error.errno not in trampolines.REFUSALS:
                raise
            refused.append(function)
    return refused


def _attach_together(
    functions: Sequence[KernelFunction], load: Loader, made: list[int]
) -> list[KernelFunction]:
    batches: dict[tuple[str, bool], list[KernelFunction]] = {}
    for function in functions:
        batches.setdefault((function.module, function.on_return), []).append(function)
    refused = []
    for batch in batches.values():
        with trampolines.target_of(batch[0], multi=True) as target:
            refused += trampolines.link_many(load(_BY_COOKIE, target), batch, made)
    return refused


def _report(refused: Sequence[KernelFunction], count: int, warn: Warn) -> None:
    names = sorted({each.name for each in refused})
    shown = ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
    message = (
        f"the kernel cannot put fentry on {shown}: it has no place there for a probe, or no "
        "way to pass the arguments"
    )
    if len(refused) == count:
        raise DtlError(message)
    warn(f"skipped {len(refused)} fbt probe(s), since {message}")
