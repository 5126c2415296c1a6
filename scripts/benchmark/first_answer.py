"""How soon large programs give an answer, and how long they are held. Each measures one round."""

from __future__ import annotations

import functools
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmark.tools import DTL, SCRATCH, build, expect, own_copy, sized, total, whole_run

_RATE, _SECONDS = 997, 0.5
_PROFILE = f"""
profile-{_RATE} /pid == $target/ {{ @[ustack()] = count(); }}
tick-{_SECONDS * 1000:.0f}ms {{ exit(0); }}
"""
_BUSY_SCRIPT = """
const fib = (n) => (n < 2 ? n : fib(n - 1) + fib(n - 2));
for (;;) {
  fib(22);
  JSON.parse(JSON.stringify(Array.from({ length: 2000 }, (_, i) => ({ i, text: "x" + i }))));
}
"""
_C_FUNCTION = """
int f{n}(int *a, int k) {{
    int s = {n};
    for (int i = 0; i < k; i++) for (int j = 0; j < 9; j++) s += a[i * j] % (j + {n}) ? i : a[j];
    return s;
}}
"""
_RUST_FUNCTION = """
pub fn f{n}(a: &[u32]) -> Vec<String> {{
    a.iter().filter(|x| **x % {n} > 1).map(|x| format!("{{x}}-{n}")).collect()
}}
"""
_SOURCES = 16
_LLVM, _FUNCTION = "libLLVM-14.so.1", "LLVMContextCreate"


def _written(name: str, text: str) -> str:
    (SCRATCH / name).write_text(text)
    return str(SCRATCH / name)


def _functions(template: str, count: int) -> str:
    return "".join(template.format(n=n) for n in range(3, 3 + count))


@functools.cache
def _command(program: str) -> list[str]:
    """It keeps one process busy for longer than a round takes."""
    if program == "node":
        return ["node", _written("busy.js", _BUSY_SCRIPT)]
    if program == "clang":
        source = _written("busy.c", _functions(_C_FUNCTION, 12_000))
        return ["clang", "-O2", "-c", source, "-o", f"{source}.o"]
    if program == "rustc":
        root = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
        source = _written("busy.rs", _functions(_RUST_FUNCTION, 4000))
        flags = ["-O", "--crate-type=lib", "-Ccodegen-units=1", f"--out-dir={SCRATCH}"]
        return [f"{root}/bin/rustc", *flags, source]
    page = _written("busy.html", f"<script>{_BUSY_SCRIPT}</script>")
    flags = ["--headless", "--no-sandbox", "--single-process", "--no-zygote", "--disable-gpu"]
    flags += [f"--user-data-dir={SCRATCH}/browser", "--remote-debugging-port=0"]
    return ["unshare", "--net", "chromium", *flags, f"file://{page}"]


@contextmanager
def _busy(program: str) -> Iterator[str]:
    """Gives its pid, once it has loaded its libraries and run for a while."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        _command(program), stdout=quiet, stderr=quiet, start_new_session=True
    ) as target:
        try:
            while _cpu_seconds(target.pid) < 1.5:
                expect(f"the exit status of {program}", target.poll(), None)
                time.sleep(0.05)
            yield str(target.pid)
            expect(f"the exit status of {program}", target.poll(), None)
        finally:
            if target.returncode is None:
                os.killpg(target.pid, signal.SIGKILL)


def _cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@contextmanager
def _cold_dtl() -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory(dir=SCRATCH) as cache:
        yield ["env", f"DTL_CACHE_DIR={cache}", DTL, "-q"]


def profile(program: str) -> dict[str, float]:
    data = str(SCRATCH / "perf.data")
    record = ["perf", "record", "-q", "-N", "-F", str(_RATE), "--call-graph", "dwarf", "-o", data]
    with _busy(program) as pid, _cold_dtl() as dtl:
        recorded = whole_run([*record, "-p", pid, "--", "sleep", str(_SECONDS)])
        printed = whole_run(["perf", "script", "--no-inline", "-i", data])
        cold, warm = (whole_run([*dtl, "-p", pid, "-n", _PROFILE]) for _ in range(2))
    expect("perf has samples", "\n\t" in printed.output, True)
    for run in (cold, warm):
        expect("dtl has samples", total(run.output) > 0, True)
        expect("stacks that lacked a table", run.output.count("not loaded yet"), 0)
    return {
        "dtl, cold": cold.seconds,
        "dtl, warm": warm.seconds,
        "dtl, cold, memory": cold.mebibytes,
        "perf": recorded.seconds + printed.seconds,
        "perf, cold, memory": max(recorded.mebibytes, printed.mebibytes),
    }


def _took(output: str) -> float:
    return float(re.findall(r"took ([\d.]+)", output)[0])


def dlopen() -> dict[str, float]:
    command = [build("loader"), str(own_copy(_LLVM)), _FUNCTION]
    figures = {"no hold": _took(whole_run(command).output)}
    for name, key in (("dtl", ""), ("dtl, with a stack", "[ustack()]")):
        script = f"pid$target:libLLVM*:{_FUNCTION}:entry {{ @{key} = count(); }}"
        with _cold_dtl() as dtl:
            output = whole_run([*dtl, "-Z", "-n", script, "-c", shlex.join(command)]).output
        expect("calls, and unfinished stacks", (total(output), output.count("[stack")), (1, 0))
        figures[name] = _took(output)
    return figures


def make() -> dict[str, float]:
    folder, count = SCRATCH / "project", sized(_SOURCES)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for n in range(count):
        (folder / f"{n}.c").write_text("#include <stdio.h>\n" + _functions(_C_FUNCTION, 20))
    objects = " ".join(f"{n}.o" for n in range(count))
    (folder / "Makefile").write_text(f"CFLAGS = -O2\nall: {objects}\n")
    command = ["/usr/bin/time", "-f", "took %e", "make", "-s", "-B", "-j2", "-C", str(folder)]
    untraced = whole_run(command)
    script = "pid$target:libc:exit:entry { @[execname, ustack()] = count(); }"
    traced = whole_run([DTL, "-qZ", "-x", "follow", "-n", script, "-c", shlex.join(command)])
    expect("the exits of gcc, cc1, as, make and time", total(traced.output), 3 * count + 2)
    return {"dtl": _took(traced.output), "no tracer": _took(untraced.output)}
