"""dtrace's command line: run scripts, list their probes, or start the REPL."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

from dtl.base.errors import DtlError, UsageError, did_you_mean
from dtl.commands.arguments import Arguments, interpreter_options, usage
from dtl.commands.destination import report
from dtl.commands.messages import say
from dtl.commands.outputs import Outputs
from dtl.commands.signals import stop_on_signals
from dtl.commands.targets import (
    Readiness,
    awaited_program,
    duration,
    names_targets,
    take_running_targets,
    take_targets,
)
from dtl.config import bundled
from dtl.config.options import Options
from dtl.config.scripts import Script
from dtl.output.progress import working
from dtl.session import Session

_DESCRIPTIONS = re.compile(r'(?:"[^"]*"|[^{/;])*')  # up to the predicate or the actions
_LAST_FIELDS = {"n": "name", "P": "provider", "m": "module", "f": "function", "i": "name"}


def run(arguments: Arguments) -> int:
    titled = [_bundled(arguments)] if arguments.command.name else list(_scripts(arguments))
    scripts = [script for _, script in titled]
    outputs = Outputs(arguments, scripts)
    destination = outputs.destination
    options = Options()
    for script in scripts:
        options = interpreter_options(script.text, options)
    options = destination.implied(arguments.options(options))
    if not scripts and not arguments.has("l"):
        return _repl(arguments, options)
    readiness, seconds = Readiness(arguments), duration(arguments)
    session = Session(
        scripts, args=arguments.operands, options=options, duration=seconds, warn=outputs.warn
    )
    with closing(session):
        session.context.modules.progress = working
        take_targets(session, arguments, readiness)
        session.check()
        if arguments.has("S"):
            print(session.c_source(), file=sys.stderr)
        if arguments.has("l"):
            from dtl.commands.listing import list_probes

            with destination.stream() as stream:
                list_probes(session, stream, verbose=arguments.has("v"))
        elif not arguments.has("e"):
            return _trace(session, [title for title, _ in titled], arguments, outputs, readiness)
    return 0


def _trace(
    session: Session,
    titles: Sequence[str],
    arguments: Arguments,
    outputs: Outputs,
    readiness: Readiness,
) -> int:
    with closing(outputs):
        outputs.prepare(session)
        with working("starting to trace"):
            session.start(outputs)
        stop_on_signals(session)
        if not session.options.quiet:
            for title, count in zip(titles, session.matches(), strict=True):
                say(f"{title} matched {count} probe{'s' * (count != 1)}")
        if arguments.has("v"):
            for number, probe in session.probes_of(session.clauses):
                say(f"enabled probe {number}, {probe}")
        _report_to_the_end(session, outputs, readiness)
    if session.options.stats:
        from dtl.commands.statistics import describe

        print(describe(session), file=sys.stderr)
    return (session.exit_status or 0) & 0xFF


def _report_to_the_end(session: Session, outputs: Outputs, readiness: Readiness) -> None:
    """A fatal error ends the trace as a signal does, so what was gathered is printed first."""
    try:
        session.resume()
        outputs.begin()
        readiness.announce()
        report(session)
    except Exception:
        session.stop()
        with suppress(Exception):  # as when the output is what failed; the first error is told
            report(session)
        raise


def _repl(arguments: Arguments, options: Options) -> int:
    if arguments.operands:
        word = arguments.operands[0]
        if hint := did_you_mean(word, bundled.command_names()):
            raise UsageError(f"there is no command '{word}'; {hint}")
        flag = "-s" if os.path.isfile(word) else "-n"
        raise UsageError(f"no script given; did you mean dtl {flag} '{word}'?")
    if arguments.has("every") or arguments.has("metrics"):
        raise UsageError("--every and --metrics need a script; give -n or -s")
    if not (os.isatty(0) and os.isatty(1)):
        raise UsageError(
            f"no script given, and no terminal for the REPL; give -n or -s\n"
            f"{usage(arguments.command)} (see dtl --help)"
        )
    from dtl.repl import app

    options = options._replace(bufsize=options.bufsize or app.BUFFER_BYTES)
    command, awaited, readiness = (
        arguments.only("c"),
        awaited_program(arguments),
        Readiness(arguments),
    )
    with closing(Session(options=options, duration=duration(arguments), editable=True)) as session:
        take_running_targets(session, arguments)

        def on_ready() -> None:
            session.start_clock()
            readiness.announce()

        return app.run(session, command, awaited, on_ready)


def _bundled(arguments: Arguments) -> tuple[str, Script]:
    script = bundled.read(arguments.command.name)
    example = f"as in: dtl {script.name} {script.usages[0]}"
    required = [word for word in script.operands if not word.startswith("[")]
    if not len(required) <= len(arguments.operands) <= len(script.operands):
        wanted = " ".join(script.operands) or "no arguments besides flags"
        raise UsageError(f"{script.name} takes {wanted}, {example}")
    if script.needs_target and not names_targets(arguments):
        raise UsageError(f"{script.name} needs a target, {example}")
    return f"script '{script.name}.d'", Script(script.text, f"{script.name}.d", is_file=True)


def _scripts(arguments: Arguments) -> Iterator[tuple[str, Script]]:
    """Each with what the `matched` line calls it."""
    texts = 0
    for flag, value in arguments.flags:
        if flag.key == "s":
            yield f"script '{value}'", Script.read("/dev/stdin" if value == "-" else value)
        elif flag.key in _LAST_FIELDS:
            texts += 1
            name = f"<-{flag.key} {texts}>" if texts > 1 else f"<-{flag.key}>"
            text = _by_id(value) if flag.key == "i" else value
            title = f"description '{_DESCRIPTIONS.findall(value)[0]}'"
            yield title, Script(text, name, _LAST_FIELDS[flag.key])


def _by_id(text: str) -> str:
    """The clause, with a description in place of each id that it starts with."""
    ids = re.match(r"\s*\d{1,10}(\s*,\s*\d{1,10})*(?![\w:])", text)
    if not ids:
        raise UsageError(f"-i takes a probe's id, as 'dtl -l' shows it, not '{text}'")
    with closing(Session()) as session:
        listed = dict(session.probes())
    numbers = [int(number) for number in ids[0].split(",")]
    if unknown := [number for number in numbers if number not in listed]:
        raise DtlError(f"no probe has the id {unknown[0]}; 'dtl -l' lists those that -i can name")
    return ", ".join(str(listed[number]) for number in numbers) + text[ids.end() :]
