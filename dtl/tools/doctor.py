"""`dtl doctor`: what this machine has, what it lacks, and how to get it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from typing import TextIO

from dtl.base import cache
from dtl.base.errors import DtlError
from dtl.base.tuples import NamedTuple
from dtl.binary import btf
from dtl.kernel import links, requirements
from dtl.kernel.compiler import bcc_problem
from dtl.output.colour import paint, wanted
from dtl.providers import visits
from dtl.session import Session


class Check(NamedTuple):
    subject: str
    problem: Callable[[], str]  # with its remedy; "" if all is well
    essential: bool = False  # no script runs without it, so the checks that run one are passed over
    needs_kernel: bool = False


def _runs(script: str, command: str | None = None) -> str:
    with Session(script, command=command) as session:
        return "" if session.wait(timeout=30) == 7 else "the probe was attached, and never fired"


def _lockdown_problem() -> str:
    """Without securityfs, only the verifier can tell; its refusal then names lockdown."""
    if problem := requirements.lockdown_problem():
        return problem
    try:
        _runs("BEGIN { trace(curthread->pid); exit(7); }")
    except DtlError as error:
        return str(error) if str(error) == requirements.LOCKED_DOWN else ""
    return ""


def _multi_problem() -> str:
    if links.has_uprobe_multi():
        return ""
    return "probes are attached one by one, which is slow for thousands; Linux 6.10 has it"


def _tracepoint_problem(name: str, setting: str) -> Callable[[], str]:
    def problem() -> str:
        found = btf.tracepoint_arguments(name) is not None
        return "" if found else f"there is no {name} tracepoint; boot a kernel with {setting}"

    return problem


def _capability_problem(name: str, loss: str) -> Callable[[], str]:
    return lambda: "" if requirements.has_capability(name) else f"{loss}; use sudo, or grant it"


def _kernel_names_problem() -> str:
    with open("/proc/kallsyms") as symbols:
        shown = any(int(line.split()[0], 16) for line in symbols)
    return "" if shown else "stack() has no names; grant CAP_SYSLOG, with kptr_restrict below 2"


def _checks() -> Iterator[Check]:
    system = os.uname()
    yield Check(f"architecture {system.machine}", requirements.machine_problem, essential=True)
    yield Check(f"Linux {system.release}", requirements.kernel_problem, essential=True)
    yield Check("/proc", requirements.proc_problem, essential=True)
    yield Check("the kernel's BTF", requirements.btf_problem, essential=True)
    yield Check("BCC", bcc_problem, essential=True)
    yield Check("CAP_BPF and CAP_PERFMON", requirements.privilege_problem, essential=True)
    yield Check("kernel lockdown", _lockdown_problem, essential=True, needs_kernel=True)
    yield Check("a BEGIN probe", lambda: _runs("BEGIN { exit(7); }"), True, needs_kernel=True)
    yield Check(
        "CAP_SYS_PTRACE",
        _capability_problem("CAP_SYS_PTRACE", "only your own processes are traced"),
    )
    yield Check("uprobes", requirements.uprobe_problem)
    yield Check("uprobe_multi", _multi_problem, needs_kernel=True)
    yield Check(
        "a pid probe, in a run of `true`",
        lambda: _runs("pid$target::exit:entry { exit(7); }", command="true"),
        needs_kernel=True,
    )
    yield Check("the profile provider", links.sampling_problem, needs_kernel=True)
    yield Check("wall probes, and dtl stacks", visits.problem, needs_kernel=True)
    for provider, tracepoint, setting in (
        ("the syscall provider", "sys_enter", "CONFIG_FTRACE_SYSCALLS"),
        ("the proc and sched providers", "sched_switch", "CONFIG_TRACEPOINTS"),
    ):
        yield Check(provider, _tracepoint_problem(tracepoint, setting))
    yield Check(
        "the fbt provider",
        lambda: _runs("fbt::ksys_sync:entry /0/ {} BEGIN { exit(7); }"),
        needs_kernel=True,
    )
    yield Check("the kernel's symbols", _kernel_names_problem)
    yield Check("cpp", lambda: "" if shutil.which("cpp") else "-C needs it; 'apt install cpp'")
    yield Check(f"the cache, {cache.directory()}", cache.problem)


def run(out: TextIO) -> int:
    """1 if no script can run here, else 0."""
    usable, colour = True, wanted(out)
    for check in _checks():
        if check.needs_kernel and not usable:
            print(f"{paint('untried', 'faint', colour)}  {check.subject}", file=out)
            continue
        try:
            problem = check.problem()
        except (DtlError, OSError) as error:
            problem = str(error)
        usable &= not (problem and check.essential)
        if not problem:
            verdict = "ok     "
        elif check.essential:
            verdict = paint("missing", "error", colour)
        else:
            verdict = paint("limited", "warning", colour)
        print(f"{verdict}  {check.subject}{problem and ': '}{problem}", file=out, flush=True)
    return 0 if usable else 1
