"""Rust's strings, slices, enums and smart pointers, held to what `{:?}` prints."""

import re

import pytest

from tests.support.running import dtl
from tests.values.support import PROGRAMS, at, on_one_line, printing, refusal, squeezed, trace

pytestmark = pytest.mark.kernel

SOURCE = PROGRAMS / "values.rs"
MEMBERS = re.findall(r"(?m)^    (\w+): .* = ", SOURCE.read_text().partition("shop! {")[2])

LIKE_THE_PROGRAM = {
    **at(
        "visit:entry",
        strings="""this->shop = args[0];
            printf("[%s] %s %s %s %s %d", this->shop.empty, this->shop.name, this->shop.word,
                this->shop.boxed_text, this->shop.shared_text, lengthof(this->shop.huge))""",
        lengths="""printf("%d %d %d %d %d", lengthof(this->shop.none), lengthof(this->shop.many),
            lengthof(this->shop.slice), lengthof(this->shop.units), lengthof(this->shop.triple))""",
        elements="""printf("%d %u %s %d %s", this->shop.numbers[1], this->shop.slice[2],
            this->shop.words[1], this->shop.grid[2][0], this->shop.items[0].name)""",
        pointers="""printf("%s %d %d", this->shop.boxed.name, this->shop.shared->count,
            *this->shop.counted)""",
        globals='printf("%s", a.out`MOTTO)',
    ),
    **at("refer:entry", references='printf("%s %d %d", args[0], args[1][2], *args[2] + 1)'),
}
ENUMS = at(
    "visit:entry",
    variants="""printf("%s %s %s %s %s %s %s", variantof(args[0].no_name), variantof(args[0].bad),
        variantof(args[0].shapes[2]), variantof(args[0].label), variantof(args[0].tagged),
        variantof(args[0].only), variantof(args[0].colours.__0))""",
    payloads="""printf("%d %s %d %s %s %d %d", *args[0].some, args[0].nickname.Some,
        args[0].good.Ok, args[0].bad.Err, args[0].label.Label.text, args[0].shapes[2].Line.__1,
        args[0].list.Cons.__1.Cons.__0)""",
    tests="""printf("%d %d %d %d", args[0].no_box == NULL, args[0].borrowed != NULL,
        !args[0].nonzero, args[0].vast ? 1 : 0)""",
)
FAULTS = {
    "args[0].good.Err": "the optional is empty, or the enum holds another variant",
    "args[0].no_box->name": "the optional is empty",
    "args[0].slice[3]": "index out of bounds (3)",
    "args[1]->endless": "damaged value",
    "args[1]->wild": "invalid address (0x10)",
    "args[1]->unknown": "damaged value: impossible length or tag (0x64)",
    "variantof(args[1]->unknown)": "damaged value",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("rust")


@pytest.fixture(scope="module")
def outcome(build, folder):
    faults = {f"fault{n}": f"print({each})" for n, each in enumerate(FAULTS)}
    clauses = LIKE_THE_PROGRAM | ENUMS | at("visit:entry", shop="print(args[0])", **faults)
    clauses |= printing("visit:entry", "args[0].", "label", "nothing")
    return trace(build(SOURCE, "-g", "-O"), clauses, folder)


def test_values_are_those_that_the_program_prints(outcome):
    assert {name: outcome.text[name] for name in LIKE_THE_PROGRAM} == {
        name: outcome.own[name] for name in LIKE_THE_PROGRAM
    }


def test_print_agrees_with_debug(outcome):
    parts = re.findall(r"(?ms)^    (\w+): (.*?),$(?=\n    \w|\n\})", outcome.text["shop"])
    printed = {name: squeezed(text) for name, text in parts}
    assert len(MEMBERS) > 30
    assert {name: printed[name] for name in MEMBERS} == {
        name: squeezed(outcome.own[name]) for name in MEMBERS
    }
    assert on_one_line(outcome.text["label"]) == outcome.own["label"]


def test_json_has_variants_by_name(outcome):
    shop = outcome.values["shop"]["struct"]
    assert (shop["some"], shop["nothing"]) == ({"struct": {"Some": -42}}, None)
    assert shop["shapes"][:2] == ["Dot", {"struct": {"Circle": 2}}]
    assert shop["vast"] == {"struct": {"Some": -1 << 100}}


def test_variants_can_be_named_tested_and_opened(outcome):
    assert outcome.text["variants"] == "None Err Line Label Below One Green"
    assert outcome.text["payloads"] == "-42 nick 7 broken hello 9 2"
    assert outcome.text["tests"] == "1 1 1 1"


def test_what_is_not_there_is_a_fault(outcome):
    for n, (expression, message) in enumerate(FAULTS.items()):
        assert outcome.text[f"fault{n}"].startswith(f"fault: {message}"), expression


def test_a_recording_keeps_the_values_within_the_bounds_that_were_set(build, tmp_path):
    script = """pid$target:a.out:visit:entry {
        print(args[0].list); print(args[0].numbers); print(args[0].nothing);
        print(args[0].grid); }"""
    bounds = ("-x", "printdepth=1", "-x", "printlength=2", "-x", "printsize=100")
    recording = tmp_path / "values.dtl"
    dtl("-q", *bounds, "--record", recording, "-n", script, "-c", build(SOURCE, "-g", "-O"))
    assert dtl("report", recording).lines == [
        "Cons(1, Cons(2, ...))",
        "[10, -20, ... 1 more]",
        "None",
        "[[... 2 more], [], ... 1 more]",
    ]


def test_mistakes_are_explained(build):
    body = "trace(args[0].label.Dot); trace(args[0].label.Lable); trace(typeof(args[0].some));"
    said = refusal(build(SOURCE, "-g", "-O"), "visit:entry", body)
    assert "the variant Dot holds nothing" in said
    assert "did you mean Label" in said
    assert 'typeof() takes an interface of Go\'s, not "Option<i32>"' in said
