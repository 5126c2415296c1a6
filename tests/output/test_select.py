import pytest

from dtl.base.errors import UsageError
from dtl.output.select import choose


@pytest.mark.parametrize(
    ("name", "path", "chosen"),
    [
        (None, None, "text"),
        (None, "run.log", "text"),
        (None, "run.jsonl", "json"),
        (None, "run.folded", "folded"),
        (None, "a.json/Run.HTML", "flamegraph"),
        (None, "run.svg", "svg"),
        (None, "run.pb.gz", "pprof"),
        ("folded", "run.html", "folded"),
    ],
)
def test_a_name_wins_over_an_extension(name, path, chosen):
    assert choose(name, path).name == chosen


@pytest.mark.parametrize(
    ("name", "hint"), [("flamegrap", "mean flamegraph"), ("png", "text, json")]
)
def test_an_unknown_name_gets_a_hint(name, hint):
    with pytest.raises(UsageError, match=hint):
        choose(name, None)
