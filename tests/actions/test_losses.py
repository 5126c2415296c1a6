"""Nothing is lost in silence: what is shown and what is reported add up to what happened."""

import re
import signal

import pytest

from tests.support.running import Tracer, dtl

pytestmark = pytest.mark.kernel

EACH_HIT = r'pid$target:a.out:hit:entry { printf("%d %d\n", arg0, arg1); }'


def reported(result, noun="drop"):
    return sum(map(int, re.findall(rf"(\d+) {noun}s? on CPU", result.err)))


def test_records_and_drops_add_up_with_a_tiny_buffer(calls):
    result = dtl("-qn", EACH_HIT, "-b", "1k", "-c", f"{calls} 8 10000")
    assert reported(result) > 0
    assert "bufsize" in result.err
    assert len(set(result.lines)) + reported(result) == 80000


def test_a_stalled_reader_loses_neither_the_count_nor_the_exit(calls, spawn):
    target = spawn(calls, 1, -20000)
    script = (
        EACH_HIT
        + r"""
        BEGIN { printf("ready\n"); }
        pid$target:a.out:hit:entry /arg1 == 14999/ { printf("bye\n"); exit(7); }
        END { printf("end\n"); }
    """
    )
    with Tracer("-qn", script, "-b", "16k", "-p", target.pid, ready="ready") as tracer:
        tracer.process.send_signal(signal.SIGSTOP)
        target.stdin.close()
        target.wait()
        tracer.process.send_signal(signal.SIGCONT)
        result = tracer.finish(status=7)
    _, *hits, bye, end = result.lines
    assert (bye, end) == ("bye", "end")
    assert hits[:100] == [f"0 {n}" for n in range(100)]
    assert len(hits) + reported(result) == 15000 > len(hits)


def test_nothing_follows_exit(calls):
    script = EACH_HIT + 'pid$target:a.out:hit:entry /arg1 == 500/ { exit(0); } END { printf("."); }'
    result = dtl("-qn", script, "-c", f"{calls} 1 100000")
    assert result.lines == [*(f"0 {n}" for n in range(501)), "."]
    assert result.err == ""


def test_a_ring_keeps_the_newest_and_fill_the_oldest(calls):
    script = EACH_HIT + 'END { printf("end"); }'
    for policy, first in (("ring", 20000 - 128), ("fill", 0)):
        result = dtl("-qn", script, "-b4k", f"-xbufpolicy={policy}", "-c", f"{calls} 1 20000")
        assert result.lines == [*(f"0 {n}" for n in range(first, first + 128)), "end"]
        assert ("buffer is full" in result.err) == (policy == "fill")


def test_100000_keys_are_kept_and_the_limit_is_exact(calls):
    script = r"""
        pid$target:a.out:hit:entry { @a[arg1] = count(); @b[arg1, "s"] = quantize(arg1); }
        END { printa("%@d\n", @a); trunc(@b, -1); }
    """
    result = dtl("-qn", script, "-c", f"{calls} 1 100000")
    assert (result.lines.count("1"), result.err) == (100000, "")
    script = "pid$target:a.out:hit:entry { @[arg1] = count(); }"
    result = dtl("-qn", script, "-xaggsize=64k", "-c", f"{calls} 4 5000")
    dropped = reported(result, "aggregation drop")
    assert sum(int(line.split()[1]) for line in result.lines) == 20000 - dropped < 20000
    assert "aggsize" in result.err


def test_100000_stacks_are_kept(paths):
    result = dtl(
        "-qn", "pid$target:a.out:leaf:entry { @[ustack()] = count(); }", "-c", f"{paths} 100000"
    )
    assert (len(result.stacks), set(result.stacks.values()), result.err) == (100000, {1}, "")


def test_intervals_add_up_under_load(calls):
    script = r"""
        pid$target:a.out:hit:entry { @a[arg0] = count(); @b[arg1 % 5] = sum(2); @c = count(); }
        tick-2ms {
            printa("a %d %@d\n", @a); @ticks = count(); printa("t %@d\n", @ticks); clear(@a);
            trunc(@b, 5); printa("b %d %@d\n", @b); trunc(@b);
            printa("c %@d\n", @c);
        }
        tick-2ms { clear(@c); }
        END { printa("a %d %@d\n", @a); printa("b %d %@d\n", @b); printa("c %@d\n", @c); }
    """
    result = dtl("-qn", script, "-c", f"{calls} 8 50000")
    rows = [line.split() for line in result.lines]
    totals = {name: sum(int(row[-1]) for row in rows if row[0] == name) for name in "abc"}
    assert (totals, result.err) == ({"a": 400000, "b": 800000, "c": 400000}, "")
    assert sum(row[0] == "c" and row[1] != "0" for row in rows) > 3


def test_aggregations_that_contend_for_a_slot_keep_their_own_values(calls):
    sums = " ".join(f"@a{n} = sum({n});" for n in range(66))
    script = rf"""
        pid$target:a.out:hit:entry {{ {sums} @least = min(arg1 - 7); @most = max(arg1); }}
        tick-5ms {{ printa("tick %@d\n", @a65); trunc(@a65); }}
        END {{
            printa("tick %@d\n", @a65);
            printa("end %@d %@d %@d %@d %@d\n", @a1, @a2, @a64, @least, @most);
        }}
    """
    result = dtl("-qn", script, "-c", f"{calls} 4 20000")
    printed = [line.split()[1:] for line in result.lines if line.startswith(("tick", "end"))]
    *ticks, end = (list(map(int, words)) for words in printed)
    assert (end, result.err) == ([80000, 2 * 80000, 64 * 80000, -7, 19999], "")
    assert sum(count for (count,) in ticks) == 65 * 80000
