"""Macro variables such as `$pid`, and macro arguments such as `$1`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence

from dtl.base.errors import did_you_mean
from dtl.base.source import Span
from dtl.lang.diagnostics import error

TARGET = "target"
VARIABLES: Mapping[str, Callable[[], int]] = {
    "egid": os.getegid,
    "euid": os.geteuid,
    "gid": os.getgid,
    "pgid": os.getpgrp,
    "pid": os.getpid,
    "ppid": os.getppid,
    "projid": int,  # Solaris has projects and tasks; they are 0 here
    "sid": lambda: os.getsid(0),
    "taskid": int,
    "uid": os.getuid,
}


class Arguments:
    """The macro arguments of one command line, and which of them the scripts have used."""

    def __init__(self, values: Sequence[str]) -> None:
        self.values = values
        self.last_is_used = not values

    def get(self, macro: str, span: Span, defaults: bool) -> str:
        """The text for `$1` or `$$1`."""
        number = int(macro.lstrip("$")[:9])
        if number == 0:
            return span.source.name if span.source.is_file else "dtl"
        if number <= len(self.values):
            self.last_is_used |= number == len(self.values)
            return self.values[number - 1]
        if defaults:
            return "" if macro.startswith("$$") else "0"
        hint = "give it after the options, or use -x defaultargs"
        raise error("D_MACRO_UNDEF", span, f"macro argument {macro} is not defined", hint)

    def expand(self, description: str, span: Span, defaults: bool) -> str:
        """A probe description with every macro but `$target` put in."""

        def replace(found: re.Match[str]) -> str:
            if found[1].isdigit():
                return self.get(found[0], span, defaults)
            require_variable(found[0], span)
            return "$target" if found[1] == TARGET else str(VARIABLES[found[1]]())

        # Rust's symbols hold words such as $LT$, and are written in quotes.
        parts = description.split('"')
        parts[::2] = [re.sub(r"\$\$?([0-9]+|[A-Za-z_]\w*)", replace, part) for part in parts[::2]]
        return '"'.join(
            part if n % 2 == 0 else self._quoted(part, span) for n, part in enumerate(parts)
        )

    def _quoted(self, text: str, span: Span) -> str:
        return self.get(text, span, False) if re.fullmatch(r"\$\$?[0-9]+", text) else text


def require_variable(macro: str, span: Span) -> None:
    name = macro.lstrip("$")
    if name != TARGET and name not in VARIABLES:
        hint = did_you_mean(f"${name}", (f"${known}" for known in (TARGET, *VARIABLES)))
        hint = hint or f"a variable for one firing is this->{name} in D"
        raise error("D_MACRO_UNDEF", span, f"macro variable {macro} is not defined", hint)
