"""Structs that are returned in registers or in memory. Go's results are in test_go.py."""

import re

import pytest

from tests.values.support import PROGRAMS, at, refusal, squeezed, trace

pytestmark = pytest.mark.kernel


def held_to_the_program(outcome, clauses):
    assert {name: outcome.text.get(name) for name in clauses} == {
        name: outcome.own[name] for name in clauses
    }


@pytest.mark.parametrize("how", ["g++ -O2", "clang++ -O2 -stdlib=libc++"])
def test_cpp(build, tmp_path, how):
    compiler, *flags = how.split()
    program = build(PROGRAMS / "results.cc", "-std=c++17", "-g", *flags, compiler=compiler)
    clauses = {
        **at(
            "make_pair:return", pair='printf("%d %d %d", args[1].low, args[1].middle, args[1].high)'
        ),
        **at("pass_pair:return", passed='printf("%d", args[1].high)'),
        **at("make_mixed:return", mixed='printf("%d", args[1].count)'),
        **at("make_optional:return", optional='printf("%d", *args[1])'),
        **at("make_view:return", view='printf("%s", args[1])'),
        **at("make_text:return", text='printf("%s %d", args[1], lengthof(args[1]))'),
    }
    held_to_the_program(trace(program, clauses, tmp_path), clauses)
    said = refusal(program, "make_mixed:return", "trace(args[1].weight)")
    assert "floating-point register" in said


def test_rust(build, tmp_path):
    source = PROGRAMS / "results.rs"
    names = re.findall(r"(?m)^    (\w+): .* = ", source.read_text().partition("results! {")[2])
    clauses = {n: at(f'"results::{n}":return', only="print(args[1])")["only"] for n in names}
    outcome = trace(build(source, "-g", "-O"), clauses, tmp_path)
    assert len(names) > 20
    assert {name: squeezed(outcome.text[name]) for name in names} == {
        name: squeezed(outcome.own[name]) for name in names
    }
