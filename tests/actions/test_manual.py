import re
from pathlib import Path

from dtl.builtins.actions import BUILTINS
from dtl.config.options import OUTPUT_OPTIONS
from dtl.recording.reader import _Parser

DOCS = Path(__file__).parents[2] / "docs"


def first_column(page, pattern):
    return set(re.findall(rf"(?m)^\| `{pattern}", (DOCS / page).read_text()))


def test_the_manual_lists_exactly_the_actions():
    assert first_column("actions.md", r"(\w+)\(") == {builtin.name for builtin in BUILTINS}


def test_the_manual_lists_what_setopt_can_change():
    (paragraph,) = re.findall(
        r"`setopt\(\)` can change (.*?)\.", (DOCS / "actions.md").read_text(), re.S
    )
    assert re.findall(r"`(\w+)`", paragraph) == list(OUTPUT_OPTIONS)


def test_the_manual_lists_exactly_the_lines_of_a_recording():
    kinds = {name.removeprefix("_on_") for name in vars(_Parser) if name.startswith("_on_")}
    assert first_column("recordings.md", r'\["(\w+)"') == kinds | {"record"}
