"""Stacks that nothing refers to are freed, and no other is."""

import re
from pathlib import Path

import pytest

from tests.support.running import Tracer, wait_until

pytestmark = pytest.mark.kernel

ROUTES = Path(__file__).with_name("programs") / "routes.c"
MOST, BATCH, BATCHES = 400, 120, 25
HOLDERS = ["global", "thread", "element", "own_element", "juggled", "speculated", "aggregated"]
SCRIPT = r"""
BEGIN { turn = 0; printf("live\n"); }
pid$target:a.out:mark:entry { @[arg0, ustack()] = count(); }
tick-20ms { printa("marked %d%k %@d\n", @); trunc(@); printf("tick\n"); }

pid$target:a.out:keep:entry /arg0 == 0/ { global = ustack(); }
pid$target:a.out:keep:entry /arg0 == 1/ { self->stack = ustack(); }
pid$target:a.out:keep:entry /arg0 == 2/ { element[7] = ustack(); }
pid$target:a.out:keep:entry /arg0 == 3/ { self->element[7] = ustack(); }
pid$target:a.out:keep:entry /arg0 == 4/ { hand[0] = ustack(); }
pid$target:a.out:keep:entry /arg0 == 5/ { later = speculation(); }
pid$target:a.out:keep:entry /arg0 == 5/ { speculate(later); printf("speculated 5%k\n", ustack()); }
pid$target:a.out:keep:entry /arg0 == 6/ { @undrained[ustack()] = count(); }
pid$target:a.out:juggle:entry /hand[turn] != 0/ { hand[turn + 1] = hand[turn]; hand[turn++] = 0; }

pid$target:a.out:recall:entry {
    printf("global 0%k\nthread 1%k\nelement 2%k\n", global, self->stack, element[7]);
    printf("own_element 3%k\n", self->element[7]);
}
pid$target:a.out:recall:entry { commit(later); }
END { printf("juggled 4%k\n", hand[turn]); printa("aggregated 6%k %@d\n", @undrained); }
"""


def routes(output, label):
    """For each stack printed after the label: the number beside it, and the one that it spells."""
    found = re.findall(rf"^{label} (\d+)\n((?:\S+`.*\n)*)", output, re.M)
    turns = [(number, re.findall(r"`(left|right)\b", stack)) for number, stack in found]
    return [
        (int(number), int("".join("01"[turn == "left"] for turn in each), 2) if each else None)
        for number, each in turns
    ]


def call(target, function, first, count):
    target.stdin.write(f"{function} {first} {count}\n")
    target.stdin.flush()


def await_ticks(tracer, count):
    ticks = tracer.out.count("tick\n")
    wait_until(lambda: tracer.out.count("tick\n") >= ticks + count, "ticks")


def trace(target, script, *options):
    limit = f"-xmaxstacks={MOST}"
    return Tracer(
        "-q", "-xrawstacks", limit, *options, "-n", script, "-p", target.pid, ready="live"
    )


def test_many_times_maxstacks_pass_and_those_that_are_held_stay(build, spawn):
    target = spawn(build(ROUTES, "-O2"))
    with trace(target, SCRIPT) as tracer:
        call(target, "keep", 0, len(HOLDERS))
        for first in range(0, BATCH * BATCHES, BATCH):
            call(target, "mark", first, BATCH)
            wait_until(lambda: tracer.out.count("marked") == first + BATCH)  # noqa: B023
            await_ticks(tracer, 4)
        call(target, "recall", 0, 1)
        tracer.wait_for("speculated")
        result = tracer.interrupt()

    assert result.err == ""
    assert sorted(routes(result.out, "marked")) == [(n, n) for n in range(BATCH * BATCHES)]
    assert [routes(result.out, name) for name in HOLDERS] == [[(n, n)] for n in range(len(HOLDERS))]


@pytest.mark.parametrize("policy", ["switch", "ring"])
def test_records_in_flight_keep_their_stacks(build, spawn, policy):
    """The same routes come again and again, so walks keep finding what is about to be freed."""
    script = r"""
        pid$target:a.out:mark:entry { printf("marked %d%k\n", arg0, ustack()); }
        pid$target:a.out:recall:entry { exit(0); }
    """
    target = spawn(build(ROUTES, "-O2"))
    options = ["-xrawstacks", f"-xmaxstacks={MOST}", f"-xbufpolicy={policy}", "-xswitchrate=1ms"]
    with Tracer(*options, "-n", script, "-p", target.pid) as tracer:
        for _ in range(40):
            call(target, "mark", 0, MOST - 1)
        call(target, "recall", 0, 1)
        result = tracer.finish()

    found = routes(re.sub(r"(?m)^.*marked", "marked", result.out), "marked")
    assert "drop" not in result.err
    assert found == [(n, n) for n in range(MOST - 1)] * 40


@pytest.mark.parametrize("flags", [(), ("-xnolazy",)])
def test_thousands_of_stacks_in_one_drain_each_keep_their_own_frames(build, spawn, flags):
    """More than one call of the kernel gathers, and each stack is a chain of chunks."""
    script = r"""
        pid$target:a.out:mark:entry { @[arg0, ustack()] = count(); }
        pid$target:a.out:recall:entry { printa("marked %d%k %@d\n", @); exit(0); }
    """
    target, count = spawn(build(ROUTES, "-O2")), 5000
    with Tracer("-xaggrate=1h", *flags, "-n", script, "-p", target.pid) as tracer:
        call(target, "mark", 0, count)
        call(target, "recall", 0, 1)
        result = tracer.finish()

    found = routes(re.sub(r"(?m)^(?:.*(?=marked)| +)", "", result.out), "marked")
    assert sorted(found) == [(n, n) for n in range(count)]
