import re

import pytest

from tests.support.running import dtl

pytestmark = pytest.mark.kernel


def test_exactly_the_slow_calls_commit(calls):
    script = r"""
        pid$target:a.out:hit:entry { self->id = speculation(); self->n = arg1; self->t = arg0; }
        pid$target:a.out:hit:entry { speculate(self->id); printf("in %d %d\n", arg0, arg1); }
        pid$target:a.out:hit:return {
            speculate(self->id); printf("out %d %d\n", self->t, self->n);
        }
        pid$target:a.out:hit:return {
            if (self->n % 100 == 7) { commit(self->id); } else { discard(self->id); }
        }
    """
    result = dtl("-qn", script, "-c", f"{calls} 64 1000")
    assert result.err == ""
    assert sorted(zip(result.lines[::2], result.lines[1::2], strict=True)) == sorted(
        (f"in {thread} {n}", f"out {thread} {n}")
        for thread in range(64)
        for n in range(7, 1000, 100)
    )


def test_threads_can_share_one_speculation(calls):
    script = r"""
        BEGIN { shared = speculation(); }
        pid$target:a.out:hit:entry { speculate(shared); printf("%d\n", arg0 * 1000 + arg1); }
        END { commit(shared); }
    """
    result = dtl("-qn", script, "-xspecsize=64k", "-xnspec=1", "-c", f"{calls} 8 1000")
    dropped = sum(map(int, re.findall(r"(\d+) speculative drops?; raise -x specsize", result.err)))
    assert len(set(result.lines)) == len(result.lines) == 8000 - dropped
    assert 0 < dropped < 8000


def test_ids_order_and_limits():
    script = r"""
        BEGIN { a = speculation(); b = speculation(); printf("%d %d %d\n", a, b, speculation()); }
        BEGIN { speculate(a); printf("discarded\n"); }
        BEGIN { speculate(b); printf("first\n"); }
        BEGIN { speculate(b); printf("faulted\n"); trace(1 / (a - 1)); }
        BEGIN { speculate(0); printf("nowhere\n"); }
        BEGIN { discard(a); printf("between\n"); }
        BEGIN { speculate(a); printf("inactive\n"); }
        BEGIN { speculate(b); printf("second\n"); commit(b); }
        BEGIN { commit(b); commit(0); }
        BEGIN { commit(3); }
        BEGIN { a = speculation(); printf("%d\n", a); }
        BEGIN { commit(a); }
        BEGIN { exit(0); }
    """
    result = dtl("-qn", script, "-xnspec=2")
    assert result.lines == ["1 2 0", "between", "first", "second", "1"]
    assert "1 failed speculation (no speculative buffer available); raise -x nspec" in result.err
    assert result.err.count("illegal operation") == 1
