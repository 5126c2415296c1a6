"""`dtl.stacks`: a dump in one call."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing

from dtl.base.errors import Warn
from dtl.config.options import Options
from dtl.config.scripts import Setting
from dtl.model.threads import Dump
from dtl.session import Session


def stacks(
    pid: int | str | Sequence[int | str],
    *,
    options: Options | Mapping[str, Setting] = Options(),  # noqa: B008
    warn: Warn = warnings.warn,
) -> Dump:
    """What every thread of these processes is doing now. It stops, signals and wakes none."""
    with closing(Session(pid=pid, options=options, warn=warn)) as session:
        return session.threads()
