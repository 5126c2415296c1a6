"""What :save writes is a script that dtl takes, whichever clauses were dropped."""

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
