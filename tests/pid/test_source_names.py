"""A generic function or a method answers to the name in its source."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl.providers.pid.source_names import go_source_names, source_names, without_generics
from tests.pid.support import PROGRAMS, records, trace
from tests.support.running import dtl
from tests.support.toolchains import GO_RELEASES, go_build


def counted(program, names):
    script = "".join(
        f'pid$target:a.out:"{name}":entry {{ printf("hit {n} 1\\n"); }}'
        for n, name in enumerate(names)
    )
    hits = records(trace(program, script, "-q"), "hit")
    return {name: len(hits.get(str(n), ())) for n, name in enumerate(names)}


@pytest.mark.kernel
@pytest.mark.parametrize("release", GO_RELEASES)
@pytest.mark.parametrize("flags", ["", "-s -w"])
def test_go(tmp_path, release, flags):
    program = go_build(release, PROGRAMS / "results.go", tmp_path / "prog", f"-ldflags={flags}")
    calls = {"main.Big": 3, "main.(*List).Push": 3, "main.List.Push": 3, "main.List.Peek": 2}
    calls |= {"main.Plain.Grow": 1, "main.(*Plain).Grow": 1}
    assert counted(program, calls) == calls


@pytest.mark.kernel
@pytest.mark.parametrize("flags", [(), ("-Csymbol-mangling-version=v0",)])
def test_rust(build, flags):
    calls = {"largest": 3, "Stack::peek": 2, "Stack::apply": 2, "Stack::depth": 1}
    calls |= {"Plain::area": 1, "Stack::area": 2, "Area::area": 4, "Area::sides": 2}
    calls = {f"generic::{name}": count for name, count in calls.items()}
    calls |= {"<generic::Stack as generic::Area>::area": 2, "<u8 as generic::Area>::area": 1}
    assert counted(build(PROGRAMS / "generic.rs", *flags), calls) == calls


@pytest.mark.kernel
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_cxx(build, compiler):
    members = ["Box", "get", "operator<", "operator<<", "operator()"]
    names = [*(f"Box::{each}" for each in members), "doubled", "apply_operator", "ordered"]
    calls = dict.fromkeys([*(f"shop::{each}" for each in (*names, "run", "label")), "hidden"], 2)
    calls |= {"shop::Box<int>::get<char>": 1}
    assert counted(build(PROGRAMS / "generic.cc", compiler=compiler), calls) == calls


@pytest.mark.parametrize(
    "function", ["main.(*List).Push", "net/http.Get", "net/http.(*Server).Serve", "max<int>"]
)
@pytest.mark.parametrize("rest", ["", " { @ = count(); }", "/arg0/{ trace(1); }", ", BEGIN"])
def test_a_name_that_needs_quotes_gets_that_hint(function, rest):
    err = dtl("-e", "-n", f"pid1:a.out:{function}:entry{rest}", status=None).err
    assert f'write pid1:a.out:"{function}":entry' in err and "syntax" not in err


@pytest.mark.kernel
def test_a_predicate_is_not_taken_for_part_of_a_name(build):
    program = build("int main(void) { return 0; }")
    for predicate in ("/pid/", "/pid?1:0/"):
        assert "quotes" not in dtl("-l", "-f", f"pid$target::main{predicate}", "-c", program).err


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("asked", "offered"),
    [("Push", '"main.(*List).Push"'), ("Big", "main.Big"), ("main.List.Psuh", "main.List.Push")],
)
def test_advice_is_quoted_where_it_must_be(tmp_path, asked, offered):
    program = go_build("debian", PROGRAMS / "results.go", tmp_path / "prog")
    assert offered in trace(program, f"pid$target:a.out:{asked}:entry", status=1).err


def test_go_paths_and_nested_brackets():
    symbol = "gopkg.in/yaml%2ev3.(*Set[go.shape.map[string][]int]).Add"
    assert go_source_names(symbol) == ("gopkg.in/yaml.v3.(*Set).Add", "gopkg.in/yaml.v3.Set.Add")


WORDS = st.sampled_from(["a", "std", "x_1", "operators"])
TYPES = st.recursive(
    WORDS,
    lambda inner: st.builds(
        str.format, st.sampled_from(["a<{}, {}>", "fn({}) -> {}", "(({})>({}))"]), inner, inner
    ),
    max_leaves=5,
)


@given(st.lists(st.tuples(WORDS, st.sampled_from(["", "<{}>", "::<{}>"]), TYPES), min_size=1))
def test_generic_arguments_go_and_the_path_stays(parts):
    name = "::".join(word + form.format(kind) for word, form, kind in parts)
    assert without_generics(name) == "::".join(word for word, _, _ in parts)


@given(st.lists(st.sampled_from([*"<>()[]-:. *%a", "::", " as ", "<impl ", "operator", "%2e"])))
def test_any_text_has_source_names(pieces):
    text = "".join(pieces)
    assert len(next(source_names(text))) <= len(text) >= len(go_source_names(text)[0])
