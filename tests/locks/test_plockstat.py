"""plockstat, against a program that takes each kind of lock in a known order."""

import errno
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from tests.support.running import OWN_PID_NAMESPACE, dtl

pytestmark = pytest.mark.kernel

SOURCE = Path(__file__).with_name("programs") / "pthreads.c"
SCRIPT = r"""
plockstat$target:::mutex-block { self->since = timestamp; printf("%p mutex-block\n", arg0); }
plockstat$target:::mutex-blocked /timestamp - self->since >= 20000000/
{ printf("%p long\n", arg0); }
plockstat$target:::mutex-acquire, plockstat$target:::mutex-release,
plockstat$target:::mutex-blocked, plockstat$target:::mutex-error, plockstat$target:::rw-acquire,
plockstat$target:::rw-release, plockstat$target:::rw-block
{
    printf("%p %s %d\n", args[0], probename, args[1]);
}
plockstat$target:::rw-blocked, plockstat$target:::rw-error
{
    printf("%p %s %d %d\n", arg0, probename, arg1, arg2);
}
plockstat$target:::rw-block, plockstat$target:::rw-acquire { @[ustack()] = count(); }
pid$target::pthread_mutex_lock:entry, pid$target::pthread_mutex_lock:return
{
    @calls[probename] = count();
}
END { printa("calls %s %@d\n", @calls); }
"""
TAKEN, GIVEN = "mutex-acquire 0", "mutex-release 0"


@pytest.fixture(scope="module", params=["-pie", "-static"])
def result(request, build):
    program = build(SOURCE, "-O2", "-pthread", request.param)
    return dtl("-qn", SCRIPT, "-c", program, prefix=OWN_PID_NAMESPACE)


@pytest.fixture(scope="module")
def events(result):
    """By the name of each lock, what fired for it, in order."""
    names = {address[2:]: name for name, address in map(str.split, result.err.splitlines())}
    found = defaultdict(list)
    for address, _, event in (line.partition(" ") for line in result.lines):
        if event != "long" or names.get(address) in ("contended", "inheriting"):
            found[names.get(address)].append(event)
    return found


def test_a_try_that_fails_is_silent_and_a_timeout_is_an_error(events):
    timeout = ["mutex-block", "mutex-blocked 0", f"mutex-error {errno.ETIMEDOUT}"]
    assert events["plain"] == [TAKEN, *timeout, GIVEN, TAKEN, GIVEN]


def test_recursion_is_marked(events):
    assert events["recursive"] == [TAKEN, "mutex-acquire 1", "mutex-release 1", GIVEN]


def test_a_refused_unlock_is_no_release(events):
    refused, deadlock = (f"mutex-error {number}" for number in (errno.EPERM, errno.EDEADLK))
    assert events["checked"] == [refused, TAKEN, deadlock, GIVEN]


def test_a_wait_for_a_condition_gives_up_its_mutex_and_is_no_block(events):
    assert events["guard"] == [TAKEN, GIVEN, TAKEN, GIVEN]


@pytest.mark.parametrize("lock", ["contended", "inheriting"])
def test_a_planted_wait(events, lock):
    assert events[lock] == [TAKEN, "mutex-block", GIVEN, "long", "mutex-blocked 1", TAKEN, GIVEN]


def test_the_heir_of_a_dead_owner_has_the_mutex(events):
    assert events["robust"] == [TAKEN, TAKEN, GIVEN]


def test_readers_and_writers(events, result):
    writer = ["rw-acquire 1", f"rw-error 1 {errno.EDEADLK}", "rw-block 0", "rw-release 1"]
    assert events["shared"] == [*writer, "rw-blocked 0 1", "rw-acquire 0", "rw-release 0"]
    stacks = result.stacks.items()
    assert sum(n for frames, n in stacks if any("want_to_read" in each for each in frames)) == 2


def test_threads_that_compete_hold_the_mutex_in_turn(events):
    assert [each for each in events["busy"] if "block" not in each] == [TAKEN, GIVEN] * 1500
    counts = Counter(events["busy"])
    assert counts["mutex-block"] == counts["mutex-blocked 1"]


def test_pid_probes_on_the_same_functions_are_undisturbed(result):
    calls = dict(line.split()[1:] for line in result.lines if line.startswith("calls"))
    assert int(calls["entry"]) == int(calls["return"]) > 1500


def test_musls_functions_that_call_one_another_fire_once(build):
    source = r"""
        #include <pthread.h>
        #include <stdio.h>
        pthread_mutex_t lock;
        pthread_cond_t condition;
        int main() {
            struct timespec past = {1};
            fprintf(stderr, "%lx", &lock);
            pthread_mutex_lock(&lock);
            pthread_mutex_timedlock(&lock, &past);
            pthread_cond_timedwait(&condition, &lock, &past);
            pthread_mutex_unlock(&lock);
        }
    """
    script = r'plockstat$target:::mutex-* { printf("%x %s\n", arg0, probename); }'
    result = dtl("-qn", script, "-c", build(source, "-w", compiler="musl-gcc"))
    fired = [line.split("-")[1] for line in result.lines if line.split()[0] in result.err.split()]
    assert fired == ["acquire", "error", "release", "acquire", "release"]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("plockstat$target:::mutex-spin", "mutex-spin is left out on Linux"),
        ("plockstat$target:::mutex-acquire { trace(arg2); }", "keeps no count of its spins"),
        ("plockstat:::mutex-block", "name the process too"),
    ],
)
def test_what_linux_cannot_give_is_refused(build, script, message):
    program = build(SOURCE, "-O2", "-pthread", "-pie")
    assert message in dtl("-n", script, "-c", program, status=1).err
