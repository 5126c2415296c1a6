"""dtl stays within aggsize, and within its cgroup's limit."""

import os
import re
from pathlib import Path

import pytest

from dtl import Session
from dtl.config.memory import free_bytes
from tests.support.containers import hierarchy, inside, unique
from tests.support.running import dtl, wait_until

MIB = 1 << 20
PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
__attribute__((noipa)) void hit(char *text) { __asm__ volatile(""); }
int main(int count, char **words)
{
    char text[256];
    for (long n = 0; n < atol(words[1]); n++) {
        sprintf(text, "%0*ld", atoi(words[2]), n);
        hit(text);
    }
    return 0;
}
"""
THREE_KEYS = """
pid$target:a.out:hit:entry { this->s = copyinstr(arg0); @[this->s, this->s, this->s] = count(); }
"""


@pytest.fixture
def limited():
    """limited(bytes) gives the words that run a command in a new cgroup with that limit.

    In version 1 it is below the test's own, so whatever limit that has still holds.
    """
    own = re.search(r"(?m)^\d+:memory:(.*)", Path("/proc/self/cgroup").read_text())
    parent = Path(f"/sys/fs/cgroup/memory{own[1]}") if own else hierarchy()
    if own and not parent.exists():  # a container's mount starts at its own cgroup
        parent = Path("/sys/fs/cgroup/memory")
    (cgroup := parent / unique("dtl-test-")).mkdir()

    def limit(size):
        (cgroup / ("memory.limit_in_bytes" if own else "memory.max")).write_text(str(size))
        return inside(cgroup)

    yield limit
    wait_until(lambda: not (cgroup / "cgroup.procs").read_text(), "an empty cgroup")
    cgroup.rmdir()


def reported(result, what):
    return sum(map(int, re.findall(rf"(\d+) {what}", result.err)))


@pytest.mark.kernel
def test_three_string_keys_in_512_mb(build, limited):
    command = f"{build(PROGRAM, '-O2')} 270000 8"
    result = dtl("-qn", THREE_KEYS, "-c", command, prefix=limited(512 * MIB))

    assert len(result.lines) >= 100_000
    assert len(result.lines) + reported(result, "aggregation drop") == 270_000
    assert result.err.count("cgroup leaves") == 1


@pytest.mark.kernel
def test_totals_that_only_grow_are_bounded_too(build, limited):
    script = THREE_KEYS + "tick-20ms { normalize(@, 1); }"
    command = f"{build(PROGRAM, '-O2')} 60000 250"
    result = dtl("-qn", script, "-x", "stats", "-c", command, prefix=limited(256 * MIB))

    assert reported(result, "row drop") == reported(result, " row\n") > 0
    assert len(result.lines) + reported(result, "(?:aggregation|row) drop") == 60_000


@pytest.mark.kernel
@pytest.mark.parametrize("function", ["count()", "quantize(1)"])
def test_aggsize_bounds_what_the_kernel_says_that_the_map_takes(build, function):
    script, aggsize = THREE_KEYS.replace("count()", function), 4 * MIB
    command = [str(build(PROGRAM, "-O2")), "9000", "8"]
    with Session(script, command=command, options={"aggsize": aggsize}) as session:
        wait_until(lambda: session.stats().drops, "a full map")
        about = Path(f"/proc/self/fdinfo/{session._live.tracing.maps['agg_0'].fd}").read_text()

    taken = int(re.search(r"memlock:\s+(\d+)", about)[1])
    assert aggsize // 2 < taken <= aggsize * 1.01


def write(folder, **files):
    os.makedirs(folder, exist_ok=True)
    for name, text in files.items():
        (folder / f"memory.{name}").write_text(f"{text}\n")


def test_the_tightest_cgroup_counts_and_page_cache_does_not(tmp_path):
    mounts = f"30 24 0:26 / {tmp_path} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
    write(tmp_path / "a/b", max="max", high="max", current=5)
    assert free_bytes("0::/a/b\n", mounts) is None

    stat = "anon 100\nfile 400\ninactive_file 200\nactive_file 100"
    write(tmp_path / "a", max=1000, high="max", current=500, stat=stat)
    assert free_bytes("0::/a/b\n", mounts) == 800

    write(tmp_path / "a/b", max=900, high=700)
    assert free_bytes("0::/a/b\n", mounts) == 695


def test_a_container_whose_mount_starts_at_its_own_cgroup_of_version_1(tmp_path):
    mounts = f"33 32 0:30 /docker/c0 {tmp_path} ro - cgroup cgroup rw,memory\n"
    write(tmp_path, limit_in_bytes=1000, usage_in_bytes=300, stat="total_inactive_file 50")

    assert free_bytes("4:memory:/docker/c0\n0::/\n", mounts) == 750
    assert free_bytes("4:memory:/elsewhere\n0::/\n", mounts) is None
