"""Traces a busy redis-server for minutes, to see that it is unharmed and that dtl does not grow."""

from __future__ import annotations

import re
import socket
import subprocess
import time
from pathlib import Path

from benchmark.tools import (
    DTL,
    SCRATCH,
    expect,
    expect_own,
    mappings,
    own_copy,
    sized,
    total,
    tracing,
)

_BATCH = 20_000
_SCRIPT = "pid$target:libjemalloc:malloc:entry { @[ustack()] = count(); }"


def _free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def _resident_kib(pid: int) -> int:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def run(seconds: float) -> str:
    port, output = _free_port(), SCRATCH / "soak"
    client = ["-h", "127.0.0.1", "-p", port]
    batch, allocator = sized(_BATCH), own_copy("libjemalloc.so.2")
    command = ["env", f"LD_LIBRARY_PATH={allocator.parent}", "redis-server"]
    command += ["--bind", "127.0.0.1", "--port", port, "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=SCRATCH) as server:
        try:
            assert server.stdout
            next(line for line in server.stdout if "Ready to accept" in line)
            expect_own(allocator, mappings(server.pid))
            load = ["redis-benchmark", *client, "-q", "-t", "incr,set", "-n", str(batch)]
            memory = []
            with tracing([DTL, "-n", _SCRIPT], server.pid, output) as tracer:
                deadline = time.monotonic() + seconds
                while time.monotonic() < deadline:
                    subprocess.run(load, capture_output=True, check=True)
                    memory.append(_resident_kib(tracer))
            counter = subprocess.check_output(["redis-cli", *client, "get", "counter:__rand_int__"])
            errors = subprocess.check_output(["redis-cli", *client, "info", "stats"], text=True)
        finally:
            server.kill()
    requests, text = 2 * batch * len(memory), output.read_text()
    expect("the increments that took effect", int(counter), requests // 2)
    expect("failed requests", re.findall(r"total_error_replies:(\d+)", errors), ["0"])
    expect("a hit on every request", total(text) >= requests, True)
    expect("unfinished stacks and drops", text.count("[stack ends") + text.count(" drop"), 0)
    return (
        f"{requests:,} requests in {seconds:.0f} s, none failed; {total(text):,} hits; dtl held "
        f"{memory[0]:,} KiB after the first {2 * batch:,} requests, and {memory[-1]:,} at the end"
    )
