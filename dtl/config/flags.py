"""The command line's flags: one table for the parser, `--help` and shell completion."""

from __future__ import annotations

from typing import NamedTuple


class Flag(NamedTuple):
    short: str  # a letter, or ""
    long: str  # a word, or ""
    metavar: str  # "" if it takes no value
    help: str
    option: str = ""  # the -x option that it stands for

    @property
    def key(self) -> str:
        return self.long or self.short

    @property
    def spellings(self) -> list[str]:
        return [dashes + name for dashes, name in (("-", self.short), ("--", self.long)) if name]


class Command(NamedTuple):
    name: str  # "" for tracing, which needs no word
    usage: str
    help: str
    flags: tuple[Flag, ...]


_TARGET = (
    Flag("p", "", "PID", "trace this process, or all of this name; a list has commas"),
    Flag("c", "", "COMMAND", "start this command and trace it, as $target"),
)
TARGET_FLAGS = (
    *_TARGET,
    Flag("", "wait", "PROGRAM", "trace the next run of this program, from its first call"),
    Flag("", "cgroup", "CGROUP", "trace all that runs in this cgroup, now and later"),
    Flag("", "unit", "UNIT", "trace the cgroup of this systemd unit"),
    Flag("", "container", "CONTAINER", "trace the cgroup of the container whose id starts so"),
)
DURATION = Flag("", "duration", "TIME", "end the trace after this long, as in 10s or 2m")
READY_FD = Flag("", "ready-fd", "FD", "write a line to this descriptor once the probes are live")
_OUTPUT = Flag("o", "", "FILE", "write the output here; the extension chooses the format")
_FORMAT = Flag("", "format", "FORMAT", "text, json, folded, flamegraph, svg, pprof or trace")
_QUIET = Flag("q", "", "", "print only what the script prints", "quiet")
_OPTION = Flag("x", "", "OPTION", "set an option, as NAME or NAME=VALUE")
_DEBUG_DIR = Flag("", "debug-dir", "DIR", "look here for binaries and debug files", "debugdir")
_HELP = Flag("h", "help", "", "show this help")

TRACE = Command(
    "",
    "[FLAGS] [MACRO ARGUMENTS]",
    "run D scripts; with none, on a terminal, start the REPL",
    (
        Flag("n", "", "CLAUSE", "run this D text, as in 'pid$target:libc:malloc:entry { ... }'"),
        Flag("s", "", "SCRIPT", "run this D file; - is standard input"),
        Flag("P", "", "PROVIDER", "like -n, where a description ends at the provider"),
        Flag("m", "", "MODULE", "like -n, where a description ends at the module"),
        Flag("f", "", "FUNCTION", "like -n, where a description ends at the function"),
        Flag("i", "", "ID", "like -n, where a description is a probe's id"),
        *TARGET_FLAGS,
        DURATION,
        READY_FD,
        Flag("l", "", "", "list the probes that match, and enable none"),
        Flag("v", "", "", "say more: with -l, each probe's argument types"),
        Flag("e", "", "", "check the script, and exit"),
        Flag("S", "", "", "show the generated C, on standard error"),
        _QUIET,
        Flag("F", "", "", "indent by call depth", "flowindent"),
        Flag("w", "", "", "allow system(), raise(), stop() and freopen()", "destructive"),
        Flag("Z", "", "", "allow descriptions that match nothing yet", "zdefs"),
        Flag("b", "", "SIZE", "set the size of the record buffer, as in 16m", "bufsize"),
        _OPTION,
        Flag("C", "", "", "run the C preprocessor over scripts", "cpp"),
        Flag("D", "", "NAME", "with -C, define a macro, as NAME or NAME=VALUE", "define"),
        Flag("U", "", "NAME", "with -C, undefine a macro", "undef"),
        Flag("I", "", "DIR", "with -C, look for #include files here", "incdir"),
        Flag("X", "", "MODE", "with -C, s asks for traditional cpp; a, c and t do nothing", "stdc"),
        Flag("L", "", "DIR", "accepted for DTrace's sake; it has no effect", "libdir"),
        _OUTPUT,
        _FORMAT,
        Flag("", "record", "FILE", "store the results without names, for 'dtl report'"),
        Flag("", "every", "TIME", "start a new -o or --record file this often; its name has %H%M"),
        Flag("", "metrics", "[ADDRESS:]PORT", "serve the aggregations to Prometheus"),
        _DEBUG_DIR,
        Flag("V", "version", "", "show dtl's version"),
        _HELP,
    ),
)

SCRIPT_KEYS = ("n", "s", "P", "m", "f", "i")  # the flags that give a script
BUNDLED_FLAGS = tuple(
    flag
    for flag in TRACE.flags
    if flag.key not in (*SCRIPT_KEYS, "C", "D", "U", "I", "X", "L", "version")
)

COMMANDS = (
    Command(
        "stacks",
        "-p PID [FLAGS]",
        "print what every thread is doing now, and any deadlock",
        (
            *TARGET_FLAGS,
            DURATION._replace(help="let the targets run for this long first, as in 10s"),
            *(_OUTPUT, _FORMAT, _DEBUG_DIR, _OPTION, _HELP),
        ),
    ),
    Command(
        "top",
        "-p PID [FLAGS]",
        "watch the hottest functions and their callers",
        (*TARGET_FLAGS, DURATION, _DEBUG_DIR, _OPTION, _HELP),
    ),
    Command(
        "report",
        "FILE... [FLAGS]",
        "name and print recordings, merging their aggregations or comparing two",
        (
            Flag("", "diff", "", "show what changed from the first recording to the second"),
            Flag("", "scale", "", "with --diff, scale the first run to the second one's duration"),
            Flag("", "normalize", "", "with --diff, scale it to the second one's totals"),
            *(_OUTPUT, _FORMAT, _DEBUG_DIR, _QUIET, _OPTION, _HELP),
        ),
    ),
    Command(
        "annotate",
        "MODULE:FUNCTION (-p PID | -c COMMAND) [FLAGS]",
        "show a function's instructions, with how often each ran",
        (
            *_TARGET,
            Flag("", "sample", "", "take timer samples, and probe no instruction"),
            DURATION,
            Flag("o", "", "FILE", "write the listing here"),
            _DEBUG_DIR,
            _OPTION,
            _HELP,
        ),
    ),
    Command("scripts", "[NAME]", "list the bundled scripts, or print one to edit", (_HELP,)),
    Command("help", "[COMMAND]", "describe dtl, or one of its commands", (_HELP,)),
    Command("doctor", "", "say what this machine has, what it lacks, and how to get it", (_HELP,)),
    Command("completion", "bash|zsh", "print the completion script for a shell", (_HELP,)),
)
