"""Each example finds the fault, or the figure, that a small program has planted for it."""

import re
from pathlib import Path

import pytest

from tests.support import disks
from tests.support.running import OWN_NAMESPACES, OWN_PID_NAMESPACE, Tracer, dtl

pytestmark = pytest.mark.kernel

EXAMPLES = Path(__file__).parents[2] / "examples"
PROGRAMS = Path(__file__).with_name("programs")
SYSTEM_PROGRAMS = Path(__file__).parents[1] / "system/programs"
PYTHON = f"/usr/bin/python3 -I -S {PROGRAMS / 'garbage.py'}"
LONG_NAP = 400_000_000


def run(example, command, *arguments):
    return dtl("-s", EXAMPLES / example, "-c", command, *arguments, prefix=OWN_NAMESPACES)


@pytest.fixture
def trace(build):
    program = build(PROGRAMS / "planted.c", "-O0", "-fomit-frame-pointer", "-pthread", "-w")
    return lambda example, fault, *arguments: run(example, f"{program} {fault}", *arguments).out


def paragraphs(text):
    return re.split(r"\n\s*\n", text.strip())


def about(text, word):
    """The one paragraph that mentions the word."""
    (found,) = (paragraph for paragraph in paragraphs(text) if word in paragraph)
    return found


def weight(folded, function):
    return sum(int(line.split()[-1]) for line in folded.splitlines() if f"`{function}" in line)


def test_every_example_has_a_test_and_a_line_in_the_index():
    index = (EXAMPLES / "README.md").read_text()
    for example in EXAMPLES.glob("*.d"):
        assert f"test_{example.stem}" in globals()
        assert f"({example.name})" in index


def test_allocations(trace):
    out = trace("allocations.d", "allocate")
    assert about(out, "small_blocks").endswith(" 12000 bytes")
    assert about(out, "big_blocks").endswith(" 3000000 bytes")
    assert re.search(r" 16 \|@+ +500\b", out)


@pytest.mark.parametrize("optimization", ["-O0", "-O2"])
def test_leaks(build, spawn, optimization):
    target = spawn(build(PROGRAMS / "leaky.cc", optimization, "-pthread", "-w"))
    target.stdout.readline()
    ready = 'BEGIN { printf("ready\\n"); }'
    with Tracer("-s", EXAMPLES / "leaks.d", "-n", ready, "-p", target.pid, ready="ready") as tracer:
        target.communicate("\n")
        leaks = paragraphs(tracer.finish().out.removeprefix("ready"))
    found = [re.search(r"(?s)`leak_(\w+).*`main.* (\d+) bytes leaked", leak) for leak in leaks]
    assert all(found), leaks
    assert sorted((leak[1], int(leak[2])) for leak in found) == [
        ("aligned_alloc", 64),
        ("calloc", 2100),
        ("grown", 300000),
        ("malloc", 1000),
        ("new", 800),
        ("not_grown", 55),
        ("posix_memalign", 6000),
        ("realloc_null", 444),
    ]


def test_latency(trace):
    out = trace("latency.d", "serve", "a.out", "request")
    buckets = [(int(low), int(n)) for low, n in re.findall(r"(\d+) \|[@ ]+([1-9]\d*)", out)]
    assert sum(calls for _, calls in buckets) == 20
    assert buckets[-1][0] >= 2**18  # the bucket that holds 400,000 microseconds


def test_callflow(trace):
    flow = re.findall(
        r"(?m)^ *\d+( +)([<>-]{2} \w+)", trace("callflow.d", "call", "a.out", "trunk")
    )
    assert ["." * ((len(indent) - len(flow[0][0])) // 2) + step for indent, step in flow] == [
        "-> trunk",
        ".-> branch",
        "..-> leaf",
        "..<- leaf",
        "..-> leaf",
        "..<- leaf",
        ".<- branch",
        ".-> leaf",
        ".<- leaf",
        "<- trunk",
    ]


def test_callcounts(trace):
    counts = dict(re.findall(r"(\w+) +(\d+)", trace("callcounts.d", "call", "a.out")))
    assert counts.items() >= {"main": "1", "trunk": "5", "branch": "5", "leaf": "16"}.items()


def test_oncpu(trace):
    folded = trace("oncpu.d", "compute", "--format", "folded")
    hot, warm = (weight(folded, f"main;planted`compute;planted`{f}") for f in ("hot", "warm"))
    assert hot / (hot + warm) == pytest.approx(0.75, abs=0.12)


def test_offcpu(trace):
    folded = trace("offcpu.d", "sleep_twice", "--format", "folded")
    assert weight(folded, "sleep_twice;planted`long_nap;planted`nap") >= 0.95 * LONG_NAP
    assert 0 < weight(folded, "short_nap") < weight(folded, "long_nap")


def test_wall(trace):
    folded = trace("wall.d", "sleep_twice", "--format", "folded")
    assert weight(folded, "sleep_twice;planted`long_nap;planted`nap") > weight(folded, "short_nap")


def test_lockwait(trace):
    worst = paragraphs(trace("lockwait.d", "contend"))[-1]
    assert "`starved" in worst
    assert int(re.search(r"(\d+) ns in 1 waits", worst)[1]) >= LONG_NAP / 2


def test_slowsyscalls(trace):
    out = trace("slowsyscalls.d", "sleep_twice", "300")
    assert int(re.match(r"\s*clock_nanosleep took (\d+) ms", about(out, "long_nap"))[1]) >= 400
    assert "short_nap" not in out


def test_slowcalls(trace):
    out = trace("slowcalls.d", "serve", "a.out", "request", "300")
    assert re.findall(r"us  (\w+(?: returned \d+)?)", out) == [
        "clock_nanosleep",
        "request returned 13",
    ]


def test_failedopens(trace):
    out = trace("failedopens.d", "use_files")
    assert about(out, "load_settings").startswith("/no/such/settings: errno 2, 3 times")
    assert "/dev/null" not in out


def test_writes(trace):
    assert about(trace("writes.d", "use_files"), "chatter").startswith("descriptor 9: 1000 bytes")


def test_retransmits(build):
    program, prefix = build(PROGRAMS / "lossy.c", "-O0"), [*OWN_PID_NAMESPACE, "--net"]
    result = dtl("-s", EXAMPLES / "retransmits.d", "-c", program, prefix=prefix)
    (blamed,) = paragraphs(result.out)
    assert "sent by" in blamed and "`unlucky" in blamed and "`lucky" not in blamed
    assert blamed.split()[-1] == result.err.split()[-1]


def test_slowio(build):
    with disks.loop_device() as device:
        out = run("slowio.d", f"{build(SYSTEM_PROGRAMS / 'disk.c', '-O2')} {device}", "1").out
    heading = rf"write of 8192 bytes on {device.name} took \d+ us for thread \d+: {device}\n"
    blamed = [each for each in paragraphs(out) if re.match(heading, each)]
    assert len(blamed) == 32
    assert all("`strided_writes" in each for each in blamed)


def test_faults(build):
    source = """
        #include <sys/mman.h>
        #include <unistd.h>
        void touch(char *area, long page) { for (int n = 0; n < 100; n++) area[n * page] = 1; }
        int main(void) {
            long page = getpagesize();
            touch(mmap(0, 100 * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), page);
        }"""
    assert weight(run("faults.d", build(source, "-O0"), "--format", "folded").out, "touch") == 100


def test_cpuwait(build):
    result = run("cpuwait.d", build(SYSTEM_PROGRAMS / "threads.c", "-O2", "-pthread"))
    for thread in ("spinner1", "spinner2"):
        accounted = int(re.search(rf"account {thread} 3 .* (\d+)", result.err)[1]) / 1000
        total = int(re.search(rf"{thread} +(\d+)", result.out)[1])
        assert total > accounted / 2 > 0  # the first wait goes under the thread's earlier name


def test_instructions(trace):
    assert re.search(r"four +250 +1000\n", trace("instructions.d", "step", "a.out", "four"))


def test_throws(build):
    out = run("throws.d", build(PROGRAMS / "throwing.cc", "-O0")).out
    assert about(out, "`parse").startswith("St13runtime_error thrown 7 times")
    assert about(out, "`fetch").startswith("7Timeout thrown 3 times")


def test_pycalls():
    assert run("pycalls.d", PYTHON).lines[-1].split() == ["garbage.py", "tick", "5000"]


def test_pygc():
    rows = [line.split()[:3] for line in run("pygc.d", PYTHON).lines]
    assert ["1", "1", "300"] in rows
