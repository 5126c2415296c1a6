"""Each format through the command line, from a real program with awkward names and strings."""

import json
import re

import pytest

from tests.support.running import dtl
from tests.support.tools import build_id, run

pytestmark = pytest.mark.kernel

PROGRAM = r"""
static volatile int sink;
__attribute__((noinline)) void leaf(const char *text) { sink = *text; }
__attribute__((noinline)) void tailer(void) { leaf("a;b\xff\033[2J"); }
static inline __attribute__((always_inline)) void folded_in(void) { tailer(); sink++; }
__attribute__((noinline)) void odd(void) __asm__("</script>;x");
void odd(void) { folded_in(); }
int main(void) { for (volatile int i = 0; i < 25; i++) odd(); }
"""
SCRIPT = """
    pid$target:a.out:leaf:entry { @[copyinstr(arg0), ustack()] = count(); }
    pid$target:a.out:leaf:entry /++calls % 10 == 0 || calls == 25/ { printa(@); clear(@); }
    END { trace(1 / (calls - 25)); }
"""


@pytest.fixture
def written(build, tmp_path):
    program = build(PROGRAM, "-O2", "-g", compiler="clang")

    def written(name):
        (tmp_path / name).write_text("from an earlier run\n")
        assert "divide-by-zero" in dtl("-n", SCRIPT, "-c", program, "-o", tmp_path / name).err
        return tmp_path / name

    return written


def test_folded(written):
    (line,) = written("out.folded").read_text().splitlines()
    assert line.startswith(r"a\x3bb\xff\x1b[2J;prog`_start;")
    assert line.endswith(
        r"main;prog`</script>\x3bx;prog`folded_in [inlined];prog`tailer [tail call];prog`leaf 25"
    )


def test_json(written):
    lines = [json.loads(line) for line in written("out.json").read_text().splitlines()]
    rows = [row for line in lines if line["type"] == "aggregation" for row in line["rows"]]
    assert [row["value"] for row in rows] == [10, 10, 5]
    text, stack = rows[0]["keys"]
    assert (text, stack["stack"][3]["function"]) == ("a;b\\xff\x1b[2J", "</script>;x")
    assert [line["line"] for line in lines if line["type"] == "error"] == [4]


def test_flamegraph(written):
    page = written("out.html").read_text()
    assert page.startswith("<!DOCTYPE html>")
    assert page.count("</script>") == page.count("<script") == 2


def test_pprof(written, build):
    raw = run("go", "tool", "pprof", "-raw", written("out.pb.gz"))
    assert re.search(r"(?m)^ +25: ", raw)
    assert re.search(r"folded_in \S*prog\.c:5\b.*\n +</script>;x \S*prog\.c:7\b", raw)
    program = build(PROGRAM, "-O2", "-g", compiler="clang")
    assert f"{program} {build_id(program)}" in raw
