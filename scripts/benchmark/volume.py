"""Floods of records, scripts of many clauses, and very many stacks. Each measures one round."""

from __future__ import annotations

import itertools
import random
import sys
import tempfile
from pathlib import Path

from benchmark.pages import ROOT
from benchmark.peers import dtl_of, first_release
from benchmark.tools import DTL, SCRATCH, build, expect, sized, whole_run

_unseen = itertools.count(1)
_ON_THE_PAGE = ("{zoom: 5}", "{zoom: 0}", "{q: 'method1'}", "{q: ''}", "{view: 'functions'}")


def json_flood() -> dict[str, float]:
    """The traps are in both times. They are the kernel's, so user time is nearly all dtl's own."""
    calls = sized(1_000_000)
    script = 'pid$target:a.out:pushes:entry { printf("=%d %d %s\\n", tid, arg0, probefunc); }'
    trace = [DTL, "-qn", script, "-c", build("calls")]
    seconds = {}
    for name, format in (("dtl", "json"), ("text", "text")):
        done = whole_run([*trace, "--format", format], f"pushes {calls}\n")
        expect(f"the lines of {format}", done.output.count(" pushes"), calls)
        seconds[name], seconds[f"{name}, user time"] = done.seconds, done.user_seconds
    return seconds


def many_clauses() -> dict[str, float]:
    def run(count: int, *dtl: str) -> float:
        salt = next(_unseen)  # so that it is compiled anew
        clauses = (
            f"pid$target:libc:malloc:entry /arg0 != {salt}{n:05}/ {{ @[{n}] = count(); }}\n"
            for n in range(count)
        )
        (script := SCRATCH / "clauses.d").write_text("".join(clauses))
        done = whole_run([*dtl, "-qs", str(script), "-c", f"{build('calls')} trivial"])
        expect("the rows", sum(line.endswith(" 1") for line in done.output.splitlines()), count)
        return done.seconds

    earlier = dtl_of(first_release())
    run(1, *earlier)  # which fills its cache with all but the script
    figures = {"200": run(sized(200), DTL), "dtl": run(sized(1900), DTL)}
    return figures | {"the first release": run(sized(1900), *earlier)}


def _random_page(count: int) -> Path:
    from dtl.model.frames import Stack
    from tests.output.samples import counts, frame, written

    generator = random.Random(count)
    frames = [frame(f"Class{n % 300}::method{n}(int)", 256 * n) for n in range(8000)]
    paths, rows = [frames[:1]], {}
    while len(rows) < count:
        path = generator.choice(paths)[:60]
        kept = path[: generator.randint(max(1, len(path) - 8), len(path))]
        paths.append(kept + generator.choices(frames, k=generator.randint(1, 12)))
        rows[Stack(reversed(paths[-1]))] = int(generator.paretovariate(1.2))
    (page := SCRATCH / f"{count}.html").write_bytes(written("flamegraph", counts(rows))[0])
    return page


def page() -> dict[str, float]:
    """The slowest of a few steps on the results page, in Chromium, up to its being drawn."""
    sys.path.append(str(ROOT))
    from tests.output.browser import Chromium

    def slowest(count: int) -> float:
        path = SCRATCH / f"{count}.html"
        browser.open((path if path.exists() else _random_page(count)).as_uri())
        drawn = "requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)))"
        timed = "new Promise(done => { const start = performance.now(); go(%s); " + drawn + " })"
        return float(max(browser.evaluate(timed % step) for step in _ON_THE_PAGE))

    browser = Chromium(Path(tempfile.mkdtemp(dir=SCRATCH)))
    try:
        return {"dtl": slowest(sized(100_000)), "1,000": slowest(sized(1000))}
    finally:
        browser.close()
