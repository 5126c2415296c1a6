"""Completion of lines and variables, and :source."""

import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from dtl.base.errors import DtlError
from dtl.repl.catalog import Catalog
from dtl.repl.commands import COMMANDS
from dtl.repl.completion import Suggester
from dtl.repl.worksheet import Worksheet
from dtl.session import Session
from dtl.tools.source import source_listing
from tests.lines.support import LEDGER, ledger, line_of, placed

pytestmark = pytest.mark.kernel

POSTING = line_of(LEDGER, "posting")


@pytest.fixture(scope="module")
def session(build):
    with Session(editable=True) as opened:
        opened.run([str(ledger(build))])
        yield opened


@pytest.mark.parametrize(
    ("typed", "first", "note"),
    [
        ("lin", "line$target", "source"),
        ("line$target:a.", "a.out", "ledger"),
        ("line$target:a.out:led", "ledger.cc", "ledger"),
        (f"line$target:a.out:ledger.cc:{POSTING}", str(POSTING), "use(subtotal);"),
        ("<posting> /locals->sub", "subtotal", "long"),
        ("<posting> { trace(locals->this->bal", "balance", "long"),
        ("pid$target:a.out:by_value:entry { trace(locals->pair.s", "second", "long"),
        ("<posting> { print(loc", "locals", "locals"),
        (":source ledg", "ledger.cc", ""),
        (f":source ledger.cc:{POSTING}", str(POSTING), "use(subtotal);"),
    ],
)
def test_the_first_offer(session, typed, first, note):
    suggester = Suggester(Catalog(session, Worksheet(session)), COMMANDS)
    tab = CompleteEvent(completion_requested=True)
    offer = next(suggester.get_completions(Document(placed(typed)), tab))
    assert offer.text == first and note in offer.display_meta_text


def test_source_marks_just_the_lines_that_have_probes(session):
    rows = list(source_listing(session.context, f"a.out:ledger.cc:{POSTING}", coloured=False))
    marked = {int(row[4:].split()[0]) for row in rows[1:-1] if row[3] == "*"}
    probes = {int(probe.name) for _, probe in session.probes("line$target:a.out:ledger.cc:")}

    assert marked == probes & set(range(POSTING - 10, POSTING + 11))
    assert next(row for row in rows if row.startswith("=>")).endswith("// posting")


@pytest.mark.parametrize(
    ("place", "words"),
    [("leger.cc:3", "did you mean"), ("ledger.cc:999", "no line"), (":", "main.c")],
)
def test_source_of_no_such_place(session, place, words):
    with pytest.raises(DtlError, match=words):
        list(source_listing(session.context, place, coloured=False))
