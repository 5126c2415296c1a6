"""Describes the machine, and watches what the benchmark takes from it."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmark.tools import SCRATCH

_BEGAN = time.monotonic()
_SAMPLE_SECONDS = 0.5
_FAULTS = 1 << 5 | 1 << 7 | 1 << 9  # the kernel's taint after a bad page, an oops or a warning


def description() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    system, peer = os.uname(), subprocess.check_output(["bpftrace", "--version"], text=True).strip()
    name = processor[1] if processor else system.machine
    python, release = sys.version.split()[0], re.split("[-+]", system.release)[0]
    return f"{os.cpu_count()} cores of {name}, Linux {release}, Python {python}, {peer}"


def log(text: str) -> None:
    print(f"[{time.monotonic() - _BEGAN:4.0f} s] {text}", file=sys.stderr, flush=True)


@contextmanager
def watching(name: str) -> Iterator[None]:
    """Logs how far the machine's free memory and disk fell, and quits if its kernel had a fault."""
    log(name)
    os.sync()  # if the machine goes down, the log's last line says what was running
    faults, samples, done = _faults(), [_free()], threading.Event()

    def sample() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            samples.append(_free())

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield
    finally:
        done.set()
        sampler.join()
    memory, disk = (free[0] - min(free) >> 20 for free in zip(*samples, _free(), strict=True))
    log(f"{name} took {memory:,} MiB of memory and {disk:,} MiB of disk")
    if _faults() != faults:
        sys.exit(f"the kernel reported a fault during {name}: see dmesg")


def _free() -> tuple[int, int]:
    """Bytes of memory and of disk. BPF maps and uprobes show here, and in no process's size."""
    (kibibytes,) = re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
    return int(kibibytes) << 10, shutil.disk_usage(SCRATCH).free


def _faults() -> int:
    return int(Path("/proc/sys/kernel/tainted").read_text()) & _FAULTS
