"""Generated programs: integers come out as in C, and whatever passes the checker loads."""

import subprocess

import pytest

from tests.lang.generators import DECLARATIONS, IntegerProgram, any_statements
from tests.lang.support import checked, errors, run

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("seed", range(3))
def test_integer_results_equal_those_of_c(build, seed):
    program = IntegerProgram(seed)
    oracle = subprocess.run(
        [build(program.as_c(), "-fwrapv", "-w")], capture_output=True, text=True
    )
    result = run(program.as_d())
    printing = [statement for statement in program.statements if "printf" in statement]
    expected = list(zip(printing, oracle.stdout.splitlines(), strict=True))
    assert list(zip(printing, result.lines, strict=False)) == expected, result.err


@pytest.mark.parametrize("seed", range(2))
def test_whatever_passes_the_checker_runs(seed):
    _, namespace, _ = checked(DECLARATIONS)

    def is_valid(statement):
        return not errors(f"BEGIN {{ {statement} }}", namespace=namespace)

    statements = any_statements(seed, is_valid, 150)
    clauses = "\n".join(f"BEGIN {{ {statement} ran++; }}" for statement in statements)
    tally = 'ERROR { ran++; } BEGIN { printf("\\nran %d\\n", ran); }'
    assert "ran 150" in run(DECLARATIONS + clauses + tally).lines
