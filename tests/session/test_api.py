"""The Python API, as docs/api.md describes it."""

import gc
import os
import re
import threading
from pathlib import Path

import pytest

import dtl
from tests.support.worker import ENTRY

PAGE = (Path(__file__).parents[2] / "docs/api.md").read_text()
kernel = pytest.mark.kernel


def test_the_page_lists_exactly_the_public_names():
    assert sorted(re.findall(r"^\| `(\w+)` \|", PAGE, re.M)) == sorted(dtl.__all__)
    assert all(getattr(dtl, name).__name__ == name for name in dtl.__all__)


def test_the_page_names_only_members_that_exist():
    members = re.findall(r"^\| `session\.(\w+)", PAGE, re.M)
    session = dtl.Session()
    assert len(members) > 5
    assert [name for name in members if not hasattr(session, name)] == []
    session.close()


@kernel
def test_the_pages_example_runs(capsys):
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], {})
    assert re.search(r"^ *\d+ .*malloc", capsys.readouterr().out, re.M)


@kernel
def test_records_come_as_they_happen_and_aggregations_are_values(worker):
    target = worker()
    script = ENTRY + '{ printf("%d %s", arg0, probefunc); @[execname, ustack()] = count(); }'
    with dtl.Session(script, pid=target.pid) as session:
        events = iter(session)
        target.ask(3)
        records = [next(events) for _ in range(3)]
        assert [record.items[0].values for record in records] == [(n, "work") for n in range(3)]
        assert records[2].text == "2 work"
        assert records[0].probe == (f"pid{target.pid}", "worker", "work", "entry")
        (row,) = session.aggregations()["@"].rows
        name, stack = row.keys
        assert (name, row.value) == ("worker", 3)
        assert isinstance(stack, tuple)
        assert [frame.function for frame in stack[:3]] == ["work", "run", "start_thread"]
        target.ask(2)
        target.end()
        rest = list(events)
    assert [row.value for e in rest if isinstance(e, dtl.Aggregation) for row in e.rows] == [5]
    assert dtl.Notice(f"pid {target.pid} has exited") in rest


@kernel
def test_a_command_arguments_options_and_the_exit_status():
    script = "pid$target:libc:exit:entry { trace($$1); exit(arg0 + $2); }"
    options = {"strsize": 4, "quiet": True}
    with dtl.Session(script, command=["false"], args=["abcdefg", 40], options=options) as session:
        texts = [event.text for event in session if isinstance(event, dtl.Record)]
    assert "".join(texts) == "abcd"
    assert session.exit_status == 41


@kernel
def test_two_sessions_on_one_process_are_independent(worker):
    target = worker(2)
    with dtl.Session(ENTRY + "{ @ = count(); }", pid=target.pid) as outer:
        target.ask(100)
        with dtl.Session(ENTRY + "{ @ = sum(10); }", pid=target.pid) as inner:
            target.ask(100)
            assert inner.aggregations()["@"].rows[0].value == 2000
        total = target.ask(100)
        assert outer.aggregations()["@"].rows[0].value == total == 600


@kernel
def test_leaving_releases_everything(worker):
    target = worker()
    untraced = target.code()
    script = ENTRY + "{ @[ustack()] = count(); self->n++; } tick-1ms { n++; }"

    def run():
        with dtl.Session(script, pid=target.pid) as session:
            assert target.code() != untraced
            target.ask(5)
            session.wait(timeout=0.3)
        with dtl.Session(script.replace("a.out:work", "libc:exit"), command="sleep 100") as session:
            (child,) = session.targets
        assert not os.path.exists(f"/proc/{child}")
        gc.collect()
        mapped = Path("/proc/self/maps").read_text().count("bpf-map")
        return len(os.listdir("/proc/self/fd")), threading.active_count(), mapped

    assert run() == run()
    assert run()[2] == 0
    assert target.code() == untraced


@kernel
def test_a_failed_start_leaves_no_command_behind():
    session = dtl.Session("pid$target:libc:mallco:entry {}", command="sleep 100")
    with pytest.raises(dtl.DtlError, match="malloc"), session:
        pass
    assert Path(f"/proc/self/task/{os.getpid()}/children").read_text() == ""
    assert session.targets == []


def test_misuse_is_an_error_with_a_cause():
    with pytest.raises(dtl.DtlError, match="did you mean bufsize"):
        dtl.Session("BEGIN {}", options={"bufsiz": 1})
    with pytest.raises(dtl.DtlError, match="No such file"):
        dtl.Session(Path("/nonexistent.d"))
    with pytest.raises(dtl.DtlError, match="`with` statement"):
        dtl.Session("BEGIN {}").poll()
