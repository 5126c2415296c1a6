"""Builds programs with many toolchains, traces each, and prints a table of the outcomes."""

import argparse
import json
import string
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.matrix import builds, checks, variables

STORE = Path(__file__).parents[2] / "build/matrix"
SHOWN = 3  # problems for each check of a build; the rest are in its file problems.txt


def selected(options):
    if not options.names:
        return list(builds.every_build() if options.all else builds.covering_builds())
    pool = list(builds.every_build() if options.all else builds.covering_builds())
    exact = [build for build in builds.every_build() if str(build) in options.names]
    wanted = [name.split("-") for name in options.names]
    return list(dict.fromkeys([b for b in pool if any(b.has(*w) for w in wanted)] + exact))


def examine(build, seed, resume):
    """The verdict, or None if the toolchain made no program that works."""
    try:
        program = builds.make(build, STORE, seed)
    except (AssertionError, pytest.skip.Exception) as error:
        print(f"{build}: not built: {str(error)[-300:]}", file=sys.stderr, flush=True)
        return None
    passed = program.path.with_name("passed.json")
    if resume and passed.exists():
        return checks.Verdict.of_counts(*json.loads(passed.read_text()))
    passed.unlink(missing_ok=True)
    verdict = checks.judge(program)
    if not verdict.wrong:
        passed.write_text(json.dumps([verdict.right, verdict.refused]))
    lines = [f"{build}: {'WRONG; see ' + str(program.path.parent) if verdict.wrong else 'ok'}"]
    for check, problems in verdict.wrong.items():
        lines += [f"  {check} ({len(problems)}): {problem}" for problem in problems[:SHOWN]]
    print("\n".join(lines), file=sys.stderr, flush=True)
    everything = (f"{check}: {each}\n" for check, found in verdict.wrong.items() for each in found)
    program.path.with_name("problems.txt").write_text("".join(everything))
    return verdict


def table(verdicts):
    """Markdown for {build: verdict}, with a note for each reason."""
    reasons = sorted({r for v in verdicts.values() for each in v.refused.values() for r in each})
    letters = dict(zip(reasons, string.ascii_lowercase, strict=False))

    def cell(verdict, check):
        if check in verdict.wrong:
            return f"**{len(verdict.wrong[check])} wrong**"
        right = [str(verdict.right[check])] if verdict.right[check] else []
        refused = sorted(verdict.refused[check].items())
        notes = [f"{count} ({letters[reason]})" for reason, count in refused]
        return ", ".join(right + notes) or "-"

    rows = [["build", *checks.CHECKS], ["---"] * (1 + len(checks.CHECKS))]
    rows += [[str(b), *(cell(v, check) for check in checks.CHECKS)] for b, v in verdicts.items()]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines += ["", *(f"- ({letter}) {reason}" for reason, letter in letters.items())]
    wrong = sum(bool(verdict.wrong) for verdict in verdicts.values())
    return "\n".join([*lines, "", f"{len(verdicts)} builds, {wrong} with a wrong answer."])


def compare_variables(options):
    """Prints the table of docs/debugging.md, and gives the exit status."""
    real = [name for name in ("libc", "python3") if not options.names or name in options.names]
    chosen = [build for build in selected(options) if build.has("dwarf")]
    chosen = [build for build in chosen if not build.has("hugify")]  # whose moved code cannot fire

    def examine(subject):
        if subject in real:
            return variables.of_real(subject, STORE / "variables" / subject, options.seed)
        return variables.of_build(subject, STORE, options.seed)

    print(f"| {' | '.join(variables.HEADING)} |\n{'|---' * len(variables.HEADING)}|")
    failed = False
    with ThreadPoolExecutor(options.jobs) as pool:
        for subject, verdict in zip(chosen + real, pool.map(examine, chosen + real), strict=True):
            print(f"| {' | '.join([str(subject), *verdict.cells])} |", flush=True)
            for problem in verdict.problems[:SHOWN]:
                print(f"  {subject}: {problem}", file=sys.stderr)
            failed |= bool(verdict.problems)
    return int(failed)


def main():
    parser = argparse.ArgumentParser(prog="scripts/test-matrix", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a build, or some of its words, as in clang-lto")
    add("--all", action="store_true", help="every combination, not just every pair of values")
    add("--list", action="store_true", help="print the builds' names, and stop")
    add("--seed", type=int, default=0, help="another seed gives other C and C++ programs")
    add("--resume", action="store_true", help="keep the results of builds that passed last time")
    add("--jobs", type=int, default=1, help="builds to examine at a time")
    add("--variables", action="store_true", help="compare lines and variables with gdb's instead")
    options = parser.parse_args()
    if options.variables:
        return compare_variables(options)
    chosen = selected(options)
    if not chosen:
        parser.error("no build has such a name; try --list, and --all")
    if options.list:
        print(*chosen, sep="\n")
        return 0
    with ThreadPoolExecutor(options.jobs) as pool:
        verdicts = list(pool.map(lambda b: examine(b, options.seed, options.resume), chosen))
    judged = {build: each for build, each in zip(chosen, verdicts, strict=True) if each}
    print(table(judged))
    if unbuilt := [str(build) for build in chosen if build not in judged]:
        print(f"Not built: {', '.join(unbuilt)}.")
    return 1 if any(verdict.wrong for verdict in judged.values()) else 2 if unbuilt else 0


if __name__ == "__main__":
    sys.exit(main())
