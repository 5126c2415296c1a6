"""Holds lines and variables to gdb, in every build with DWARF and in Debian's libc and python3."""

import random
from typing import NamedTuple

from tests.lines import oracle, random_programs
from tests.lines.oracle import Subject
from tests.matrix import builds
from tests.support.tools import libc, run

LEAST_SHARE = 0.95
_MOST_LINES = 150  # of a program that is not random
_PYTHON = "/usr/bin/python3.11"
_REAL = {
    "libc": (
        "malloc.c msort.c vfprintf-internal.c strtod_l.c regcomp.c regexec.c fileops.c".split(),  # noqa: SIM905
        builds.PROGRAMS / "library_tour.c",
    ),
    "python3": (
        "dictobject.c listobject.c longobject.c compile.c symtable.c tokenizer.c".split(),  # noqa: SIM905
        builds.PROGRAMS / "interpreter_tour.py",
    ),
}


class Verdict(NamedTuple):
    outcome: oracle.Outcome
    counted: int = 0  # lines whose runs the program counts
    miscounted: dict = {}  # noqa: RUF012

    @property
    def problems(self):
        outcome, found = self.outcome, list(self.outcome.wrong)
        if outcome.share < LEAST_SHARE:
            found.append(f"dtl read only {outcome.share:.1%}: {outcome.missed.most_common(5)}")
        return found

    @property
    def cells(self):
        outcome = self.outcome
        known = [(set(ours), set(theirs)) for ours, theirs in outcome.places.values() if theirs]
        return [
            f"{sum(bool(ours & theirs) for ours, theirs in known)} of {len(known)}",
            f"{self.counted - len(self.miscounted)} of {self.counted}" if self.counted else "-",
            f"{outcome.by_gdb:,}",
            f"{outcome.share:.1%}",
            str(outcome.unsteady),
            str(len(outcome.wrong)) + f" ({outcome.corrected})" * bool(outcome.corrected),
        ]


HEADING = [
    "program",
    "lines at gdb's place",
    "exact counts",
    "gdb read",
    "dtl too",
    "unsteady",
    "differ",
]


def of_build(build, store, seed=0, functions=8):
    if build.has("go") or build.has("rust"):
        program = builds.make(build, store, seed)
        start, file = ("main.main", "main.go") if build.has("go") else ("main", "program.rs")
        settings = {"GOMAXPROCS": "1", "GODEBUG": "asyncpreemptoff=1", "GOGC": "off"}
        subject = Subject([program.path], "a.out", program.path, start, environment=settings)
        return _sampled(subject, [file], program.path.parent, seed)
    file = "program.cc" if build.has("cpp") else "program.c"
    text = random_programs.generate(f"{build} {seed}", functions)
    program = builds.make(build, store / "variables", seed, {file: text})
    subject, folder = (
        Subject([program.path], "a.out", program.path, members=True),
        program.path.parent,
    )
    done, hits = oracle.hits_of_lines(subject, [file], folder)
    runs = random_programs.runs_in(run(program.path))
    assert random_programs.runs_in(done.out) == runs, "tracing has changed what the program does"
    pairs = {
        n: (hits.get(f"{file}:{n}", 0), runs.get(n, 0)) for n in random_programs.counted_lines(text)
    }
    miscounted = {line: pair for line, pair in pairs.items() if pair[0] != pair[1]}
    return Verdict(oracle.compare(subject, list(hits), folder), len(pairs), miscounted)


def of_real(name, folder, seed=0, count=_MOST_LINES, files=()):
    files, work = files or _REAL[name][0], _REAL[name][1]
    folder.mkdir(parents=True, exist_ok=True)
    if name == "libc":
        run("gcc", "-O1", "-fno-builtin", work, "-o", folder / "tour")
        subject = Subject([folder / "tour"], "libc", libc())
    else:
        settings = {"PYTHONHASHSEED": "0", "PYTHONMALLOC": "malloc"}
        subject = Subject([_PYTHON, "-SB", work], "a.out", _PYTHON, environment=settings)
    return _sampled(subject, files, folder, seed, count)


def _sampled(subject, files, folder, seed, count=_MOST_LINES):
    ran = sorted(oracle.hits_of_lines(subject, files, folder)[1])
    chosen = random.Random(seed).sample(ran, min(count, len(ran)))
    return Verdict(oracle.compare(subject, chosen, folder))
