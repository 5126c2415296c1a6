"""Random types of Rust's print as `{:?}` has them, from memory and as results."""

import re

import pytest

from tests.support.running import dtl
from tests.values.random_types import Program
from tests.values.support import SEEDS, at, squeezed, trace

pytestmark = pytest.mark.kernel

COUNT = 30


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_value_is_right_or_refused(build, tmp_path, seed):
    (source := tmp_path / "random.rs").write_text(Program(seed, COUNT).text())
    program = build(source, "-g", f"-Copt-level={2 * (1 - seed % 2)}")
    results = [
        f'pid$target:a.out:"random::give{n}":return {{ print(args[1]) }}' for n in range(COUNT)
    ]
    said = dtl("-e", "-n", "\n".join(results), "-c", program, status=None).err
    refused = {int(line) - 1 for line in re.findall(r"(?m)^<-n>:(\d+):\d+: error: ", said)}
    clauses = {f"result{n}": each for n, each in enumerate(results) if n not in refused}
    clauses |= at(
        "done:entry", **{f"held{n}": f"print(a.out`LAST{n}.Some.__0)" for n in range(COUNT)}
    )

    outcome = trace(program, clauses, tmp_path)

    shown = {name: squeezed(outcome.text[name]) for name in clauses}
    own = {name: squeezed(outcome.own[re.sub(r"\D+", "case", name)]) for name in clauses}
    # A number by itself prints as in C, after its type. A floating-point register is out of reach.
    judged = [
        name
        for name in clauses
        if not re.match(r"\([\w ]+\)\S|fault: a named|.*<in ", outcome.text[name])
    ]
    assert {name: shown[name] for name in judged} == {name: own[name] for name in judged}
    assert sum(name.startswith("result") for name in judged) > COUNT // 2, said
    assert sum(name.startswith("held") for name in judged) > COUNT // 2
