"""Profiles a whole pid namespace of changing work, to see that dtl neither grows nor drops."""

from __future__ import annotations

import os
import random
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from benchmark.tools import DTL, ENVIRONMENT, SCRATCH, build, expect

_MAXSTACKS = 2000
_KEPT_PROGRAMS = 40
_LINES = 60  # of the log
_MOST_GROWTH = 1.1  # from the second quarter of the run to the last
_SCRIPT = r"""
profile-997 /pid != $pid/ {
    @user[jstack()] = count();
    @kernel[stack()] = count();
    @samples = count();
}
profile-997 /execname == "churn" && !kept++/ { first = ustack(); printf("%k\n.\n", first); }
tick-1s { printa("%k\n= %@d\n", @user); printa("%k\n: %@d\n", @kernel); }
tick-1s { trunc(@user); trunc(@kernel); }
END { printa("%k\n= %@d\n", @user); printf("%k\n.\n", first); printa("all %@d\n", @samples); }
"""
_FUNCTION = (
    "def made_{0}(end, depth):\n"
    "    if depth: return made_{0}(end, depth - 1)\n"
    "    while clock() < end: sum(range(200))\n"
)


class _Reading(NamedTuple):
    resident: int  # KiB
    maps: int  # KiB
    descriptors: int


class _Output:
    """Counts what dtl prints."""

    def __init__(self) -> None:
        self.printed = self.fired = self.unnamed = 0
        self.stacks: set[int] = set()
        self.kept: list[str] = []
        self.said: list[str] = []

    def read(self, lines: Iterable[str]) -> None:
        stack = ""
        for line in lines:
            if not re.match(r"[=:] \d+$|\.$|all \d+$", line):
                stack += line.strip() and line
                continue
            if line.startswith("= "):
                self.printed += int(line[2:])
                self.stacks.add(hash(stack))
                self.unnamed += int(line[2:]) * bool(re.search(r"churn`0x|\[unknown", stack))
            elif line.startswith("."):
                self.kept.append(stack)
            elif line.startswith("all "):
                self.fired = int(line[4:])
            stack = ""

    def drops(self) -> int:
        return sum(int(n) for line in self.said for n in re.findall(r"(\d+) [\w ]*drop", line))


def _measure(pid: int) -> _Reading:
    resident = re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    maps, descriptors = {}, list(Path(f"/proc/{pid}/fdinfo").iterdir())
    for each in descriptors:
        try:
            found = re.search(r"memlock:\s+(\d+)\nmap_id:\s+(\d+)", each.read_text())
        except OSError:
            continue
        if found:
            maps[found[2]] = int(found[1])
    return _Reading(int(resident[0]), sum(maps.values()) >> 10, len(descriptors))


def _work(turn: int, program: bytes) -> None:
    """A program that is new, Python functions that are new, and at times a new Python."""
    (folder := SCRATCH / str(turn)).mkdir()
    path = folder / "churn"
    path.write_bytes(program + random.randbytes(8))
    path.chmod(0o700)
    subprocess.run([path, "20", str(turn)], check=True)
    for number in range(10 * turn, 10 * turn + 10):
        names = {"clock": time.thread_time}
        exec(_FUNCTION.format(number), names)
        names[f"made_{number}"](time.thread_time() + 0.001, number % 5)  # type: ignore[call-arg]
    if turn % 4 == 0:
        subprocess.run([sys.executable, "-Sc", f"def f{turn}(): sum(range(10**5))\nf{turn}()"])
    time.sleep(0.45)
    shutil.rmtree(SCRATCH / str(turn - _KEPT_PROGRAMS), ignore_errors=True)


def _inside(seconds: float, log: Callable[[str], None]) -> str:
    program, output, readings = Path(build("churn")).read_bytes(), _Output(), []
    command = [DTL, "-q", "-x", f"maxstacks={_MAXSTACKS}", "-n", 'BEGIN { printf("live\\n"); }']
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*command, "-n", _SCRIPT], stdout=pipe, stderr=pipe, text=True, env=ENVIRONMENT
    ) as tracer:
        assert tracer.stdout
        assert tracer.stderr
        readers = [
            threading.Thread(target=output.said.extend, args=[tracer.stderr]),
            threading.Thread(target=output.read, args=[tracer.stdout]),
        ]
        readers[0].start()
        expect(f"dtl's first line, after {output.said}", tracer.stdout.readline(), "live\n")
        readers[1].start()
        started, turn = time.monotonic(), 0
        try:
            for line in range(1, _LINES + 1):
                while time.monotonic() < started + seconds * line / _LINES:
                    _work(turn := turn + 1, program)
                expect(f"dtl is running; it said {output.said}", tracer.poll(), None)
                readings.append(now := _measure(tracer.pid))
                log(
                    f"{time.monotonic() - started:5.0f} s: resident {now.resident:,} KiB, maps "
                    f"{now.maps:,} KiB, {now.descriptors} descriptors; {turn:,} programs, "
                    f"{len(output.stacks):,} distinct stacks, {output.drops()} drops"
                )
        finally:
            tracer.send_signal(signal.SIGINT)
            for reader in readers:
                reader.join()
    early, late = (
        _Reading(*map(max, zip(*readings[first : first + _LINES // 4], strict=True)))
        for first in (_LINES // 4, _LINES * 3 // 4)
    )
    log("".join(output.said) or "dtl gave no warning")
    summary = (
        f"{turn:,} new programs in {seconds:.0f} s; {output.fired:,} samples, {output.unnamed:,} "
        f"with a frame that has no name; {len(output.stacks):,} distinct stacks through a "
        f"maxstacks of {_MAXSTACKS:,}; {output.drops()} drops. At most, in the second quarter and "
        f"in the last: resident {early.resident:,} and {late.resident:,} KiB, "
        f"maps {early.maps:,} and "
        f"{late.maps:,} KiB, {early.descriptors} and {late.descriptors} descriptors"
    )
    log(summary)
    expect("drops", output.drops(), 0)
    expect("the samples that were printed", output.printed, output.fired)
    expect("samples with a frame that has no name", output.unnamed, 0)
    expect("the stack that a variable held throughout", output.kept[1:], output.kept[:1])
    expect("resident memory is flat", late.resident <= _MOST_GROWTH * early.resident, True)
    expect("the maps' memory is flat", late.maps <= _MOST_GROWTH * early.maps, True)
    return "flat, and nothing was lost"


def run(seconds: float) -> int:
    """In namespaces of its own, so that dtl sees only this work."""
    alone = ["unshare", "--pid", "--net", "--fork", "--mount-proc", "--kill-child"]
    return subprocess.call([*alone, sys.executable, "-m", "benchmark.all_day", str(seconds)])


if __name__ == "__main__":
    if os.getpid() != 1:
        sys.exit(run(float(sys.argv[1])))
    print(_inside(float(sys.argv[1]), lambda line: print(line, flush=True)))
