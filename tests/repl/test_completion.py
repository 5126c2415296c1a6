"""Completion against a real target."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from dtl.repl.catalog import Catalog
from dtl.repl.commands import COMMANDS
from dtl.repl.completion import Suggester
from dtl.repl.highlight import highlighted
from dtl.repl.worksheet import Worksheet
from dtl.session import Session

pytestmark = pytest.mark.kernel

ROOT = Path(__file__).parents[2]
SCRIPT = """
    struct point { int x, y; };
    self struct point *where;
    BEGIN { started = timestamp; @sizes[1] = quantize(2); }
"""


@pytest.fixture(scope="module")
def offers(build):
    program = build(ROOT / "tests/repl/programs/shop.c", "-g", "-Wl,--no-as-needed", "-lstdc++")
    with Session(editable=True) as session:
        session.run([str(program)])
        worksheet = Worksheet(session)
        worksheet.apply(session.prepare(SCRIPT), SCRIPT)
        catalog = Catalog(session, worksheet)
        catalog.load()
        suggester = Suggester(catalog, COMMANDS)
        tab = CompleteEvent(completion_requested=True)
        yield lambda text: list(suggester.get_completions(Document(text), tab))


@pytest.mark.parametrize(
    ("typed", "first", "note"),
    [
        ("pi", "pid$target", "functions"),
        ("libstd", "libstdcxx$target", "USDT"),
        ("libstdcxx$target:::th", "throw", ""),
        ("syscall::opena", "openat", ""),
        ("wat", "watch$target", "variables"),
        ("watch$target:a.out:tak", "taken", "shop"),
        ("watch$target:a.out:taken:a", "access", "read"),
        ("sched:::off", "off-cpu", ""),
        ("pid$target:libc", "libc.so.6", "/libc.so.6"),
        ("pid$target:libc:mall", "malloc", "libc.so.6"),
        ("pid$target::take_", "take_order", "shop"),
        ("pid$target:libc:pthmutlock", "pthread_mutex_lock", ""),
        ('pid$target:libstdc++:"std::locale::clas', '"std::locale::classic"', ""),
        ("pid$target:a.out:serve:r", "return", "arg1"),
        ("pid$target:a.out:serve:0", "0", "p"),  # push, or stp
        ("BEGIN { x = subs", "substr", "string substr(string, int"),
        ("BEGIN /star", "started", "int64_t"),
        ("BEGIN { @s", "@sizes", "quantize"),
        ("BEGIN { @fresh = count(); printa(@f", "@fresh", ""),
        ("BEGIN { @a = l", "llquantize", "llquantize("),
        ("BEGIN { this->size = 1; trace(this->", "size", ""),
        ("BEGIN { self->w", "where", "struct point *"),
        ("BEGIN { self->where->", "x", "int"),
        ("BEGIN { curpsinfo->pr_psa", "pr_psargs", ""),
        ("pid$target:a.out:take_order:entry /args[0]->customer->n", "name", "char *"),
        ("#pragma D option rawst", "rawstacks", "False"),
        (":fl", ":flame", "flame graph"),
        (":top ", "@sizes", ""),
        (":edit ", "1", "BEGIN {"),
        (":set ustackf", "ustackframes", "100"),
        (":dis libc`mall", "malloc", ""),
        (":probes pid$target:a.o", "a.out", "shop"),
        (f":load {ROOT}/examples/lea", f"{ROOT}/examples/leaks.d", ""),
    ],
)
def test_the_first_offer(offers, typed, first, note):
    offer = offers(typed)[0]
    assert offer.text == first
    assert note in offer.display_meta_text


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.d")), ids=lambda path: path.name)
def test_every_prefix_of_an_example(offers, example):
    """Nothing fails, and a built-in or an aggregating function is offered where it is used."""
    text = example.read_text()
    for end in range(len(text) + 1):
        prefix = text[:end]
        found = offers(prefix)
        assert all(-end <= offer.start_position <= 0 for offer in found)
        assert "".join(part for _, part in highlighted(prefix)) == prefix
        for name in ("ustack(", "count(", "sum(", "quantize(", "printa(", "copyinstr("):
            if text.startswith(name, end - 2):
                assert name[:-1] in [offer.text for offer in found]


PIECES = st.sampled_from(
    [
        *("pid$target", "pid0", "pid" + "9" * 30, "syscall", "x$target", "a.out", "serve", "-"),
        *("args[0]", "args[99]", "self", "->", ":dis ", ":load ", ":probes ", "@", "entry", "é"),
        *':::{}[]()/"`*,.~ \0\n',
    ]
)


@given(st.lists(PIECES, max_size=9).map("".join))
def test_no_text_makes_completion_fail(offers, text):
    assert all(offer.text.isprintable() for offer in offers(text))


def test_the_manual_lists_every_command():
    manual = (ROOT / "docs/repl.md").read_text()
    for name, command in COMMANDS.items():
        assert f"| `{f'{name} {command.operands}'.strip()}` |" in manual
