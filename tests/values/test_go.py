"""Go's strings, slices, arrays, interfaces and results, in the oldest release and the newest."""

import re

import pytest

from tests.support.toolchains import go_build
from tests.values.support import PROGRAMS, at, printing, squeezed, trace

pytestmark = pytest.mark.kernel

VISIT = "main.visit:entry"
LIKE_THE_PROGRAM = at(
    VISIT,
    strings="""this->shop = args[0];
        printf("[%s] %s %s %d %c %s", this->shop.Empty, this->shop->Name, this->shop.Colour,
            lengthof(this->shop.Huge), this->shop.Name[1], this->shop.Bytes)""",
    lengths="""printf("%d %d %d %d", lengthof(this->shop.None), lengthof(this->shop.Many),
        lengthof(this->shop.Items), lengthof(this->shop.Triple) * lengthof(this->shop.Stock))""",
    elements="""printf("%d %s %d %s %d %s", this->shop.Numbers[1], this->shop.Words[1],
        this->shop.Grid[2][0], this->shop.Items[1].Name, this->shop.Triple[2],
        this->shop.Names[1])""",
    pointers="""printf("%s %d %d", this->shop.Best.Name, this->shop->Ring->Next->Number,
        this->shop.Serial)""",
    interfaces="""printf("%s %s %s %s %s", typeof(this->shop.Fine), typeof(this->shop.Failed),
        typeof(this->shop.Anything), typeof(this->shop.Number), typeof(this->shop.Nil))""",
    nil="""printf("%d %d %d %d", this->shop.Fine == NULL, this->shop.Failed && 1, !this->shop.None,
        this->shop.Numbers == NULL)""",
    floats='printf("%.3f %g", this->shop.Ratio, this->shop.Items[1].Price)',
    globals="""printf("%s %d %s", a.out`motto, a.out`totals[1], typeof(a.out`lastError))""",
)
LOOKUP = 'printf("[%s] %d %s", args[1], args[2], typeof(args[3]))'
LIKE_THE_PROGRAM |= {
    **at(
        "main.ignore:entry",
        ignored="""printf("%s %d %s %s %s %d", args[1], locals->numbers[2], typeof(locals->err),
            args[4].Name, locals->rest[1], args[6])""",
    ),
    **at("main.lookup:return /args[3] == NULL/", lookup1=LOOKUP),
    **at("main.lookup:return /args[3]/", lookup2=LOOKUP),
    **at(
        "main.mixed:return",
        mixed="""printf("%d %d %s %d %d %d %d", args[1].A, args[1].B, args[1].C, args[3][1],
            args[4][0], args[4][1], args[5])""",
    ),
}
AS_GO_PRINTS = ("Name", "Odd", "None", "Numbers", "Words", "Triple", "Names", "Grid", "Items")
AS_GO_PRINTS += ("Base", "Best")
FAULTS = {
    "args[0].Numbers[3]": "index out of bounds (3)",
    "args[0].Single[lengthof(args[0].Words)]": "index out of bounds (2)",
    "args[0].Worst.Name": "invalid address",
    "args[1].Overfull[0]": "damaged value",
    "args[1].Endless": "damaged value",
    "args[1].Wild": "invalid address (0x10000)",
}
OTHERS = at(
    VISIT,
    shop="print(args[0])",
    damaged="print(args[1])",
    as_before='this->name = args[0]->Name; printf("%d %d", this->name.len, args[0]->Words.cap)',
)


@pytest.fixture(
    scope="module", params=[("debian",), ("newest", "-ldflags=-buildmode=pie")], ids=" ".join
)
def outcome(request, tmp_path_factory):
    release, *flags = request.param
    folder = tmp_path_factory.mktemp("go")
    program = go_build(release, PROGRAMS / "values.go", folder / "values", *flags)
    faults = {f"fault{n}": f"print({each})" for n, each in enumerate(FAULTS)}
    clauses = LIKE_THE_PROGRAM | printing(VISIT, "args[0].", *AS_GO_PRINTS) | at(VISIT, **faults)
    return trace(program, clauses | OTHERS, folder)


def test_values_are_those_that_the_program_prints(outcome):
    assert {name: outcome.text[name] for name in LIKE_THE_PROGRAM} == {
        name: outcome.own[name] for name in LIKE_THE_PROGRAM
    }


def test_print_agrees_with_go_syntax(outcome):
    assert {name: squeezed(outcome.text[name]) for name in AS_GO_PRINTS} == {
        name: squeezed(outcome.own[name]) for name in AS_GO_PRINTS
    }


def test_print_shows_interfaces_maps_and_pointers(outcome):
    text = re.sub("0x[0-9a-f]+", "ADDRESS", outcome.text["shop"])
    for line in (
        "Fine: error(nil),",
        "Failed: error(*fs.PathError) ADDRESS,",
        "Anything: interface {}(main.Item) ADDRESS,",
        "Stock: (map[string]int)(ADDRESS),",
        "Worst: (*main.Item)(nil),",
        'Bytes: []byte("bytes"),',
        "Next: (*main.Link)(ADDRESS)",
        "Notify: (func(int) bool)(nil),",
        "Phase: complex(1.5, -2),",
        "Open: true,",
        "Ratio: 0.1,",
    ):
        assert line in text
    shop = outcome.values["shop"]["struct"]
    assert (shop["Fine"], shop["Number"]["struct"]["type"]) == (None, "int")


def test_what_is_not_there_is_a_fault(outcome):
    for n, (expression, message) in enumerate(FAULTS.items()):
        assert outcome.text[f"fault{n}"].startswith(f"fault: {message}"), expression
    assert "Overfull: <damaged value" in outcome.text["damaged"]
    assert "Sound: 9" in outcome.text["damaged"]


def test_the_members_of_a_string_can_still_be_read(outcome):
    assert outcome.text["as_before"] == "4 2"
