"""The commands that start with a colon. Each is one function and one row of COMMANDS."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from functools import partial

from prompt_toolkit.document import Document

from dtl.base.errors import DtlError, did_you_mean
from dtl.base.tuples import NamedTuple
from dtl.binary.module import Module
from dtl.builtins.registry import BUILTINS
from dtl.config.scripts import Script
from dtl.model.values import Aggregation, Drop, encode
from dtl.output import progress
from dtl.output.profile import one_line
from dtl.output.select import choose
from dtl.output.threads import dump_text
from dtl.output.writer import Described
from dtl.process.names import split_processes
from dtl.process.spawn import split_command
from dtl.repl import interrupts
from dtl.repl.shell import Shell
from dtl.repl.status import plural
from dtl.repl.top import Top
from dtl.repl.worksheet import with_arguments
from dtl.tools.disassembly import Lister
from dtl.tools.lookup import find_bodies, frame_note, parse_spec
from dtl.tools.source import source_listing
from dtl.unwind.tables import unwind_table

_MOST_PROBES_SHOWN = 1000
_MOST_FUNCTIONS_SHOWN = 10
_INTRODUCTION = """\
Type a D clause, and it goes live. Tab completes; Ctrl-C clears the line.

  pid$target:libc:malloc:entry { @[ustack()] = count(); }
"""


class Command(NamedTuple):
    operands: str  # in brackets if they may be left out; completion goes by these words
    summary: str
    run: Callable[[Shell, str], None]


def _attach(shell: Shell, processes: str) -> None:
    for process in split_processes(processes):
        shell.attach(partial(shell.session.attach, process))


def _cgroup(shell: Shell, path: str) -> None:
    shell.attach(partial(shell.session.attach_cgroup, _path(path)))


def _unit(shell: Shell, name: str) -> None:
    shell.attach(partial(shell.session.attach_unit, name))


def _container(shell: Shell, prefix: str) -> None:
    shell.attach(partial(shell.session.attach_container, prefix))


def _wait(shell: Shell, program: str) -> None:
    shell.wait_for(_path(program))


def _run(shell: Shell, line: str) -> None:
    command = line.removeprefix("--hold ")
    shell.launch(command, hold=command != line)


def _symbols(module: Module) -> str:
    if module.debug_file:
        source = "debug file"
    elif module.section(".symtab"):
        source = "symtab and DWARF" if module.dwarf_file else "symtab"
    else:
        source = "stripped"
    return f"{plural(len(module.functions), 'function')}, {source}"


def _modules(shell: Shell, _: str) -> None:
    if not (pids := shell.session.targets):
        raise DtlError("there is no target; use :attach or :run")
    with progress.working("reading symbols and unwind tables"):
        modules = dict.fromkeys(
            each.module for each in shell.session.context.modules.loaded(pids[0])
        )
        rows = [(one_line(m.name), _symbols(m), unwind_table(m).outline.status) for m in modules]
    shell.console.table(("MODULE", "SYMBOLS", "UNWIND"), rows)


def _threads(shell: Shell, _: str) -> None:
    if not shell.session.targets:
        raise DtlError("there is no target; use :attach or :run")
    with progress.working("reading the threads"):
        dump = shell.session.threads()
    shell.console.say(dump_text(dump, shell.session.options).rstrip("\n"))


def _probes(shell: Shell, pattern: str) -> None:
    with progress.working("matching probes"):
        probes = shell.session.probes(pattern)
    rows = [(str(id), *map(one_line, probe[:4])) for id, probe in probes[:_MOST_PROBES_SHOWN]]
    if rows:
        shell.console.table(("ID", "PROVIDER", "MODULE", "FUNCTION", "NAME"), rows)
    cut = f"; the first {len(rows):,} are shown" if len(rows) < len(probes) else ""
    shell.console.say(f"{plural(len(probes), 'probe')}{cut}", "faint")


def _list(shell: Shell, _: str) -> None:
    console, entries = shell.console, shell.worksheet.entries
    for entry in entries:
        label = f"[{entry.number}] "
        text = entry.text.expandtabs(4).replace("\n", "\n" + " " * len(label))
        console.show(console.paint(label, "strong") + console.paint(text, None))
    if not entries:
        console.say("no clauses", "faint")
    if aggregations := shell.catalog.aggregations():
        console.say(f"aggregations: {', '.join(name for name, _ in aggregations)}", "faint")


def _edit(shell: Shell, number: str) -> None:
    shell.editing = shell.worksheet.entry(number)
    shell.draft = Document(shell.editing.text.expandtabs(4))


def _drop(shell: Shell, numbers: str) -> None:
    worksheet = shell.worksheet
    chosen = worksheet.entries if numbers == "all" else map(worksheet.entry, numbers.split())
    if not (entries := list({entry.number: entry for entry in chosen}.values())):
        raise DtlError("there are no clauses to drop")
    with progress.working("detaching probes"):
        worksheet.drop(entries)
    shell.console.say(f"[{', '.join(str(entry.number) for entry in entries)}] dropped")


def _known(shell: Shell, word: str) -> str:
    """The aggregation's name, whether or not it was written with its @."""
    name, known = f"@{word.removeprefix('@')}", [name for name, _ in shell.catalog.aggregations()]
    if name not in known:
        others = f"there {'are' if known[1:] else 'is'} {', '.join(known) or 'none yet'}"
        raise DtlError(f"no aggregation is called {name}; {others}")
    return name


def _snapshots(shell: Shell, names: Sequence[str]) -> list[Aggregation]:
    with progress.working(f"reading {', '.join(names)}"), interrupts.shielded():
        aggregations = shell.session.aggregations()
    return [aggregations.get(name) or Aggregation(name, "count", ()) for name in names]


def _print(shell: Shell, words: str) -> None:
    names = [_known(shell, word) for word in words.split()]
    if not (names := names or [name for name, _ in shell.catalog.aggregations()]):
        raise DtlError("there are no aggregations yet")
    for aggregation in _snapshots(shell, names):
        shell.console.say(shell.aggregation_text(aggregation))


def _clear(shell: Shell, word: str) -> None:
    shell.session.clear(name := _known(shell, word))
    shell.console.say(f"{name} cleared")


def _top(shell: Shell, word: str) -> None:
    name = _known(shell, word)
    top = Top(name, lambda: shell.session.aggregations().get(name), shell.toolbar)
    shell.view(top.app, top.refresh)


def _path(word: str) -> str:
    is_quoted = len(word) > 1 and word[0] == word[-1] in "\"'"
    return os.path.expanduser(word[1:-1] if is_quoted else word)


def _flame(shell: Shell, operands: str) -> None:
    word, _, file = operands.partition(" ")
    if not file:
        raise DtlError("name a file too, as in :flame @a graph.html")
    (aggregation,), path = _snapshots(shell, [_known(shell, word)]), _path(file.strip())
    format = choose(None, path, default="flamegraph")
    with open(path, "wb") as stream:
        writer = format.open(
            stream, shell.session.options, lambda m: shell.console.say(m, "warning")
        )
        writer.write(aggregation)
        for kind, lost in shell.session.stats().drops.items():
            writer.write(Drop(kind, lost, f"{kind} drops: {lost}"))
        if isinstance(writer, Described):
            writer.describe(shell.run())
        writer.finish()
    shell.console.say(f"wrote {path} ({format.name}, {plural(len(aggregation.rows), 'row')})")


def _dis(shell: Shell, function: str) -> None:
    spec, context = parse_spec(function), shell.session.context
    with progress.working(f"disassembling {function}"):
        bodies = [(body, frame_note(body, spec)) for body in find_bodies(context, spec)]
        if spec.offset is not None and not (bodies := [each for each in bodies if each[1]]):
            raise DtlError(f"{spec.function} has no instruction at +{spec.offset:#x}")
        lister = Lister(context, shell.console.coloured)
        shown = bodies[:_MOST_FUNCTIONS_SHOWN]
        listings = ["\n".join(lister.lines(body, notes=notes)) for body, notes in shown]
    shell.console.show("\n\n".join(listings))
    if len(bodies) > len(shown):
        shell.console.say(f"and {plural(len(bodies) - len(shown), 'more function')}", "faint")


def _source(shell: Shell, place: str) -> None:
    with progress.working(f"reading the lines of {place}"):
        rows = list(source_listing(shell.session.context, place, shell.console.coloured))
    shell.console.show("\n".join(rows))


def _load(shell: Shell, operands: str) -> None:
    file, *arguments = [operands] if os.path.exists(_path(operands)) else split_command(operands)
    script = interrupts.interruptibly(partial(Script.read, _path(file)))
    shell.add(script._replace(text=with_arguments(script.text, arguments)))


def _save(shell: Shell, file: str) -> None:
    if not (entries := shell.worksheet.entries):
        raise DtlError("there are no clauses to save")
    with open(path := _path(file), "wb") as stream:
        stream.write(encode(shell.worksheet.script()))
    shell.console.say(f"wrote {path} ({plural(len(entries), 'clause')})")


def _set(shell: Shell, setting: str) -> None:
    if not setting:
        rows = [(name, str(value)) for name, value in shell.catalog.options().items()]
        shell.console.table(("OPTION", "VALUE"), rows)
        return
    name, *value = setting.replace("=", " ", 1).split(None, 1) or [setting]
    shell.session.set_option(name, *value)
    shell.console.say(f"{name} = {shell.catalog.options().get(name, 'accepted, with no effect')}")


def _help(shell: Shell, topic: str) -> None:
    console = shell.console
    if topic in BUILTINS:
        console.say(BUILTINS[topic].signature, "strong")
        console.say(f"  {BUILTINS[topic].summary}")
        return
    names = [_full_name(f":{topic.removeprefix(':')}")] if topic else list(COMMANDS)
    if not topic:
        console.say(_INTRODUCTION)
    for name in names:
        usage = f"  {name} {COMMANDS[name].operands}".ljust(28)
        console.show(console.paint(usage, "name") + COMMANDS[name].summary)


COMMANDS = {
    ":attach": Command("PID", "trace a running process, or all of a name", _attach),
    ":wait": Command("PROGRAM", "trace the next run of a program", _wait),
    ":cgroup": Command("CGROUP", "trace all that runs in a cgroup", _cgroup),
    ":unit": Command("UNIT", "trace a systemd unit's cgroup", _unit),
    ":container": Command("CONTAINER", "trace a container's cgroup, by its id", _container),
    ":run": Command("[--hold] COMMAND", "start a command, and trace it", _run),
    ":continue": Command("", "let a held command run", lambda shell, _: shell.resume()),
    ":detach": Command(
        "", "let go of the target; clauses and values stay", lambda s, _: s.detach()
    ),
    ":modules": Command("", "list the modules, with symbol and unwind status", _modules),
    ":threads": Command("", "show what every thread is doing now, and any deadlock", _threads),
    ":probes": Command("PATTERN", "list the probes that a description matches", _probes),
    ":list": Command("", "list the clauses, by number", _list),
    ":edit": Command("N", "change a clause while it runs", _edit),
    ":drop": Command("N...", "remove clauses, or all", _drop),
    ":print": Command("[@a]", "print an aggregation, or all of them", _print),
    ":clear": Command("@a", "set an aggregation's values to zero", _clear),
    ":top": Command("@a", "watch an aggregation, largest first", _top),
    ":flame": Command("@a FILE", "write a flame graph", _flame),
    ":dis": Command("FUNCTION", "disassemble a function, or a frame as printed", _dis),
    ":source": Command("FILE:LINE", "show source text, with the lines that can be probed", _source),
    ":load": Command("FILE [ARGUMENT...]", "add a script's clauses", _load),
    ":save": Command("FILE", "write the clauses as a script for dtl -s", _save),
    ":set": Command("[OPTION]", "set an option, as NAME or NAME=VALUE; or show all", _set),
    ":help": Command("[NAME]", "describe the commands, or a built-in", _help),
    ":quit": Command("", "run END, print the aggregations, and leave", lambda s, _: s.quit()),
}


# These change the session, or read keys themselves.
_NOT_INTERRUPTED = ":attach :run :continue :detach :edit :drop :clear :top :load :set :quit".split()  # noqa: SIM905
_NOT_INTERRUPTED += [":wait", ":cgroup", ":unit", ":container"]


def _full_name(word: str) -> str:
    fitting = [name for name in COMMANDS if name.startswith(word.replace("?", "help"))]
    if set(fitting) == {":continue", ":container"}:  # :cont has always been the first
        return ":continue"
    if len(fitting) == 1:
        return fitting[0]
    hint = f"it could be {' or '.join(fitting)}" if fitting else did_you_mean(word, COMMANDS)
    raise DtlError(f"there is no command {word}; {hint or ':help lists them'}")


def execute(shell: Shell, line: str) -> None:
    word, *rest = line.split(None, 1)
    name, operands = _full_name(word), "".join(rest).strip()
    command = COMMANDS[name]
    is_optional = not command.operands or re.fullmatch(r"\[\S*\]", command.operands)
    if (operands and not command.operands) or not (operands or is_optional):
        raise DtlError(f"usage: {name} {command.operands}".rstrip())
    try:
        run = partial(command.run, shell, operands)
        run() if name in _NOT_INTERRUPTED else interrupts.interruptibly(run)
    except OSError as error:
        raise DtlError(f"{error.filename or name}: {error.strerror}") from None
