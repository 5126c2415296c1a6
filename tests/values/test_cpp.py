"""C++'s strings, containers, references, bases, smart pointers and optionals, in both libraries."""

import re

import pytest

from tests.support.running import dtl
from tests.values.support import PROGRAMS, at, on_one_line, printing, refusal, trace

pytestmark = pytest.mark.kernel

BUILDS = {"libstdc++": ("g++", "-O1"), "libc++": ("clang++", "-O1", "-stdlib=libc++")}

LIKE_THE_PROGRAM = {
    **at(
        "visit:entry",
        strings="""this->shop = args[0];
            printf("[%s] %s %s %s %d %d %c", this->shop->empty, this->shop->brief,
                this->shop->lengthy, this->shop->view, lengthof(this->shop->huge),
                lengthof(this->shop->odd), this->shop->brief[1])""",
        lengths="""printf("%d %d %d %d %d %d %d", lengthof(this->shop->none),
            lengthof(this->shop->many), lengthof(this->shop->items), lengthof(this->shop->triple),
            lengthof(this->shop->part), lengthof(this->shop->fixed),
            lengthof(this->shop->flags))""",
        elements="""this->n = 0;
            printf("%d %s %d %s %d %d %d %d %d", this->shop->numbers[++this->n],
                this->shop->words[this->n], this->shop->grid[2][0], this->shop->items[1].name,
                this->shop->triple[2], this->shop->part[1], this->shop->fixed[0],
                this->shop->flags[1], this->shop->flags[2])""",
        pointers="""printf("%s %d %s %d %d", this->shop->owned->name, this->shop->closing->count,
            *this->shop->shared, !this->shop->unowned, this->shop->owned != NULL)""",
        optionals="""printf("%d %s %d %d", *this->shop->some, *this->shop->nickname,
            this->shop->nothing == NULL, this->shop->some ? 1 : 0)""",
        bases="""printf("%s %d %d %d %s %s", this->shop->widget.label, this->shop->widget.uses,
            this->shop->widget.id, this->shop->widget.Named.id, this->shop->diamond.origin,
            this->shop->side.origin)""",
        floats="""printf("%.3f %g %.2Lf %e %.2f", this->shop->ratio, this->shop->reals[1],
            this->shop->precise, this->shop->items[0].price, a.out`rate)""",
        globals='printf("%s %d", a.out`motto, a.out`totals[1])',
    ),
    **at(
        "refer:entry",
        references="""printf("%s %d %d %s %d", args[0], args[1][2], args[2] + 1, args[3].name,
            a.out`totals[0] / 10)""",
    ),
}
PRINTED = {
    "brief": '(std::string)"pear"',
    "odd": r'(std::string)"a\"\n\033\000z"',
    "huge": f'(std::string)"{"x" * 256}"... 744 more',
    "view": '(std::string_view)"name"',
    "no_view": '(std::string_view)""',
    "wide": '(std::wstring)L"wide"',
    "none": "(std::vector<int>){}",
    "many": f"(std::vector<int>){{{'7, ' * 32}... 968 more}}",
    "flags": "(std::vector<bool>){true, false, true}",
    "words": '(std::vector<std::string>){"one", "the second word is a long one"}',
    "part": "(std::span<int>){-20, 30}",
    "single": "(std::array<int, 1>){6}",
    "some": "(std::optional<int>)42",
    "nothing": "(std::optional<int>)std::nullopt",
    "nickname": '(std::optional<std::string>)"nick"',
    "unowned": "(std::unique_ptr<Item>)nullptr",
    "shared": '(std::shared_ptr<std::string>)ADDRESS -> "shared text"',
    "ratio": "(float)0.1",
}
WHOLE = at("visit:entry", shop="print(args[0])", damaged="print(args[1])")
FAULTS = {
    "args[0]->numbers[3]": "index out of bounds (3)",
    "args[0]->numbers[-1]": "index out of bounds (-1)",
    "args[0]->brief[4]": "index out of bounds (4)",
    "args[0]->single[lengthof(args[0]->numbers)]": "index out of bounds (3)",
    "*args[0]->nothing": "the optional is empty",
    "args[0]->unowned->name": "invalid address",
    "lengthof(args[1]->backwards)": "damaged value",
    "stringof(args[1]->endless)": "damaged value",
    "args[1]->backwards": "damaged value",
    "args[1]->wild": "invalid address (0x10)",
}
AS_D_STRINGS = at(
    "refer:entry",
    operators="""self->kept = args[0];
        printf("%d %d %d %s %s", args[0] == "pear", args[3].name == "plum", args[0] < args[3].name,
            strjoin(args[3].name, toupper(a.out`motto)), self->kept)""",
    # How a script had to read these before they were strings and numbers.
    as_before="""this->text = args[0]; this->count = args[2];
        printf("%d %d %d %d", (uintptr_t)args[0] == (uintptr_t)&args[0], *args[2], *this->count,
            args[3]->count + (sizeof(*this->text) >= 24))""",
)


def compiled(build, library):
    compiler, *flags = BUILDS[library]
    return build(PROGRAMS / "values.cc", "-std=c++20", "-g", *flags, compiler=compiler)


@pytest.fixture(scope="module", params=BUILDS)
def outcome(build, request, tmp_path_factory):
    faults = {f"fault{n}": f"print({each})" for n, each in enumerate(FAULTS)}
    clauses = LIKE_THE_PROGRAM | printing("visit:entry", "args[0]->", *PRINTED) | WHOLE
    clauses |= at("visit:entry", **faults) | AS_D_STRINGS
    return trace(compiled(build, request.param), clauses, tmp_path_factory.mktemp("cpp"))


def test_values_are_those_that_the_program_prints(outcome):
    assert {name: outcome.text[name] for name in LIKE_THE_PROGRAM} == {
        name: outcome.own[name] for name in LIKE_THE_PROGRAM
    }


def test_print_writes_them_as_cpp_does(outcome):
    found = {name: re.sub("0x[0-9a-f]+", "ADDRESS", outcome.text[name]) for name in PRINTED}
    assert {name: on_one_line(text) for name, text in found.items()} == PRINTED


def test_print_shows_them_inside_a_struct(outcome):
    shop = outcome.values["shop"]["struct"]
    fig = {"struct": {"name": "fig", "count": 3, "price": 1.5}}
    assert (shop["items"][0], shop["grid"], shop["first"]) == (fig, [[1, 2], [], [3]], 10)
    assert (shop["nothing"], shop["unowned"], shop["some"]) == (None, None, 42)
    assert shop["many"][-1] == {"struct": {"...": 968}}
    assert shop["closing"]["struct"]["name"] == "lime"
    assert shop["widget"]["struct"] == {"label": "base label", "Named::id": 1, "uses": 22, "id": 2}
    assert shop["diamond"]["struct"] == {"origin": "shared root", "left": 3, "right": 4, "own": 5}
    assert shop["side"]["struct"] == {"origin": "shared root", "right": 4}
    assert shop["own"] == {"struct": {"x": 1, "y": 2}}
    assert ' .brief = (std::string)"pear",\n' in outcome.text["shop"]


def test_a_cycle_ends_at_the_depth(outcome):
    link, depth = outcome.values["shop"]["struct"]["ring"], 0
    while link != "...":
        link, depth = link["struct"]["next"], depth + 1
    assert depth == 4


def test_what_is_not_there_is_a_fault(outcome):
    for n, (expression, message) in enumerate(FAULTS.items()):
        assert outcome.text[f"fault{n}"].startswith(f"fault: {message}"), expression


def test_damage_inside_a_struct_is_marked_and_spares_the_rest(outcome):
    text = outcome.text["damaged"]
    assert ".backwards = (std::vector<int>)<damaged value" in text
    assert ".wild = (std::vector<int>)<invalid address (0x10)>" in text
    assert ".endless = (std::string_view)<damaged value" in text
    assert ".sound = (int)9" in text


def test_they_are_strings_to_all_of_d(outcome):
    kept = "a name too long to lie inside the string"
    assert outcome.text["operators"] == f"0 1 1 plumA GLOBAL STRING {kept}"
    assert outcome.text["as_before"] == "1 3 3 5"


DECLARED = """
#include <string>
extern "C" void __attribute__((noinline)) take(const std::string &text) { asm("" :: "r"(&text)); }
int main() { take("short"); take(std::string(40, 'z')); }
"""


@pytest.mark.parametrize("library", ["libstdc++", "libc++"])
def test_a_string_that_clang_only_declares(build, tmp_path, library):
    (source := tmp_path / "declared.cc").write_text(DECLARED)
    program = build(source, "-g", f"-stdlib={library}", compiler="clang++")
    script = 'pid$target:a.out:take:entry { printf("%s %d\\n", args[0], lengthof(args[0])); }'
    assert dtl("-qn", script, "-c", program).lines == ["short 5", f"{'z' * 40} 40"]


def test_mistakes_are_explained(build):
    body = """trace(lengthof(args[0]->own)); trace(args[0]->some == 0); trace(args[0]->single[1]);
        trace(lengthof(&args[0]->numbers)); trace(args[0]->owned->nmae);"""
    said = refusal(compiled(build, "libstdc++"), "visit:entry", body)
    assert 'lengthof() takes a string, an array, a slice or a vector, not "struct vector<' in said
    assert "can be compared with NULL, but not with a number" in said
    assert "index 1 is outside" in said
    assert "write lengthof(*&args[0]->numbers)" in said
    assert "did you mean name" in said
