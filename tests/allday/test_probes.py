"""Under -x follow, the probes of processes that have gone are freed, and their hits still count."""

import pytest

from dtl import Record, Session
from dtl.live import reclaimer
from dtl.live.departed import KEPT_PROCESSES

pytestmark = pytest.mark.kernel

CHILDREN = 5 * KEPT_PROCESSES
PROGRAM = f"""
#include <sys/wait.h>
#include <unistd.h>
__attribute__((noipa)) void work(long n) {{ __asm__ volatile(""); }}
int main(void)
{{
    for (long n = 0; n < {CHILDREN}; n++) {{
        if (!fork())
            return work(n), 0;
        wait(0);
    }}
}}
"""
SCRIPT = """
pid$target:a.out:work:entry { printf("%d", pid); }
pid$target:a.out:work:entry /arg0 == 0/ { late = speculation(); }
pid$target:a.out:work:entry /arg0 == 0/ { speculate(late); printf("%d", pid); }
END { commit(late); }
"""


def test_probes_and_statistics_stop_growing(build, monkeypatch):
    monkeypatch.setattr(reclaimer, "_CODE_PERIOD", 0)
    monkeypatch.setattr(reclaimer, "_CODE_REST", 0)
    options = {"follow": True, "stats": True}
    with Session(SCRIPT, command=[str(build(PROGRAM, "-O2"))], options=options) as session:
        records = [each for each in session if isinstance(each, Record) and each.text]
        hits = {p: x.total for p, x in session.stats().by_probe.items() if p.function == "work"}
        known = len(session._compilation.ids.of_processes(range(1 << 22)))

    assert len(records) == CHILDREN + 1
    assert [each.probe.provider for each in records] == [f"pid{each.text}" for each in records]
    assert records[-1].probe == records[0].probe
    assert sum(hits.values()) == CHILDREN
    assert [probe.provider for probe in hits].count("pid*") == 1
    assert max(len(hits), known) < 3 * KEPT_PROCESSES
