"""Starts programs/crowd.c, and reads what /proc says of its threads."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.running import wait_until

PROGRAMS = Path(__file__).with_name("programs")
RESTLESS = ("spinner", "talker", "churner", "brief")


def statuses(pid):
    """By tid. A thread that exits meanwhile is left out."""
    found = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        try:
            lines = (task / "status").read_text(errors="replace").splitlines()
        except (FileNotFoundError, ProcessLookupError):
            continue
        found[int(task.name)] = dict(line.replace(":\t", ":", 1).split(":", 1) for line in lines)
    return found


def switches(pid):
    return {
        tid: (each["voluntary_ctxt_switches"], each["nonvoluntary_ctxt_switches"])
        for tid, each in statuses(pid).items()
        if each["Name"] not in RESTLESS
    }


def settle(pid):
    """Waits until every thread that ever sleeps for good does so."""

    def is_still():
        before = switches(pid)
        asleep = all(
            each["State"][0] in "SZ" or each["Name"] in RESTLESS for each in statuses(pid).values()
        )
        return asleep and all(switches(pid) == before for _ in range(3))

    wait_until(is_still, "the threads to fall asleep")


@contextmanager
def started(*command, **options):
    """The process, once it has printed a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([str(word) for word in command], **pipes, **options) as process:
        try:
            process.greeting = process.stdout.readline()
            assert process.greeting
            yield process
        finally:
            process.kill()


def tell(process, line=""):
    process.stdin.write(f"{line}\n")
    process.stdin.flush()


def functions(stack):
    return [frame.function for frame in stack]
