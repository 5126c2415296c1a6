"""Several results, and structs that are returned in registers or in memory."""

import re

import pytest

from tests.support.toolchains import GO_RELEASES, go_build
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


@pytest.mark.parametrize("release", GO_RELEASES)
def test_go(tmp_path, release):
    program = go_build(release, PROGRAMS / "values.go", tmp_path / "values")
    lookup = 'printf("[%s] %d %s", args[1], args[2], typeof(args[3]))'
    mixed = """printf("%d %d %s %d %d %d %d", args[1].A, args[1].B, args[1].C, args[3][1],
        args[4][0], args[4][1], args[5])"""
    clauses = {
        **at("main.lookup:return /args[3] == NULL/", lookup1=lookup),
        **at("main.lookup:return /args[3]/", lookup2=lookup),
        **at("main.mixed:return", mixed=mixed),
    }
    held_to_the_program(trace(program, clauses, tmp_path), clauses)
    assert "result 2 is in a floating-point" in refusal(
        program, "main.mixed:return", "trace(args[2])"
    )


@pytest.mark.parametrize("level", ["0", "3"])
def test_rust(build, tmp_path, level):
    source = PROGRAMS / "results.rs"
    names = re.findall(r"(?m)^    (\w+): .* = ", source.read_text().partition("results! {")[2])
    clauses = {n: at(f'"results::{n}":return', only="print(args[1])")["only"] for n in names}
    outcome = trace(build(source, "-g", f"-Copt-level={level}"), clauses, tmp_path)
    assert len(names) > 20
    assert {name: squeezed(outcome.text[name]) for name in names} == {
        name: squeezed(outcome.own[name]) for name in names
    }
