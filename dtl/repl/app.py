"""The REPL's loop: read an input, act on it, and lose nothing when it is wrong."""

from __future__ import annotations

import signal
from contextlib import closing, suppress

from prompt_toolkit.application import get_app_session
from prompt_toolkit.document import Document

from dtl.errors import DtlError
from dtl.lang.diagnostics import CompileError
from dtl.output import progress
from dtl.repl import cursor
from dtl.repl.commands import COMMANDS, execute
from dtl.repl.shell import Shell
from dtl.repl.status import describe_target
from dtl.scripts import Script
from dtl.session import Session
from dtl.version import VERSION

_INPUT = "<input>"
_PLAIN_WORDS = {"help": ":help", "?": ":help", "quit": ":quit", "exit": ":quit"}


def run(session: Session, command: str | None = None) -> int:
    """Take over an editable session that has not been started. Gives the exit status."""
    shell = Shell(session, COMMANDS)
    session.context.modules.progress = progress.working
    # Raw between prompts too, so that Ctrl-C is only ever a key and interrupts no change.
    with closing(session), get_app_session().input.raw_mode():
        shell.start()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(shell, "quitting", True))
        _greet(shell, command)
        with suppress(EOFError):
            while not shell.quitting:
                _step(shell)
        shell.finish()
    return 0


def _greet(shell: Shell, command: str | None) -> None:
    say, targets = shell.console.say, shell.session.targets
    say(
        f"dtl {VERSION}. Type a D clause and it goes live; Tab completes; :help says more.", "faint"
    )
    if targets:
        say(f"attached to {', '.join(map(describe_target, targets))}")
    elif command is None:
        say("There is no target yet: use :attach PID or :run COMMAND.", "faint")
    if command is not None:
        shell.launch(command)


def _step(shell: Shell) -> None:
    try:
        text = shell.read()
    except KeyboardInterrupt:
        text = ""
    text = _PLAIN_WORDS.get(text.strip(), text)
    if not text.strip() or cursor.is_command(text):
        shell.editing = None
    try:
        if cursor.is_command(text):
            execute(shell, text)
        elif text.strip():
            _submit(shell, text)
    except DtlError as error:
        shell.console.report(error)


def _submit(shell: Shell, text: str) -> None:
    """Unless it goes live, the text comes back to the prompt, with the cursor at the fault."""
    shell.draft = Document(text := text.rstrip())
    try:
        if shell.add(Script(text, _INPUT)):
            shell.draft, shell.editing = Document(), None
    except CompileError as error:
        places = [found.span.start for found in error.diagnostics if found.span.source.text == text]
        shell.draft = Document(text, min(places, default=len(text)))
        raise
