"""Clauses come and go while the others run on."""

import os

import pytest

import dtl
from tests.support.running import wait_until
from tests.support.worker import ENTRY

pytestmark = pytest.mark.kernel


def add(session, text, **how):
    return [clause.id for clause in session.apply(session.prepare(text, **how))]


def value(session, name):
    found = session.aggregations().get(name)
    return found.rows[0].value if found and found.rows else 0


def texts(session):
    return [event.text for event in session.poll(0) if isinstance(event, dtl.Record)]


def test_no_hit_is_lost_or_doubled_across_changes(worker):
    target = worker(4)
    with dtl.Session(pid=target.pid, editable=True) as session:
        add(session, ENTRY + "{ @calls = count(); }")
        add(session, "syscall::getppid:entry /pid == $target/ { @syscalls = count(); }")
        # A target that yields the CPU is often preempted between two generations' programs.
        os.setpriority(os.PRIO_PROCESS, target.pid, 10)
        target.tell("spin")
        for _ in range(4):
            session.remove(add(session, "pid$target:a.out:work:return { @extra = count(); }"))
        total = target.ask()
        assert value(session, "@calls") == value(session, "@syscalls") == total
        assert 0 < value(session, "@extra") < total
        assert session.stats().drops == {}
        hits = {
            p.name: each.total
            for p, each in session.stats().by_probe.items()
            if p.scope.is_user_code
        }
        assert hits == {"entry": total, "return": value(session, "@extra")}


def test_variables_keep_their_values_and_begin_runs_once(worker):
    target = worker()
    with dtl.Session(pid=target.pid, editable=True) as session:
        add(session, 'BEGIN { calls = 100; seen["x"] = 7; printf("first"); }')
        counter = add(session, ENTRY + "{ calls++; }")
        target.ask(5)
        add(session, ENTRY + "{ calls += 10; }", replacing=counter)
        target.ask(2)
        add(session, 'BEGIN { printf("%d %d", calls, seen["x"]); }')
        assert texts(session) == ["first", "125 7"]


def test_a_change_that_fails_changes_nothing(worker):
    target = worker()
    with dtl.Session(ENTRY + "{ @a = count(); }", pid=target.pid, editable=True) as session:
        with pytest.raises(dtl.DtlError, match="@a"):
            session.prepare("BEGIN { fresh = 1; @a[1] = sum(2); }")
        stale = session.prepare("BEGIN { other = 1; }")
        add(session, 'BEGIN { fresh = "now a string"; }')
        with pytest.raises(dtl.DtlError, match="prepare it again"):
            session.apply(stale)
        with pytest.raises(dtl.DtlError, match="fixed once tracing starts"):
            session.set_option("strsize", "8")
        assert target.ask(3) == value(session, "@a")


def test_an_aggregation_can_be_forgotten_and_take_other_keys():
    with dtl.Session(editable=True) as session:
        session.remove(add(session, "BEGIN { @a = sum(5); }"))
        session.forget("@a")
        add(session, 'BEGIN { @a["key"] = count(); }')
        assert session.aggregations()["@a"].rows == ((("key",), 1),)


def test_clauses_follow_a_new_target_and_ticks_go_on(worker):
    first, second = worker(), worker()
    untraced = first.code()
    script = ENTRY + "/pid == $target/ { @calls = count(); } tick-5ms { @ticks = count(); }"
    with dtl.Session(script, pid=first.pid, editable=True) as session:
        first.ask(3)
        session.detach()
        wait_until(lambda: first.code() == untraced, "the first target's code to be restored")
        session.attach(second.pid)
        first.ask(100)
        second.ask(4)
        second.end()
        session.poll()
        ticks = value(session, "@ticks")
        wait_until(lambda: value(session, "@ticks") > ticks, "another tick")
        assert not session.finished
        assert value(session, "@calls") == 7


def test_sizes_can_be_set_until_the_first_clause():
    with dtl.Session(editable=True) as session:
        assert (session.poll(0), session.aggregations()) == ([], {})
        session.set_option("strsize", "3")
        add(session, '#pragma D option bufsize=1m\nBEGIN { printf("%s", "abcdef"); }')
        assert texts(session) == ["abc"]


def test_only_an_editable_session_can_be_changed():
    with dtl.Session("BEGIN {}") as session, pytest.raises(dtl.DtlError, match="editable"):
        add(session, "END {}")
