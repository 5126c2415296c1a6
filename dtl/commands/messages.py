"""What the command line says on standard error."""

from __future__ import annotations

import contextlib
import os
import sys

from dtl.base.errors import DtlError
from dtl.model.values import printable
from dtl.output.colour import paint, wanted
from dtl.output.progress import paused


def say(message: object) -> None:
    """One line. It may quote names and strings of the target's, which must stay text."""
    _write(f"dtl: {printable(str(message))}")


def show_error(error: DtlError, cause: BaseException | None = None) -> None:
    text = printable(str(error))
    if not hasattr(error, "diagnostics"):  # those start with their own file, line and column
        text = f"dtl: {text}"
    elif sys.stderr:
        text = text.replace(": error:", ": " + paint("error:", "error", wanted(sys.stderr)))
    if os.environ.get("DTL_DEBUG"):
        import traceback

        details = traceback.format_exception(cause or error)
        text = "".join([getattr(error, "log", ""), "\n", *details, text])
    _write(text)


def _write(text: str) -> None:
    if sys.stderr:
        with contextlib.suppress(OSError), paused():
            sys.stderr.write(f"{text}\n")
            sys.stderr.flush()
