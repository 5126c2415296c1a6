"""Runs the dtl command as a user would, and reads what it prints."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

DTL = str(Path(sys.executable).with_name("dtl"))
OWN_PID_NAMESPACE = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
OWN_NAMESPACES = [*OWN_PID_NAMESPACE, "--net"]
PATIENCE = int(os.environ.get("DTL_TEST_PATIENCE", 120))


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        """The lines of standard output that are not blank, stripped."""
        return [line.strip() for line in self.out.splitlines() if line.strip()]

    @property
    def stacks(self):
        """`@[ustack()] = count()` as printed: {(frame, ...): value}."""
        found = {}
        for block in re.split(r"\n\s*\n", self.out):
            *frames, value = [line.strip() for line in block.strip().splitlines()] or [""]
            if frames and re.fullmatch(r"-?\d+", value):
                found[tuple(frames)] = found.get(tuple(frames), 0) + int(value)
        return found


def _checked(result, status):
    """The warning of a slowdown is left out, as it depends on how long a busy target ran."""
    result = result._replace(err=re.sub(r"dtl: probes are slowing pid .*\n", "", result.err))
    assert "Traceback (most recent call last)" not in result.err, result.err
    assert status is None or result.status == status, f"status {result.status}\n{result.err}"
    return result


def dtl(*arguments, status=0, prefix=(), **options):
    """Run dtl to its end, and check its exit status unless `status` is None."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(
        [*prefix, DTL, *map(str, arguments)],
        capture_output=True,
        errors="surrogateescape",
        timeout=PATIENCE,
        check=False,
        **options,
    )
    return _checked(Result(done.returncode, done.stdout, done.stderr), status)


def only_child(process):
    """The pid of a process's one child, as of the command that `unshare --fork` runs."""
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())


def wait_until(condition, what="a condition"):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


class Tracer:
    """dtl in the background. Entering waits until `ready` has appeared in its output."""

    def __init__(self, *arguments, ready="matched", prefix=(), **options):
        self._ready = ready
        self._out, self._err = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._out, "stderr": self._err}
        self.process = subprocess.Popen([*prefix, DTL, *map(str, arguments)], **streams | options)

    @property
    def out(self):
        return _contents(self._out)

    @property
    def err(self):
        return _contents(self._err)

    def wait_for(self, text):
        wait_until(lambda: self.process.poll() is not None or text in self.err + self.out, text)
        assert text in self.err + self.out, self.err

    def finish(self, status=0):
        """Wait for dtl to end by itself."""
        return _checked(Result(self.process.wait(PATIENCE), self.out, self.err), status)

    def interrupt(self, status=0):
        self.process.send_signal(signal.SIGINT)
        return self.finish(status)

    def __enter__(self):
        try:
            self.wait_for(self._ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with self.process, self._out, self._err:
            self.process.kill()


def _contents(file):
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), size, 0).decode(errors="surrogateescape")
