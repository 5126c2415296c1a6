"""What a provider says of itself, so that the registry can use it without knowing it.

A provider's module has one, as DECLARATION. If the provider is slow to import, it is a package,
whose `__init__` has the declaration and imports the rest only in `make`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from enum import Enum, auto

from dtl.base.tuples import NamedTuple
from dtl.providers.base import Context, Description, Provider, fits

_PROCESS_SUFFIX = re.compile(r"(\$target|\d+)$")
_ENDING_IN_A_VERSION = ("nfsv3", "nfsv4", "smb2")  # providers of other systems


class Routing(Enum):
    """A provider's answer to whether a description is meant for it."""

    NONE = auto()
    SHARED = auto()  # other providers may have such probes too
    SOLE = auto()  # no later provider is asked


Route = Callable[[Description], Routing]


class Declaration(NamedTuple):
    names: tuple[str, ...]  # as a user is told of them
    make: Callable[[Context], Provider]
    route: Route

    ids: range = range(0)
    """For the probes that exist with no target, which then have the same id in every run.

    A small block lies below 2000, and a large one from 2**30 on. The ids in between go to all other
    probes in the order of their first use."""

    follows_code: bool = False  # its probes come and go with processes and their libraries
    fired_by_code: bool = False  # a program's own code fires them, so in Go a goroutine does
    shares_programs: str = ""  # providers with the same word here run in the same BPF programs
    usage: str = ""  # how its descriptions are written, if not with just its name


def by_name(*names: str) -> Route:
    """The route of a provider that is asked whenever the first field fits one of its names."""

    def route(description: Description) -> Routing:
        return Routing.SHARED if fits_any(names, description) else Routing.NONE

    return route


def only_by_name(*names: str) -> Route:
    """The route of a provider that is too large to be searched unless it is named in full."""

    def route(description: Description) -> Routing:
        return Routing.SOLE if description.provider in names else Routing.NONE

    return route


def fits_any(names: Sequence[str], description: Description) -> bool:
    return any(fits(name, description.provider) for name in names)


def stem_before_process(description: Description) -> str | None:
    """Gives "pid" for `pid$target` and for `pid123`; None if the first field names no process."""
    if description.provider in _ENDING_IN_A_VERSION:
        return None
    suffix = _PROCESS_SUFFIX.search(description.provider)
    return description.provider[: suffix.start()] if suffix else None
