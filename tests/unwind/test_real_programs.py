"""Debian's own stripped, optimized programs."""

import json
import os
import shlex
import socket
import subprocess
from collections import Counter

import pytest

from tests.support.running import Tracer, dtl, wait_until
from tests.unwind.support import BY_STACK, PROGRAMS, REAL_FRAMES, is_whole, share_of

pytestmark = pytest.mark.kernel

AT_MALLOC = "pid$target:libc:malloc:entry { @[ustack(1000)] = count(); }"
JAVASCRIPT = """
    function work(n) { return JSON.parse(JSON.stringify([n, 'x'.repeat(n % 99)])).length; }
    for (let n = 0; n < 10000; n++) { work(n); Buffer.allocUnsafeSlow(100); }
"""


def sqlite(rows):
    statements = f"""create table t(a, b);
        with recursive c(x) as (select 1 union all select x + 1 from c limit {rows})
        insert into t select x, printf('%x', x * 7919 % 1013) from c;
        create index i on t(b); select count(*) from t group by length(b);"""
    return ["sqlite3", ":memory:", statements]


def python(rounds):
    code = f"import _json; [sorted(map(str, range(n % 9, 200))) for n in range({rounds})]"
    return ["/usr/bin/python3", "-S", "-c", code]


@pytest.mark.parametrize("command", [sqlite(200), python(50)], ids=["sqlite3", "python3"])
def test_stacks_and_counts_equal_those_of_gdb(command, tmp_path):
    from_gdb, from_dtl = tmp_path / "gdb.json", tmp_path / "dtl.jsonl"
    environment = {**os.environ, "PYTHONHASHSEED": "0", "STACKS_FILE": str(from_gdb)}
    subprocess.run(
        [
            "gdb",
            "-nx",
            "-batch",
            "-iex",
            "set debug-file-directory /nonexistent",
            "-x",
            PROGRAMS / "gdb_stacks.py",
            "--args",
            *command,
        ],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
    )
    arguments = ("--format", "json", "-o", from_dtl, "-n", AT_MALLOC, "-c", shlex.join(command))
    dtl(*REAL_FRAMES, *arguments, env=environment)

    found = Counter()
    for record in map(json.loads, from_dtl.read_text().splitlines()):
        for row in record.get("rows", ()):
            found[tuple(frame["address"] for frame in row["keys"][0]["stack"])] += row["value"]
    expected = {tuple(stack): count for stack, count in json.loads(from_gdb.read_text())}
    assert len(expected) > 100
    assert found == expected


def assert_nearly_all_whole(stacks):
    assert sum(stacks.values()) >= 10_000
    assert share_of(stacks, is_whole) >= 0.999


@pytest.mark.parametrize(
    "command",
    [sqlite(5000), python(12_000), ["node", "-e", JAVASCRIPT]],
    ids=["sqlite3", "python3", "node"],
)
def test_walks_reach_the_start(command):
    result = dtl("-q", *REAL_FRAMES, "-n", AT_MALLOC, "-c", shlex.join(command))

    assert_nearly_all_whole(result.stacks)


def test_walks_reach_the_start_in_redis(spawn, tmp_path):
    path = tmp_path / "socket"
    server = spawn("redis-server", "--port", 0, "--unixsocket", path, "--save", "", cwd=tmp_path)
    wait_until(path.exists)
    script = f"pid$target:libjemalloc*:malloc:entry {BY_STACK}"
    with Tracer(*REAL_FRAMES, "-n", script, "-p", server.pid) as tracer:
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(path))
            for n in range(3000):
                client.sendall(b"LPUSH list %d\r\nSET key%d value\r\n" % (n, n))
                client.recv(100)
        assert_nearly_all_whole(tracer.interrupt().stacks)
