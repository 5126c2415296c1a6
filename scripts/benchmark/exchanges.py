"""What the network and lock providers cost a process that does nothing else. One round each."""

from __future__ import annotations

import re

from benchmark.tools import DTL, build, expect, sized, total, whole_run

_ALONE = ("unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child")
_COUNT = 200_000


def _each(kind: str, script: str = "", firings: int = 1) -> float:
    """Nanoseconds of the target's CPU time for one turn, in which the script counts `firings`."""
    count = sized(_COUNT)
    command = [build("exchanges"), kind, str(count)]
    if script:
        command = [DTL, "-qn", script, "-c", " ".join(command)]
    output = whole_run([*_ALONE, *command]).output
    if script:
        expect(f"the count of {script}", total(output), firings * count)
    return int(re.findall(r"took (\d+) ns", output)[0]) / count


def datagrams() -> dict[str, float]:
    script = "udp:::send, udp:::receive /args[4]->udp_dport == 7000/ { @ = count(); }"
    return {"dtl": _each("datagrams", script, 2), "no tracer": _each("datagrams")}


def locks() -> dict[str, float]:
    """The C library takes a few locks of its own, so only the target's is counted."""
    ours = "plockstat$target:::mutex-acquire /arg0 == (long)&a.out`lock/ { @ = count(); }"
    plain = (
        "pid$target:libc:pthread_mutex_lock:entry { self->lock = arg0; }"
        " pid$target:libc:pthread_mutex_lock:return /self->lock == (long)&a.out`lock/"
        " { @ = count(); }"
    )
    return {"dtl": _each("locks", ours), "entry and return": _each("locks", plain)}
