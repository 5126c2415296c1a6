"""The REPL's loop: read an input, act on it, and lose nothing when it is wrong."""

from __future__ import annotations

import signal
from collections.abc import Callable
from contextlib import closing, suppress

from prompt_toolkit.application import get_app_session
from prompt_toolkit.document import Document

from dtl.base.errors import DtlError
from dtl.base.version import VERSION
from dtl.config.options import MIB
from dtl.config.scripts import Script
from dtl.lang.diagnostics import CompileError
from dtl.output import progress
from dtl.repl import cursor
from dtl.repl.commands import COMMANDS, execute
from dtl.repl.interrupts import Interrupted
from dtl.repl.shell import Shell
from dtl.session import Session

BUFFER_BYTES = 4 * MIB
"""For records. Behind a larger buffer, a flood would go on long after its clause was dropped."""

_INPUT = "<input>"


def run(
    session: Session, command: str | None, awaited: str | None, on_ready: Callable[[], None]
) -> int:
    """Take over an editable session that has not been started. Gives the exit status."""
    shell = Shell(session, COMMANDS)
    session.context.modules.progress = shell.status.working
    # Raw between prompts too, so that Ctrl-C is only ever a key; see interrupts.py.
    with closing(session), get_app_session().input.raw_mode():
        shell.start()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: shell.quit())
        _greet(shell, command, awaited)
        on_ready()
        with suppress(EOFError):
            while not shell.quitting:
                _step(shell)
        shell.finish()
    return 0


def _greet(shell: Shell, command: str | None, awaited: str | None) -> None:
    say, targets = shell.console.say, shell.describe_targets()
    say(
        f"dtl {VERSION}. Type a D clause and it goes live; Tab completes; :help says more.", "faint"
    )
    if targets:
        say(f"attached to {', '.join(targets)}")
    elif awaited is not None:
        shell.wait_for(awaited)
    elif command is None:
        say("There is no target yet: use :attach PID or :run COMMAND.", "faint")
    if command is not None:
        shell.launch(command)


def _step(shell: Shell) -> None:
    try:
        text = shell.read().rstrip()
    except KeyboardInterrupt:
        text = ""
    text = cursor.as_command(text) or text
    try:
        if cursor.is_command(text):
            shell.editing = None
            execute(shell, text)
        else:
            _submit(shell, text)
    except Interrupted:
        progress.abandon()
        shell.console.say("interrupted", "warning")
    except DtlError as error:
        shell.console.report(error)
    except (OSError, EOFError):
        raise  # the terminal is gone, or the session is ending
    except Exception as error:  # a bug in one command should not cost what has been gathered
        shell.console.report(DtlError(f"internal error ({error!r}); this is a bug in dtl"))


def _submit(shell: Shell, text: str) -> None:
    """After an error the text comes back to the prompt, with the cursor at the fault."""
    try:
        if not cursor.is_blank(text):
            shell.add(Script(text, _INPUT))
    except DtlError as error:
        diagnostics = error.diagnostics if isinstance(error, CompileError) else ()
        places = [found.span.start for found in diagnostics if found.span.source.text == text]
        shell.draft = Document(text, min(places, default=len(text)))
        raise
    shell.editing = None
