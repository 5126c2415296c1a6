"""Corrupt line tables and locations give warnings, never exceptions or breakpoints in data."""

from contextlib import suppress
from types import SimpleNamespace

from dtl.base.errors import DtlError
from dtl.providers.base import Description, Probe
from dtl.providers.line.matching import explain, lines
from dtl.providers.pid.target import Knowledge
from tests.pid.support import PROGRAMS
from tests.pid.test_damage import damaged_copies
from tests.support.tools import instructions


def test_lines_and_variables(build, tmp_path, monkeypatch):
    monkeypatch.setenv("DTL_CACHE_DIR", str(tmp_path / "cache"))
    program = build(PROGRAMS / "typed.c", "-O2", "-g")
    real, totals = instructions(program, "-d"), set()
    sections = (".debug_line", ".debug_line", ".debug_info", ".debug_loclists", ".eh_frame")
    for analysis in damaged_copies(program, sections, tmp_path, 60):
        knowledge, total = Knowledge(SimpleNamespace(warn=id)), 0
        with suppress(DtlError):
            for line in lines(knowledge, analysis.module, Description("", "", "", "")):
                assert real.keys() >= set(line.place.addresses)
                offered = knowledge.locals(Probe("", "", line.file, str(line.number), line.place))
                total += sum(not each.unavailable for each in offered.values())
                if line.number % 16 == 0:
                    total += sum(
                        len(each.located.advice()) for each in offered.values() if each.located
                    )
        explain(knowledge, [analysis.module], Description("", "", "typed.c", "2"))
        totals.add(total)
    assert len(totals) > 10  # the damage was felt
