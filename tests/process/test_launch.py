import os
import re
import subprocess
import sys

import pytest

from dtl.base.errors import DtlError
from dtl.process import procfs
from dtl.process.control import Processes
from tests.support.running import wait_until

MAIN = r"""
#include <unistd.h>
__attribute__((constructor)) static void construct(void) { write(1, "early\n", 6); }
int main(void) { write(1, "main\n", 5); return 3; }
"""

LAUNCHER = """
import signal, sys
from dtl.process.control import Processes
processes = Processes(print)
signal.signal(signal.SIGINT, print)
target = processes.launch(sys.argv[1:])
if sys.argv[1] == "sleep":
    print(target.pid, flush=True)
    signal.pause()
processes.release()
target.wait(60)
"""


def run_to_end(processes, target):
    processes.release()
    assert target.wait(60)
    return target.status


def maps(pid):
    return procfs.read(pid, "maps").decode()


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", ()),
        ("gcc", ("-no-pie",)),
        ("gcc", ("-static",)),
        ("gcc", ("-static-pie",)),
        ("musl-gcc", ()),
    ],
)
def test_held_before_any_constructor(processes, build, capfd, compiler, flags):
    target = processes.launch([str(build(MAIN, *flags, compiler=compiler))])
    assert procfs.stat(target.pid)[0] == b"t"
    assert capfd.readouterr().out == ""
    assert run_to_end(processes, target) == 3
    assert capfd.readouterr().out == "early\nmain\n"
    assert target.describe_end() == "exited with status 3"


@pytest.mark.parametrize("through_loader", [False, True])
def test_libraries_are_relocated_but_not_constructed(
    processes, build, plugin, capfd, through_loader
):
    program = build(MAIN, "-Wl,--no-as-needed", str(plugin))
    loader = re.search(r"/\S+/ld-linux\S+", maps(os.getpid()))[0]
    target = processes.launch([loader] * through_loader + [str(program)])
    # The loader makes a library's second data page read-only once it has relocated it.
    permissions = re.findall(r" (\S{4}) .*libplugin", maps(target.pid))
    assert permissions[-2:] == ["r--p", "rw-p"]
    assert "libc.so.6" in maps(target.pid)
    assert capfd.readouterr().out == ""
    assert run_to_end(processes, target) == 3
    assert capfd.readouterr().out == "constructor\nearly\nmain\n"


@pytest.mark.parametrize("line", ["#!/bin/sh", "#! /usr/bin/env sh"])
def test_a_script_is_held_in_its_interpreter(processes, tmp_path, capfd, line):
    script = tmp_path / "a script"
    script.write_text(f'{line}\necho "$1|$2"; kill -9 $$\n')
    script.chmod(0o755)
    target = processes.launch(f"'{script}' \"a b\" c\\ $d")
    assert os.path.samefile(f"/proc/{target.pid}/exe", "/bin/sh")
    assert run_to_end(processes, target) == -9
    assert capfd.readouterr().out == "a b|c $d\n"
    assert target.describe_end() == "terminated by SIGKILL"


@pytest.mark.parametrize(
    "command",
    [
        ["env"],
        ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"],
        ["cat", "/proc/self/limits"],
        ["ls", "/proc/self/fd"],
    ],
)
def test_the_program_inherits_what_dtl_was_given(command):
    given = "ulimit -Sn 333; exec 7</dev/null; exec env -i Z=1 A=2 PATH=/usr/bin:/bin env"
    signals = ["--ignore-signal=INT,HUP,TRAP", "--block-signal=USR1,TRAP"]

    def output(*words):
        return subprocess.check_output(["sh", "-c", f'{given} "$@"', "sh", *signals, *words])

    assert output(sys.executable, "-c", LAUNCHER, *command) == output(*command)


@pytest.mark.parametrize(
    ("contents", "mode", "message"),
    [
        ("#!/bin/sh\n", 0o644, "must be executable"),
        ("echo\n", 0o755, "neither a program for this machine nor a script"),
        ("#!/bin/sh\r\n", 0o755, r"interpreter '/bin/sh\\r' does not exist"),
    ],
)
def test_a_file_that_cannot_run(processes, tmp_path, contents, mode, message):
    (path := tmp_path / "file").write_text(contents)
    path.chmod(mode)
    with pytest.raises(DtlError, match=message):
        processes.launch([str(path)])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-program 1", "failed to execute no-such-program: no such file in any directory"),
        ("/no/such", "no such file or directory"),
        ("/tmp", "it is a directory"),
        ("  ", "is empty"),
        ("echo 'a", "no closing quotation"),
    ],
)
def test_a_bad_command(processes, command, message):
    with pytest.raises(DtlError, match=message):
        processes.launch(command)


def test_a_missing_library(processes, build, plugin):
    program = build(MAIN, "-Wl,--no-as-needed", f"-L{plugin.parent}", "-lplugin")
    with pytest.raises(DtlError, match="exited with status 127 while it was being loaded"):
        processes.launch([str(program)])


def test_two_sessions_end_their_own_programs(processes):
    other = Processes(print)
    running, held = other.launch("sleep 600"), processes.launch("sleep 600")
    other.release()
    other.close()
    assert running.status == -9
    assert not held.exited
    processes.close()
    assert not os.path.exists(f"/proc/{held.pid}")


def test_streams_of_its_own_after_a_close(processes, tmp_path):
    processes.launch("true")
    processes.close()
    with open(os.devnull) as nothing, open(tmp_path / "out", "w+") as out:
        streams = (nothing.fileno(), out.fileno(), out.fileno())
        target = processes.launch("sh -c 'cat; echo a; echo b >&2'", streams=streams)
    assert os.getsid(target.pid) == target.pid
    assert run_to_end(processes, target) == 0
    assert processes.collect() == [target]
    assert (tmp_path / "out").read_text() == "a\nb\n"


def test_a_held_program_dies_with_a_killed_dtl(spawn):
    launcher = spawn(sys.executable, "-c", LAUNCHER, "sleep", "600")
    pid = int(launcher.stdout.readline())
    launcher.kill()
    wait_until(lambda: procfs.stat(pid)[:1] in ([], [b"Z"]))
