"""The command line, run as a user runs it."""

import os
import re
import signal
import subprocess
import sys

import pytest

from dtl.process import procfs
from tests.support.running import DTL, Tracer, dtl, wait_until
from tests.support.worker import ENTRY

pytestmark = pytest.mark.kernel

COUNT = ENTRY + '{ @[ufunc(uregs[R_PC])] = count(); } END { printf("the end"); }'
FLOOD = ENTRY + '{ printf("%d\\n", arg0); } END { printf("the end\\n"); }'
HEEDING_SIGHUP = ["env", "--default-signal=HUP"]  # even if the tests run under nohup


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, "exit"])
def test_end_runs_and_aggregations_print_however_the_trace_ends(worker, ending):
    target, bystander = worker(3), worker()
    untraced = bystander.code()
    with Tracer("-n", COUNT, "-p", target.pid, prefix=HEEDING_SIGHUP) as tracer:
        assert tracer.err == f"dtl: description '{ENTRY}' matched 2 probes\n"
        assert bystander.code() == untraced != target.code()
        target.ask(1000)
        bystander.ask(1000)
        target.end() if ending == "exit" else tracer.process.send_signal(ending)
        result = tracer.finish()
    assert result.lines[0].split() == ["CPU", "ID", "FUNCTION:NAME"]
    assert result.lines[1].split()[1:] == ["2", ":END", "the", "end"]
    assert [line.split() for line in result.lines[2:]] == [["worker`work", "3000"]]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("command", [["-s"], ["-c", "sleep 1000", "-n", "END {}", "-o"]])
def test_a_signal_before_the_probes_are_live_gives_its_own_status(tmp_path, number, command):
    os.mkfifo(pipe := tmp_path / "pipe")  # dtl blocks when it opens this
    with Tracer(*command, pipe, ready="", prefix=HEEDING_SIGHUP) as tracer:
        pid = tracer.process.pid
        wait_until(lambda: procfs.read(pid, "wchan") in (b"wait_for_partner", b"fifo_open"))
        launched = procfs.children(pid)
        tracer.process.send_signal(number)
        assert tracer.finish(128 + number).err == ""
    assert len(launched) == ("-c" in command)
    assert not any(map(procfs.stat, launched))


def test_sighup_stays_ignored_under_nohup(worker):
    target = worker()
    with Tracer("-n", COUNT, "-p", target.pid, prefix=["nohup"]) as tracer:
        tracer.process.send_signal(signal.SIGHUP)
        target.ask(7)
        assert tracer.interrupt().lines[-1].split() == ["worker`work", "7"]


@pytest.mark.parametrize(("error", "status"), [("OSError(5, 'broken')", 1), ("KeyError()", 70)])
def test_what_was_gathered_is_printed_before_a_fatal_error(error, status):
    setup = (
        "from unittest.mock import Mock; from dtl.live.tracing import Tracing; "
        f"Tracing.tend = Mock(side_effect={error})"
    )
    done = patched(setup, "-qn", 'BEGIN { @ = sum(42); } END { printf("the end"); }')
    assert (done.returncode, done.stdout.split()) == (status, ["the", "end", "42"])
    assert len(done.stderr.splitlines()) == 1


def test_several_scripts_run_in_order_and_each_has_its_matched_line(tmp_path):
    script = tmp_path / "second.d"
    script.write_text('BEGIN { printf("two %d", $1); } END {}')
    last = 'BEGIN { printf("three"); exit(3); }'
    result = dtl("-n", 'BEGIN { printf("one"); }', "-s", script, "-n", last, "12", status=3)
    assert re.findall("one|two 12|three", result.out) == ["one", "two 12", "three"]
    assert result.err.splitlines() == [
        "dtl: description 'BEGIN ' matched 1 probe",
        f"dtl: script '{script}' matched 2 probes",
        "dtl: description 'BEGIN ' matched 1 probe",
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_script_runs_as_a_program_with_the_flags_on_its_first_line(tmp_path, newline):
    script = tmp_path / "my script.d"
    text = f'#!{DTL} -q -x strsize=4 -s\nBEGIN {{ printf("%s", $$1); exit(0); }}\n'
    script.write_text(text, newline=newline)
    script.chmod(0o755)
    done = subprocess.run([script, "abcdefg"], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("abcd\n", "")
    assert dtl("-s", script, "abcdefg")[1:] == ("abcd\n", "")


def test_output_is_added_to_a_file_and_a_script_comes_from_standard_input(tmp_path):
    path = tmp_path / "log"
    path.write_text("before\n")
    result = dtl("-qs", "-", "-o", path, input="BEGIN { trace(5); exit(0); }")
    assert (result.out, path.read_text()) == ("", "before\n5\n")


def test_a_bad_script_leaves_the_output_file_alone(tmp_path):
    path = tmp_path / "kept.json"
    path.write_text("precious")
    dtl("-n", "BEGIN { nonsense(); }", "-o", path, status=1)
    assert path.read_text() == "precious"


def test_probes_are_listed_by_any_field_and_by_their_id():
    everything = [line.split() for line in dtl("-l").lines]
    assert everything[:2] == [
        ["ID", "PROVIDER", "MODULE", "FUNCTION", "NAME"],
        ["1", "dtrace", "BEGIN"],
    ]
    by_function = [line.split() for line in dtl("-lf", "syscall::openat").lines[1:]]
    assert [row[3:] for row in by_function] == [["openat", "entry"], ["openat", "return"]]
    assert all(row in everything for row in by_function)
    assert dtl("-li", by_function[1][0]).lines[1].split() == by_function[1]
    assert {line.split()[1] for line in dtl("-lP", "sched").lines[1:]} == {"sched"}
    in_module = dtl("-lm", "pid$target:ld-linux*", "-c", "true").lines[1:]
    assert in_module
    assert all(line.split()[2].startswith("ld-linux") for line in in_module)
    assert "args[1]: psinfo_t *" in dtl("-lvn", "proc:::signal-send").lines
    assert dtl("-qi", "1 { trace(probename); exit(0); }").lines == ["BEGIN"]
    assert "no probe has the id 999999" in dtl("-i", "999999", status=1).err


def test_a_script_with_no_clause_is_refused():
    assert "no probes matched" in dtl("-n", "int x;", status=1).err


def test_e_checks_without_running_and_s_shows_the_c():
    result = dtl("-eSn", 'BEGIN { printf("ran"); exit(9); }')
    assert result.out == ""
    assert "dtl_dispatch" in result.err


def test_ticks_keep_their_rate_in_each_of_the_units():
    names = ["100", "100hz", "10ms", "10msec", "10000us", "10000usec", "10000000ns", "10000000nsec"]
    slow = "tick-1s, tick-1sec, tick-1m, tick-1min, tick-1h, tick-1hour, tick-1d, tick-1day"
    fast = ", ".join(f"tick-{name}" for name in names)
    script = f"{fast}, {slow} {{ @[probename] = count(); }} tick-255ms {{ exit(0); }}"
    counts = dict(line.split() for line in dtl("-qn", script).lines)
    assert counts == {f"tick-{name}": "25" for name in names}
    assert "200us or more" in dtl("-n", "tick-1us {}", status=1).err


def test_two_hundred_clauses_on_one_probe_run_in_order(worker):
    target = worker()
    clause = ENTRY + ' {{ this->s = strjoin(probefunc, "-{0}"); printf("%s\\n", this->s); '
    clause += "@[this->s, ustack()] = count(); }}\n"
    script = "".join(map(clause.format, range(200))) + 'BEGIN { printf("live\\n"); }'
    with Tracer("-qn", script, "-p", target.pid, ready="live") as tracer:
        target.ask(2)
        lines = tracer.interrupt().lines
    assert lines[1:401] == [f"work-{n}" for n in range(200)] * 2
    assert lines[401:].count("worker`work") == lines[401:].count("2") == 200


def test_stats_give_hits_time_walks_and_drops(worker):
    target = worker()
    with Tracer("-n", ENTRY + "{ @[ustack()] = count(); }", "-p", target.pid, "-xstats") as tracer:
        target.ask(5000)
        report = tracer.interrupt().err
    hits, added, each = re.search(
        r"(\d+) +([\d.]+) +(\d+)  pid\d+:worker:work:entry", report
    ).groups()
    assert int(hits) == 5000
    assert int(each) > 0
    assert f"added to the traced threads: {added} ms" in report
    assert re.search(r"how they ended:\n +5000  ", report)
    assert "Drops: none" in report


def test_output_reaches_a_pipe_as_it_happens_and_a_closed_one_ends_dtl_quietly(worker):
    target = worker()
    untraced = target.code()
    with Tracer("-n", FLOOD, "-p", target.pid, stdout=subprocess.PIPE) as tracer:
        target.ask(1)
        assert tracer.process.stdout.readline().split()[0] == b"CPU"
        assert tracer.process.stdout.readline().split()[-2:] == [b"work:entry", b"0"]
        tracer.process.stdout.close()
        target.ask(1)
        assert len(tracer.finish().err.splitlines()) == 1
    assert target.code() == untraced


@pytest.mark.parametrize("flags", [["-o"], ["--format", "folded", "-o"], ["--record"]])
def test_a_full_disk_is_an_error(flags):
    script = 'BEGIN { @["a"] = count(); exit(0); }'
    result = dtl("-qn", script, *flags, "/dev/full", status=1)
    assert result.err == "dtl: cannot write to /dev/full: No space left on device\n"


@pytest.mark.parametrize("twice", [False, True])
def test_an_interrupt_stops_the_probes_while_the_reader_is_stalled(worker, twice):
    target = worker()
    untraced = target.code()
    with Tracer("-n", FLOOD, "-p", target.pid, stdout=subprocess.PIPE) as tracer:
        target.ask(50_000)
        target.tell("spin")
        tracer.process.send_signal(signal.SIGINT)
        wait_until(lambda: target.code() == untraced, "the probe to go")
        assert tracer.process.poll() is None
        if twice:
            tracer.interrupt(status=130)
        else:
            assert tracer.process.stdout.read().split()[-2:] == [b"the", b"end"]
            tracer.finish()


def test_an_untraced_child_stops_paying(worker):
    target = worker()
    untraced = target.code()
    with Tracer("-n", ENTRY + "{ @ = count(); }", "-p", target.pid) as tracer:
        for _ in range(2):
            child = target.ask("fork")
            wait_until(lambda: target.code(child) == untraced, "the child's code")  # noqa: B023
        assert target.ask(10) == 10
        assert tracer.interrupt().lines == ["10"]


def patched(setup, *arguments, **options):
    """dtl on a machine that is made to lack something."""
    code = f"import os, sys; {setup}; from dtl.cli import main; main()"
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def test_what_the_machine_lacks_is_one_line_with_the_remedy(tmp_path):
    begin = ("-n", "BEGIN { exit(0); }")
    old = "u = os.uname(); os.uname = lambda: os.uname_result((*u[:2], '5.4.0', *u[3:]))"
    done = patched(old, *begin)
    assert (done.returncode, done.stderr) == (
        1,
        "dtl: Linux 5.4.0 is too old; boot Linux 6.1 or later\n",
    )

    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    (line,) = dtl(*begin, prefix=powerless, status=1).err.splitlines()
    assert "sudo, or grant CAP_BPF and CAP_PERFMON" in line
    assert "missing  CAP_BPF" in dtl("doctor", prefix=powerless, status=1).out

    (tmp_path / "libbcc.so.0").write_text("not a library")
    broken = {
        **os.environ,
        "LD_LIBRARY_PATH": str(tmp_path),
        "DTL_CACHE_DIR": str(tmp_path / "new"),
    }
    (line,) = dtl(*begin, env=broken, status=1).err.splitlines()
    assert "apt install libbpfcc" in line

    (line,) = dtl(*begin, "-p", (1 << 22) - 1, status=1).err.splitlines()
    assert "no such process" in line
