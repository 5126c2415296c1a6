"""The `dtl` command: picks what to do, and turns every failure into a message and a status."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NoReturn

from dtl.base.errors import DtlError, UsageError
from dtl.base.version import VERSION
from dtl.commands.arguments import Arguments, read_arguments
from dtl.commands.messages import say, show_error
from dtl.commands.signals import Interrupted, raise_on_signals, status_for
from dtl.config.options import Options

SUCCESS, FAILURE, BAD_USAGE = 0, 1, 2


def main() -> NoReturn:
    # dtl makes many objects and next to no cycles, so the usual pace of collection is wasted.
    gc.set_threshold(200_000, 20, 20)
    try:
        raise_on_signals()
        status = run(sys.argv[1:])
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError):
                stream.flush()
    except KeyboardInterrupt as signalled:
        number = signalled.number if isinstance(signalled, Interrupted) else signal.SIGINT
        status = status_for(number)
    os._exit(status)  # all is released, and taking the interpreter apart is slow


def run(words: Sequence[str]) -> int:
    try:
        status = _dispatch(read_arguments(words))
        if sys.stdout:
            sys.stdout.flush()
        return status
    except BrokenPipeError:
        return SUCCESS  # the reader has all that it wanted
    except DtlError as error:
        show_error(error)
        return BAD_USAGE if isinstance(error, UsageError) else FAILURE
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        show_error(DtlError(f"{place}{error.strerror or error}"), error)
        return FAILURE
    except Exception as error:
        advice = "this is a bug in dtl, and DTL_DEBUG=1 shows the details to report"
        show_error(DtlError(f"internal error ({error!r}); {advice}"), error)
        return os.EX_SOFTWARE


def _dispatch(arguments: Arguments) -> int:
    if arguments.has("help"):
        from dtl.commands.help import help_text

        print(help_text(arguments.command))
        return SUCCESS
    if arguments.has("version"):
        print(f"dtl {VERSION}")
        return SUCCESS
    return _COMMANDS.get(arguments.command.name, _run("trace"))(arguments)


def _run(module: str, function: str = "run") -> Callable[[Arguments], int]:
    """A command's module is imported only when it is chosen."""

    def run(arguments: Arguments) -> int:
        return int(getattr(import_module(f"dtl.commands.{module}"), function)(arguments))

    return run


def _annotate(arguments: Arguments) -> int:
    from dtl.commands.destination import open_output
    from dtl.commands.targets import duration
    from dtl.tools import annotate

    if len(arguments.operands) != 1:
        raise UsageError("annotate takes one function, as in 'dtl annotate libc:malloc -p PID'")
    if not (arguments.has("p") or arguments.has("c")):
        raise UsageError("annotate needs a process; give -p PID or -c COMMAND")
    seconds = duration(arguments)
    with open_output(arguments.last("o")) as out:
        annotate.run(
            arguments.operands[0],
            pids=arguments.pids(),
            command=arguments.only("c"),
            options=arguments.options(Options()),
            sample=arguments.has("sample"),
            duration=seconds,
            out=out,
            warn=say,
        )
    return SUCCESS


def _doctor(arguments: Arguments) -> int:
    from dtl.tools import doctor

    if arguments.operands:
        raise UsageError("doctor takes no arguments")
    return doctor.run(sys.stdout)


def _shell(arguments: Arguments) -> int:
    from dtl.tools import shell_completion

    if len(arguments.operands) != 1:
        raise UsageError("name one shell, as in 'dtl completion bash' or 'dtl completion zsh'")
    sys.stdout.write(shell_completion.script(arguments.operands[0]))
    return SUCCESS


_COMMANDS = {
    "annotate": _annotate,
    "completion": _shell,
    "doctor": _doctor,
    "help": _run("help", "run_help"),
    "report": _run("report"),
    "scripts": _run("help", "run_scripts"),
    "stacks": _run("stacks"),
    "top": _run("top"),
}
