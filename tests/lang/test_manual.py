"""The manual has every built-in and option, as the code defines it."""

import re
from pathlib import Path

from dtl.builtins import actions
from dtl.builtins.registry import BUILTINS
from dtl.config.options import IGNORED, NAMES, Options
from tests.lang.support import errors

DOCS = Path(__file__).parents[2] / "docs"


def test_built_ins():
    text = (DOCS / "language.md").read_text()
    tables = text[text.index("## Built-in variables") : text.index("## Faults")]
    rows = dict(re.findall(r"(?m)^\| `([^`]+)` \| (.*) \|$", tables))
    assert rows == {
        builtin.signature: builtin.summary
        for name, builtin in BUILTINS.items()
        if builtin not in actions.BUILTINS and not re.fullmatch(r"arg\d", name)
    }


def test_the_examples_of_declarations_compile():
    text = (DOCS / "language.md").read_text().partition("## Inlines and translators")[2]
    examples = re.findall(r"(?m)^    .*", text.partition("## ")[0])
    assert len(examples) == 4
    assert errors("\n".join(examples)) == ()


def test_options_and_their_defaults():
    effective, _, ignored = (DOCS / "options.md").read_text().partition("## Accepted")
    assert set(re.findall(r"`(\w+)`", ignored)) == set(IGNORED)
    defaults = dict(re.findall(r"(?m)^\| `(\w+)` \|([^|]*)\|", effective))
    assert set(defaults) == NAMES - set(IGNORED)
    for name, default in defaults.items():
        if re.fullmatch(r"\w+", value := default.strip(" `")):
            assert Options().set(name, value) == Options(), name
