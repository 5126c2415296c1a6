"""Uses every name that the first release's docs/api.md gave: first_release.py TARGET

Such programs must keep working, so this one is never changed to suit dtl.
TARGET is first_release.c, built with -O2 -g.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import dtl

TARGET = sys.argv[1]
WORK = "pid$target:a.out:work:entry"


def values():
    script = f"""
    BEGIN {{ printf("%d %s\\n", $1, "\\377"); }}
    {WORK} {{ @stacks[ustack()] = count(); @sizes = quantize(arg0); @in[ufunc(ucaller)] = sum(1) }}
    {WORK} /arg0 == 4/ {{ trace(1 / (arg0 - 4)); }}
    END {{ exit(3); }}
    """
    named = dtl.Script(text=script, name="values.d")
    with dtl.Session(named, command=[TARGET, "5"], args=["7"], options={"lines": True}) as session:
        events = list(session)
        totals = session.aggregations()
        assert (session.finished, session.exit_status, list(session.targets)) == (True, 3, [])

    record = next(event for event in events if not isinstance(event, dtl.Notice))
    assert isinstance(record, dtl.Record)
    cpu, probe_id, probe, (item,) = record.cpu, record.probe_id, record.probe, record.items
    assert cpu >= 0 and probe_id == 1
    assert isinstance(probe, dtl.ProbeName) and isinstance(item, dtl.Item)
    assert (probe.provider, probe.module, probe.function, probe.name) == tuple(probe)
    assert tuple(probe) == ("dtrace", "", "", "BEGIN")
    assert (item.action, tuple(item.values)) == ("printf", (7, "\udcff"))
    assert item.text == record.text == "7 \udcff\n"

    (fault,) = (event for event in events if isinstance(event, dtl.Fault))
    assert (fault.probe.function, fault.source, fault.line) == ("work", "values.d", 4)
    assert "zero" in fault.message

    assert {event.name for event in events if isinstance(event, dtl.Aggregation)} == set(totals)
    sizes = totals["@sizes"]
    assert (sizes.name, sizes.function) == ("@sizes", "quantize")
    (row,) = sizes.rows
    assert isinstance(row, dtl.Row) and row.keys == () and isinstance(row.value, dtl.Histogram)
    assert row.value.total == 5
    assert all(isinstance(bucket, dtl.Bucket) for bucket in row.value.buckets)
    filled = [(b.label, b.low, b.high, b.hits) for b in row.value.buckets if b.hits]
    assert filled == [("0", 0, 0, 1), ("1", 1, 1, 1), ("2", 2, 3, 2), ("4", 4, 7, 1)]

    (((symbol,), count),) = totals["@in"].rows
    assert isinstance(symbol, dtl.Symbol) and symbol.text.endswith("`main") and count == 5

    (((stack,), _),) = totals["@stacks"].rows
    assert isinstance(stack, dtl.Stack) and isinstance(stack, tuple)
    kinds = dtl.FrameKind
    assert [(frame.function, frame.kind) for frame in stack[:4]] == [
        ("work", kinds.REAL),
        ("jumps", kinds.TAIL_CALL),
        ("inlined", kinds.INLINED),
        ("main", kinds.REAL),
    ]
    top = stack[0]
    assert isinstance(top, dtl.Frame) and top.address > 0
    assert (top.module, top.offset, top.line) == (Path(TARGET).name, 0, 4)
    assert top.file.endswith("first_release.c") and "work" in top.name
    assert str(top).startswith(f"{top.module}`work")
    assert {kinds.GUESSED, kinds.UNKNOWN_TAIL_CALLS, kinds.END}.isdisjoint(f.kind for f in stack)
    assert not top.reason


def losses():
    script = f"{WORK} {{ trace(arg0); }}"
    with dtl.Session(script, command=f"'{TARGET}' 20000", options={"bufsize": "4k"}) as session:
        events = list(session)
    drops = [event for event in events if isinstance(event, dtl.Drop)]
    kept = sum(isinstance(event, dtl.Record) for event in events)
    assert drops and kept + sum(drop.lost for drop in drops) == 20000
    assert drops[0].kind and "bufsize" in drops[0].message


def warnings():
    script, heard = "pid$target:a.out:inlined:entry { exit(0); }", []
    with dtl.Session(script, command=[TARGET, "1"]) as session:
        notices = [event.message for event in session if isinstance(event, dtl.Notice)]
    with dtl.Session(script, command=[TARGET, "1"], warn=heard.append) as session:
        assert dtl.Notice(message=notices[0]) not in list(session)
    assert "inlined" in notices[0] and heard == notices[:1]


def scripts():
    with tempfile.NamedTemporaryFile("w", suffix=".d") as file:
        print("BEGIN { n++; }", file=file, flush=True)
        read = dtl.Script.read(file.name)
        assert (read.text, read.name) == ("BEGIN { n++; }\n", file.name)
        with dtl.Session([Path(file.name), read, "BEGIN { exit(n); }"]) as session:
            assert session.wait() == 2
    with dtl.Session("BEGIN { n = 1; }") as session:
        assert session.wait(timeout=0.05) is None
    try:
        with dtl.Session(dtl.Script("BEGIN { trace(nothing); }", "wrong.d")):
            sys.exit("a wrong script ran")
    except dtl.DtlError as error:
        assert "wrong.d" in str(error) and "nothing" in str(error)


def editing():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    one, two = (subprocess.Popen([TARGET], **pipes) for _ in range(2))

    def counted(*targets):
        for target in targets:
            target.stdin.write(b".")
            target.stdout.read(1)
        return [tuple(row) for row in session.aggregations()["@n"].rows]

    assert one.stdout.read(1) + two.stdout.read(1) == b".."
    with dtl.Session("BEGIN { n = 0; }", pid=[one.pid], editable=True) as session:
        change = session.prepare(f"{WORK} {{ @n = count(); }}")
        assert change.probe_count == 1
        (clause,) = session.apply(change)
        assert counted(one, two) == [((), 1)]
        session.attach(two.pid)
        assert sorted(session.targets) == sorted([one.pid, two.pid])
        assert counted(one, two) == [((), 3)]
        session.clear("@n")
        (clause,) = session.apply(
            session.prepare(f"{WORK} {{ @n = count(); }}", replacing=[clause.id])
        )
        assert counted(one) == [((), 1)]
        session.remove([clause.id])
        assert counted(one) == [((), 1)]
        session.forget("@n")
        session.apply(session.prepare(f'{WORK} {{ @n["key"] = count(); }}', replacing=()))
        assert counted(two) == [(("key",), 1)]
        session.detach()
        assert not session.targets and counted(one, two) == [(("key",), 1)]
        assert isinstance(session.poll(0), list) and not session.finished
        session.stop()
        while not session.finished:
            session.poll(timeout=1)
    for target in (one, two):
        target.stdin.close()
        assert target.wait() == 0


for part in (values, losses, warnings, scripts, editing):
    part()
    print(part.__name__)
