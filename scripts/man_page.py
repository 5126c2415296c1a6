"""The man page, made from the table of flags whenever the package is built.

Run by itself, this prints the page: `python scripts/man_page.py | man -l -`.
"""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]
DESCRIPTION = """\
dtl runs scripts in DTrace's language, D, as eBPF. Its probes stand on the functions, lines, \
variables and USDT markers of running programs, on timers, and in the kernel. Stacks are unwound \
in the kernel by call-frame information, so programs need no frame pointers.
With no script, on a terminal, dtl starts a REPL. It needs root, or CAP_BPF, CAP_PERFMON and \
CAP_SYS_PTRACE."""
EXAMPLES = {
    "Who calls malloc, and how often": (
        "dtl -n 'pid$target:libc:malloc:entry\n    { @[ustack()] = count(); }' -p PID"
    ),
    "A flame graph, by one of the scripts that dtl bundles": (
        "dtl oncpu -p PID --duration 10 -o cpu.html"
    ),
    "The probes of a function, with the types of its arguments": (
        "dtl -lv -n 'pid$target:libc:fopen:' -p PID"
    ),
}


def escaped(text):
    """Without this, roff may print hyphens and quotes that a shell does not take."""
    special = {"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti", '"': r"\(dq"}
    return re.sub(r"(?m)^\.", r"\\&.", text.translate(str.maketrans(special)))


def bold(text):
    return rf"\fB{escaped(text)}\fR"


def from_markdown(cell):
    parts = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", cell.strip()).split("`")
    return "".join((bold if n % 2 else escaped)(part) for n, part in enumerate(parts))


def table(heading):
    """The rows of the table under a heading of the manual's page on the command line."""
    section = (ROOT / "docs/command-line.md").read_text().split(f"\n## {heading}\n")[1]
    for term, meaning in re.findall(r"(?m)^\|(.*?)\|(.*)\|$", section.split("\n## ")[0])[2:]:
        yield from (".TP", from_markdown(term), from_markdown(meaning))


def flag_list(command):
    for flag in command.flags:
        value = rf" \fI{flag.metavar}\fR" if flag.metavar else ""
        yield from (".TP", ", ".join(map(bold, flag.spellings)) + value, escaped(flag.help))


def lines():
    # These two are run by path, since nothing is installed yet while the package is built.
    flags = runpy.run_path(ROOT / "dtl/config/flags.py")
    version = runpy.run_path(ROOT / "dtl/base/version.py")["VERSION"]
    yield from (f'.TH DTL 1 "" "dtl {version}" "User Commands"', ".nh", ".ad l")
    yield from (".SH NAME", r"dtl \- DTrace for Linux", ".SH SYNOPSIS")
    for command in (flags["TRACE"], *flags["COMMANDS"]):
        yield from (f"{bold(f'dtl {command.name}'.strip())} {escaped(command.usage)}", ".br")
    yield from (".SH DESCRIPTION", escaped(DESCRIPTION).replace("\n", "\n.PP\n"))
    yield from (".SH OPTIONS", *flag_list(flags["TRACE"]), ".SH COMMANDS")
    for command in flags["COMMANDS"]:
        yield f".SS dtl {command.name}"
        yield from (escaped(f"{command.help[0].upper()}{command.help[1:]}."), *flag_list(command))
    yield from (".SH EXIT STATUS", *table("Exit status"))
    yield from (".SH ENVIRONMENT", *table("Environment"), ".SH EXAMPLES")
    for purpose, example in EXAMPLES.items():
        yield from (f"{purpose}:", ".IP", ".EX", escaped(example), ".EE", ".nh", ".PP")
    yield from ("The manual, in docs/ of dtl's source, has D, the providers and the options of",)
    yield from (rf"{bold('-x')}.", ".SH SEE ALSO", r"\fBbpftrace\fR(8), \fBperf\fR(1)")


def page():
    return "\n".join(lines()) + "\n"


if __name__ == "__main__":
    print(page(), end="")
