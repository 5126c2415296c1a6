"""What :save writes is a script that dtl takes, whichever clauses were dropped."""

from pathlib import Path

import pytest

from dtl.repl.worksheet import Worksheet
from dtl.session import Session
from tests.support.running import dtl

pytestmark = pytest.mark.kernel

DROPPED = """
    struct point { int x, y; };
    struct point origin;
    BEGIN {
        @ = count();
        @keyed[execname, (char)1, curthread, ustack(), stack(), origin] = avg(1);
        @named[ufunc(0), umod(0), uaddr(0), func(0), mod(0)] = quantize(1);
        @linear = lquantize(1, -10, 25, 10);
        @log = llquantize(1, 10, 1, 3, 20);
        @refilled[1] = sum(1);
        self->where = ustack();
        this->symbol = ufunc(0);
        seen[ustack()] = "yes";
        plain = 1;
    }
"""
KEPT = """
    BEGIN {
        printa(@); printa(@keyed); printa(@named); clear(@linear); trunc(@log); printa(@refilled);
        @refilled[7] = sum(5);
        @linear = lquantize(1, -10, 25, 10);
        @stacks[self->where, this->symbol] = count();
        @own /* its first use */ [seen[ustack()], plain] = count();
        printa("%d: %@d\\n", @refilled);
        exit(0);
    }
"""


def test_what_a_dropped_clause_declared_is_still_declared(tmp_path):
    with Session(editable=True) as session:
        worksheet = Worksheet(session)
        dropped = worksheet.apply(session.prepare(DROPPED), DROPPED)
        worksheet.apply(session.prepare(KEPT), KEPT)
        assert "Never runs" not in worksheet.script()
        worksheet.drop(dropped)
        script = worksheet.script()
    assert "declares @own" not in script and "declares @stacks" not in script
    (tmp_path / "saved.d").write_text(script)
    assert dtl("-qs", tmp_path / "saved.d").lines[0] == "7: 5"


def test_a_variable_keeps_a_type_of_the_targets(build, tmp_path):
    command = f"{build(Path(__file__).with_name('programs') / 'shop.c', '-O0', '-g')} 3"
    entry = """pid$target:a.out:take_order:entry {
        this->order = args[0];
        if (pid) { self->customer = this->order->customer; }
        thread = curthread;
    }"""
    leaving = "pid$target:a.out:take_order:return { @ = max(self->customer->visits + !thread); }"
    with Session(editable=True) as session:
        session.run(command)
        worksheet = Worksheet(session)
        (first,) = worksheet.apply(session.prepare(entry), entry)
        worksheet.apply(session.prepare(leaving), leaving)
        (edited,) = worksheet.apply(session.prepare(entry, replacing=[first.id]), entry, first)
        (tmp_path / "edited.d").write_text(worksheet.script())
        worksheet.drop([edited])
        (tmp_path / "dropped.d").write_text(worksheet.script())
    assert dtl("-qs", tmp_path / "edited.d", "-c", command).lines[-1] == "3"
    dtl("-es", tmp_path / "dropped.d", "-c", command)
