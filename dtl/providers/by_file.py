"""Descriptions such as `pid*:libssl::entry` and `postgresql*:::`.

In a session with no target, they stand for every process that maps a file.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from dtl.abi.scope import Extent, Scope
from dtl.base.errors import DtlError
from dtl.providers.base import Context, Description

if TYPE_CHECKING:
    from dtl.binary.stand_ins import Wanted

_OF_ANY_CODE = ("pid", "line")  # unlike USDT's providers, which a file declares


def wanted_files(description: Description, context: Context) -> Wanted | None:
    """None unless the description is one of these."""
    found = re.fullmatch(r"([\w.-]+)\*", description.provider)
    if not found or context.reach() is not Extent.FILE:
        return None
    from dtl.binary.stand_ins import Wanted
    from dtl.providers.registry import provider_names

    if found[1] in _OF_ANY_CODE:
        return Wanted(description.module, with_notes=False)
    # `sys*` is meant for the syscall provider, and must not put breakpoints all over the machine.
    if any(name.startswith(found[1]) for name in provider_names()):
        return None
    return Wanted(description.module, with_notes=True)


def stand_ins(description: Description, context: Context) -> list[int] | None:
    """The numbers that stand for the description's files, in place of pids; or None."""
    wanted = wanted_files(description, context)
    if wanted is None:
        return None
    if not wanted.with_notes and wanted.pattern.strip("*?") in ("", "a.out"):
        raise DtlError(
            f"with no target, {description.provider} needs the name or the path of a file, as in"
            " pid*:libssl:SSL_write:entry"
        )
    files = context.modules.stand_ins
    if description.within:
        return [n for n in files.known(wanted) if Scope.of_process(n) in description.within]
    with context.modules.progress("looking for the files that processes have mapped"):
        return files.search(wanted)


def provider_of(stem: str, pid: int) -> str:
    """As a probe shows it: `pid123`, or `pid*` for one in every process."""
    return f"{stem}{pid if pid > 0 else '*'}"


def explain_no_file(description: Description, context: Context) -> str:
    if not wanted_files(description, context):
        return ""
    stem, module = description.provider.removesuffix("*"), description.module
    if stem in _OF_ANY_CODE:
        missing = f"no file '{module}' is installed, or mapped by a process"
    else:
        where = f"file '{module}'" if module else "running program"
        missing = f"no {where} has the USDT provider '{stem}'"
    return f"{missing}; give the file's path as the module, or use -Z to wait for it"
