"""Random types of Rust's print as `{:?}` has them, from memory, as parameters and as results."""

import re

import pytest

from tests.support.running import dtl
from tests.values.random_types import Program
from tests.values.support import SEEDS, at, squeezed, trace

pytestmark = pytest.mark.kernel

COUNT = 24


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_value_is_right_or_refused(build, tmp_path, seed):
    (source := tmp_path / "random.rs").write_text(Program(seed, COUNT).text())
    program = build(source, "-g", f"-Copt-level={2 * (seed % 2)}")
    tried = {}
    for n in range(COUNT):
        tried |= at(f'"random::give{n}":return', **{f"result{n}": "print(args[1])"})
        tried |= at(f'"random::take{n}":entry', **{f"passed{n}": "print(args[1])"})
    # The compiler stops after some errors, so there may be more.
    while said := dtl("-e", "-n", "\n".join(tried.values()), "-c", program, status=None).err:
        refused = {int(line) for line in re.findall(r"(?m)^<-n>:(\d+):\d+: error: .*args\[1", said)}
        assert refused, said
        tried = {name: each for n, (name, each) in enumerate(tried.items(), 1) if n not in refused}
    clauses = dict(tried)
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
        if not re.match(r"\([\w ]+\)\S|fault: the value|(?s:.*)<(in|opt)", outcome.text[name])
    ]
    assert {name: shown[name] for name in judged} == {name: own[name] for name in judged}
    for way in ("result", "passed", "held"):
        assert sum(name.startswith(way) for name in judged) > COUNT // 3, way
