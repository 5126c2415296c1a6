"""Line probes beside gdb's breakpoints. Each function measures one round."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from benchmark.hits import CALLS, OUTPUT, started
from benchmark.tools import DTL, SCRATCH, build, expect, sized, total, tracing

_GDB_CALLS = 10_000
_LIVE = "the breakpoint is set"
_COLLECTS = """
public class Collects {
    public static void main(String[] words) throws Exception {
        for (var in = new java.util.Scanner(System.in); in.hasNextLine(); System.out.println()) {
            in.nextLine();
            System.gc();
        }
    }
}
"""


@contextmanager
def _breakpoint(pid: int, place: str) -> Iterator[None]:
    """It is live within the block, in which it has to stop the process once."""
    settings = ["set auto-load off", "set debuginfod enabled off", "set index-cache enabled off"]
    commands = ["handle all nostop noprint pass", f"break {place}", f"echo {_LIVE}\\n", "continue"]
    flags = [word for each in settings for word in ("-iex", each)]
    flags += [word for each in commands for word in ("-ex", each)]
    command = ["gdb", "-nx", "-batch", *flags, "-p", str(pid)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as gdb:
        assert gdb.stdout
        try:
            expect("gdb's breakpoint", any(_LIVE in line for line in gdb.stdout), True)
            yield
            expect("gdb's stops", len(re.findall(r"Breakpoint 1(\.\d+)?, ", gdb.stdout.read())), 1)
        finally:
            gdb.terminate()


def conditional() -> dict[str, float]:
    """Nanoseconds added to a run of the line. The condition holds only at the last."""
    source = Path(__file__).with_suffix(".c").read_text()
    place = f"lines.c:{source.partition('/* probed */')[0].count(chr(10)) + 1}"
    script = f"line$target:a.out:{place} /locals->subtotal < 0/ {{ @ = count(); }}"
    ours, theirs = sized(CALLS), sized(_GDB_CALLS)
    with started(build("lines", "-g")) as target:
        untraced = int(target.ask(str(ours))) / ours
        with tracing([DTL, "-n", script], target.pid, OUTPUT):
            traced = int(target.ask(str(ours))) / ours
        expect("the hits that met the condition", total(OUTPUT.read_text()), 1)
        with _breakpoint(target.pid, f"{place} if subtotal < 0"):
            debugged = int(target.ask(str(theirs))) / theirs
    return {"dtl": traced - untraced, "gdb": debugged - untraced}


@cache
def _jvm() -> tuple[list[str], str]:
    """The command, and a line that System.gc() runs, which differs from release to release."""
    java = Path(f"/usr/lib/jvm/java-17-openjdk-{_debian_architecture()}/bin/java")
    (SCRATCH / "Collects.java").write_text(_COLLECTS)
    subprocess.run([java.with_name("javac"), SCRATCH / "Collects.java"], check=True)
    library = java.parents[1] / "lib/server/libjvm.so"
    ask = ["gdb", "-nx", "-batch", "-ex", "info line GenCollectedHeap::do_collection", library]
    found = re.search(r'Line (\d+) of ".*/(\w+\.cpp)"', subprocess.check_output(ask, text=True))
    expect("libjvm has debug information", bool(found), True)
    assert found
    return [
        str(java),
        "-XX:+UseSerialGC",
        "-cp",
        str(SCRATCH),
        "Collects",
    ], f"{found[2]}:{found[1]}"


def _debian_architecture() -> str:
    return {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]


def in_libjvm() -> dict[str, float]:
    """Seconds until the probe is live, with nothing of dtl's cached, not even compiled C."""
    command, place = _jvm()
    script = f"line$target:libjvm:{place} /locals->full/ {{ @ = count(); }}"
    empty = tempfile.mkdtemp(dir=SCRATCH)
    tracer = ["env", f"DTL_CACHE_DIR={empty}", DTL, "-n", script]
    with started(*command) as target:
        target.ask("")
        began = time.perf_counter()
        with tracing(tracer, target.pid, OUTPUT, settle=False):
            ours = time.perf_counter() - began
            target.ask("")
        expect("the full collections", total(OUTPUT.read_text()), 1)
        began = time.perf_counter()
        with _breakpoint(target.pid, f"{place} if full"):
            theirs = time.perf_counter() - began
            target.ask("")
    shutil.rmtree(empty)
    return {"dtl": ours, "gdb": theirs}
