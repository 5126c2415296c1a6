"""dtrace's command line: run scripts, list their probes, or start the REPL."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress

from dtl.base.errors import DtlError, UsageError
from dtl.commands.arguments import Arguments, interpreter_options, usage
from dtl.commands.destination import Destination, open_output, report
from dtl.commands.messages import say
from dtl.commands.signals import stop_on_signals
from dtl.commands.targets import Readiness, duration, take_targets
from dtl.config.options import Options
from dtl.config.scripts import Script
from dtl.output.progress import working
from dtl.session import Session

_LAST_FIELDS = {"n": "name", "P": "provider", "m": "module", "f": "function", "i": "name"}


def run(arguments: Arguments) -> int:
    destination = Destination(arguments)
    titled = list(_scripts(arguments))
    scripts = [script for _, script in titled]
    options = Options()
    for script in scripts:
        options = interpreter_options(script.text, options)
    options = destination.implied(arguments.options(options))
    if not scripts and not arguments.has("l"):
        return _repl(arguments, options)
    readiness, seconds = Readiness(arguments), duration(arguments)
    session = Session(scripts, args=arguments.operands, options=options, duration=seconds, warn=say)
    with closing(session):
        session.context.modules.progress = working
        take_targets(session, arguments)
        session.check()
        if arguments.has("S"):
            print(session.c_source(), file=sys.stderr)
        if arguments.has("l"):
            from dtl.commands.listing import list_probes

            with destination.stream() as stream:
                list_probes(session, stream, verbose=arguments.has("v"))
        elif not arguments.has("e"):
            return _trace(
                session, [title for title, _ in titled], arguments, destination, readiness
            )
    return 0


def _trace(
    session: Session,
    titles: Sequence[str],
    arguments: Arguments,
    destination: Destination,
    readiness: Readiness,
) -> int:
    with ExitStack() as files:
        if path := arguments.last("record"):
            if arguments.has("o") or arguments.has("format"):
                raise UsageError("--record prints nothing; give -o and --format to 'dtl report'")
            writer, record = None, files.enter_context(open_output(path))
        else:
            stream = files.enter_context(destination.stream())
            writer, record = destination.writer(stream, session.options), None
        with working("starting to trace"):
            session.start(writer=writer, record=record)
        stop_on_signals(session)
        if not session.options.quiet:
            for title, count in zip(titles, session.matches(), strict=True):
                say(f"{title} matched {count} probe{'s' * (count != 1)}")
        if arguments.has("v"):
            for number, probe in session.probes_of(session.clauses):
                say(f"enabled probe {number}, {probe}")
        readiness.announce()
        _report_to_the_end(session)
    if session.options.stats:
        from dtl.commands.statistics import describe

        print(describe(session), file=sys.stderr)
    return (session.exit_status or 0) & 0xFF


def _report_to_the_end(session: Session) -> None:
    """A fatal error ends the trace as a signal does, so what was gathered is printed first."""
    try:
        session.resume()
        report(session)
    except Exception:
        session.stop()
        with suppress(Exception):  # as when the output is what failed; the first error is told
            report(session)
        raise


def _repl(arguments: Arguments, options: Options) -> int:
    if arguments.operands:
        word = arguments.operands[0]
        flag = "-s" if os.path.isfile(word) else "-n"
        raise UsageError(f"no script given; did you mean dtl {flag} '{word}'?")
    if not (os.isatty(0) and os.isatty(1)):
        raise UsageError(
            f"no script given, and no terminal for the REPL; give -n or -s\n"
            f"{usage(arguments.command)} (see dtl --help)"
        )
    from dtl.repl import app

    options = options._replace(bufsize=options.bufsize or app.BUFFER_BYTES)
    command = arguments.only("c")
    return app.run(Session(pid=arguments.pids(), options=options, editable=True), command)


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
            title = f"description '{re.split('[{/;]', value)[0]}'"
            yield title, Script(text, name, _LAST_FIELDS[flag.key])


def _by_id(text: str) -> str:
    """The clause, with a description in place of each id that it starts with."""
    ids = re.match(r"\s*\d{1,9}(\s*,\s*\d{1,9})*(?![\w:])", text)
    if not ids:
        raise UsageError(f"-i takes a probe's id, as 'dtl -l' shows it, not '{text}'")
    with closing(Session()) as session:
        listed = dict(session.probes())
    numbers = [int(number) for number in ids[0].split(",")]
    if unknown := [number for number in numbers if number not in listed]:
        raise DtlError(f"no probe has the id {unknown[0]}; 'dtl -l' lists those that -i can name")
    return ", ".join(str(listed[number]) for number in numbers) + text[ids.end() :]
