"""Packed keys against a plain dictionary of printed lines."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from dtl.abi.layout import Field, Kind, Shape
from dtl.config.options import Options
from dtl.model.frames import Frame, FrameKind, Stack
from dtl.results import totals as module
from dtl.results.events import Delta
from dtl.results.naming import Namer
from dtl.results.totals import Tidier, Totals, in_slices, snapshot

SHAPE = Shape("@", "sum", (Field(Kind.USER_STACK), Field(Kind.INTEGER)))
ROWS = st.lists(
    st.tuples(
        st.lists(st.integers(0, 600), max_size=4).map(tuple), st.integers(-2, 2), st.integers(0, 2)
    )
)


class Names:
    """Two addresses in a row give frames that differ, but print the same."""

    symbol = str

    def packed(self, raw, packer):
        return packer.pack(self.stack(raw))

    def stack(self, raw):
        return Stack(Frame(FrameKind.INLINED, "prog", n, f"f{n // 2}") for n in raw)


@given(st.lists(ROWS, max_size=4), st.booleans())
def test_rows_merge_and_sort_as_they_print_however_often_the_table_is_tidied(batches, reverse):
    namer, wanted, first = Namer(Names()), Counter(), {}
    totals, tidier = Totals(SHAPE, namer), Tidier(namer)
    for batch in batches:
        totals.receive(Delta(SHAPE, 0, [((s, n), (v,)) for s, n, v in batch], is_settled=True))
        tidier._limit = 0
        tidier.tidy([totals])
        for raw, number, value in batch:
            key = tuple(map(str, Names().stack(raw))), number % 2**64
            wanted[key] += value
            first.setdefault(key, (Names().stack(raw), number))
    options = Options(aggsortrev=reverse)
    order = sorted(wanted, key=lambda key: (wanted[key], key), reverse=reverse)
    rows = snapshot([totals], options)[0].rows
    assert list(rows) == [(first[key], wanted[key]) for key in order]
    assert [row for part in in_slices(totals, options) for row in part.rows] == list(rows)


def test_frames_that_no_row_holds_are_dropped():
    namer = Namer(Names())
    totals, tidier = Totals(SHAPE, namer), Tidier(namer)
    for start in range(0, 4 * module._FEW_FRAMES, 1000):
        tidier.tidy([totals])
        totals.truncate(0)
        totals.receive(Delta(SHAPE, 0, [((range(start, start + 1000), 0), (1,))], is_settled=True))
    assert len(namer.frames) < 2 * module._FEW_FRAMES
