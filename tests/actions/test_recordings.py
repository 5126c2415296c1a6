"""--record and `dtl report`."""

import io
import json
import random
import re
import shutil
from base64 import b64decode
from pathlib import Path

import pytest

from dtl.base.errors import DtlError
from dtl.config.options import Options
from dtl.output.text import TextWriter
from dtl.recording.report import Report
from tests.support.running import Tracer, dtl, wait_until

pytestmark = pytest.mark.kernel

SCRIPT = r"""
    struct s { int a[2]; char b[3]; } s; double d;
    pid$target:a.out:hit:entry {
        printf("%d %s %A %f\n", arg1, copyinstr(arg2), ucaller, d);
        if (arg1 == 1) { ustack(); print(s); trace(s); trace(1 / (arg1 - 1 + pid)); }
        @stacks[ustack()] = count(); @q[ufunc(ucaller)] = quantize(arg1); @pc[ucaller] = avg(arg1);
        @l["k"] = lquantize(arg1, 0, 3); @ll = llquantize(arg1, 2, 0, 3, 2); @d = stddev(arg1 * 9);
    }
    pid$target:a.out:hit:entry /arg1 == 2/ { printa(@l); clear(@l); trace(1 / (arg1 - 2)); }
    pid$target:a.out:hit:entry /arg1 == 3/ { printa(@l); clear(@l); }
    END { setopt("stackindent", "3"); printa("%A %@d\n", @pc); printa(@l); }
"""


@pytest.fixture(scope="module")
def recording(calls, tmp_path_factory):
    path = tmp_path_factory.mktemp("recordings") / "run.dtl"
    assert dtl("-qn", SCRIPT, "--record", path, "-c", f"{calls} 1 6 a\udcff").out == ""
    return path


def replay(*paths):
    """The text, and the warnings."""
    stream, warnings = io.BytesIO(), []
    with Report([str(path) for path in paths], Options(), warnings.append) as report:
        writer = TextWriter(stream, report.options, False)
        for event in report.events(writer):
            writer.write(event)
        writer.finish()
    return stream.getvalue(), warnings


def test_a_report_equals_the_live_run(calls, recording):
    live, report = dtl("-qn", SCRIPT, "-c", f"{calls} 1 6 a\udcff"), dtl("report", recording)
    assert "   calls`work+0x" in live.out
    assert report.out == live.out
    assert re.sub(r"pid\d+", "", report.err) == re.sub(r"pid\d+", "", live.err) != ""
    assert b"work" not in recording.read_bytes()
    lines = dtl("report", recording, "--format", "json").lines
    assert any("calls" in json.dumps(json.loads(line)) for line in lines)


def test_binaries_are_found_under_debug_dir(calls, tmp_path):
    program, kept = tmp_path / "calls", tmp_path / "kept"
    shutil.copy(calls, program)
    script = "pid$target:a.out:hit:entry { @[ustack(1)] = count(); }"
    dtl("-qn", script, "--record", tmp_path / "r", "-c", f"{program} 1 3")
    kept.mkdir()
    program.rename(kept / "calls")
    assert dtl("report", tmp_path / "r").lines[0].startswith("calls`0x")
    assert dtl("report", tmp_path / "r", "--debug-dir", kept).lines[0] == "calls`hit"


def test_files_merge_before_the_closing_clauses(calls, tmp_path):
    script = r"""
        pid$target:a.out:hit:entry { @n[arg1] = sum(arg1 < 2 ? 2 : 3); @s[ustack()] = max(arg1); }
        END { printf("host\n"); }
        END { trunc(@n, 2); printa("%d %@d\n", @n); }
    """
    for count in (2, 5):
        dtl("-qn", script, "--record", tmp_path / str(count), "-c", f"{calls} 1 {count}")
    merged = dtl("report", tmp_path / "5", tmp_path / "2")
    assert merged.lines[:5] == ["host", "host", "0 4", "1 4", "calls`hit"]
    assert (merged.lines.count("calls`hit"), merged.lines[-1]) == (1, "4")


def test_a_report_runs_no_command(tmp_path):
    script = 'BEGIN { system("echo ran >> log"); freopen("out"); printf("x"); exit(0); }'
    dtl("-wqn", script, "--record", "r", cwd=tmp_path)
    assert dtl("report", "r", cwd=tmp_path).out == "x\n"
    assert (tmp_path / "log").read_text() == "ran\n"
    assert not (tmp_path / "out").exists()


def test_a_killed_run_leaves_its_aggregations(tmp_path):
    path = tmp_path / "r"
    with Tracer("-n", "BEGIN { @[7] = sum(5); }", "--record", path):
        wait_until(lambda: b'["row"' in path.read_bytes())
    result = dtl("report", path)
    assert result.out.split() == ["7", "5"]
    assert "cut short" in result.err


def test_every_beginning_gives_what_it_holds(recording, tmp_path):
    data, cut = recording.read_bytes(), tmp_path / "cut"
    whole, warnings = replay(recording)
    assert not warnings
    for size in range(data.index(b"\n") + 1, len(data) - 2, len(data) // 40):
        cut.write_bytes(data[:size])
        text, warnings = replay(cut)
        assert [warning for warning in warnings if f"{cut} was cut short" in warning]
        complete = data[: data.rfind(b"\n", 0, size + 1) + 1]
        assert text.count(b" a\xff ") == complete.count(rb'"a\udcff"') <= whole.count(b" a\xff ")


def test_damage_is_a_warning_or_a_clear_error(recording, tmp_path):
    rng, damaged = random.Random(1), tmp_path / "damaged"
    lines = [json.loads(line) for line in recording.read_text().splitlines()]
    junk = [None, -1, 0, 1, 2, 1 << 70, 1.5, "", "ustack", "%*s%k", "\ud800", [], [[]], {}, True]

    def mutated(value):
        if not (isinstance(value, list | dict) and value and rng.random() < 0.9):
            return rng.choice(junk)
        copy = value.copy()
        key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        copy[key] = mutated(copy[key])
        return copy

    noticed = 0
    for _ in range(150):
        chosen = rng.randrange(len(lines))
        changed = [mutated(line) if n == chosen else line for n, line in enumerate(lines)]
        damaged.write_text("".join(json.dumps(line) + "\n" for line in changed))
        try:
            noticed += bool(replay(damaged)[1])
        except DtlError as error:
            assert str(damaged) in str(error)
            noticed += 1
    assert noticed > 50


def test_other_files_are_refused(tmp_path):
    (tmp_path / "new").write_text('{"format": "dtl recording", "version": 99}\n')
    (tmp_path / "elf").write_bytes(b"\x7fELF\xff" * 99)
    assert "format version 99" in dtl("report", tmp_path / "new", status=1).err
    assert "not a dtl recording" in dtl("report", tmp_path / "elf", status=1).err
    assert "cannot read" in dtl("report", tmp_path / "none", status=1).err


def test_code_with_no_file_is_embedded(build, spawn, tmp_path):
    target = spawn(build(Path(__file__).with_name("programs") / "fileless.c"))
    perf_map, path = Path(target.stdout.readline().strip()), tmp_path / "r"
    script = r'pid$target:a.out:note:entry { printf("%A", arg0); @[ufunc(arg0)] = count(); }'
    try:
        with Tracer("-n", script, "--record", path, "-p", target.pid) as tracer:
            target.stdin.close()
            tracer.finish()
    finally:
        perf_map.unlink()
    out = dtl("report", "-q", path).out
    assert (out.count("clock_gettime"), out.count("`jitted"), out.count("jitted+0x8")) == (2, 2, 1)
    lines = map(json.loads, path.read_text().splitlines()[1:])
    assert not any(b"never_run" in b64decode(line[2]) for line in lines if line[0] == "embed")
