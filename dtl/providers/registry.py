"""The providers of one session, and which of them a description is meant for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

from dtl.base.errors import DtlError, did_you_mean
from dtl.providers.base import Context, Description, Probe, Provider, fits
from dtl.providers.lifecycle import is_lifecycle_name


class Listing(NamedTuple):
    """Enough of a provider to tell whether it is wanted, without importing it."""

    module: str
    class_name: str
    names: tuple[str, ...]
    per_process: bool = False  # its name is followed by a pid or $target


_LIFECYCLE = Listing("lifecycle", "LifecycleProvider", ("dtrace", "profile"))
_PID = Listing("pid.provider", "PidProvider", ("pid",), per_process=True)
_USDT = Listing("usdt", "UsdtProvider", (), per_process=True)  # named by the target's own notes
ENTRIES = (
    _LIFECYCLE,
    Listing("syscall", "SyscallProvider", ("syscall",)),
    Listing("proc", "ProcProvider", ("proc",)),
    Listing("sched", "SchedProvider", ("sched",)),
    Listing("profile", "ProfileProvider", ("profile",)),
    _PID,
    _USDT,
)
NAMES = tuple(dict.fromkeys(name for entry in ENTRIES for name in entry.names))

_PROCESS_SUFFIX = re.compile(r"(\$target|\d+)$")


def entries_for(description: Description) -> tuple[Listing, ...]:
    """The providers that could have probes of this description."""
    field = description.provider
    if suffix := _PROCESS_SUFFIX.search(field):
        stem = field[: suffix.start()]
        return (_PID,) if stem == "pid" else (_USDT,)
    if not field and is_lifecycle_name(description.name):
        return (_LIFECYCLE,)
    fitting = [
        entry
        for entry in ENTRIES
        if not entry.per_process and any(fits(name, field) for name in entry.names)
    ]
    # `python*:::` is how scripts for DTrace ask for a USDT provider in any process.
    return (*fitting, _USDT) if field.endswith("*") else tuple(fitting)


def is_per_process(description: Description) -> bool:
    """Whether what it matches depends on the processes and their libraries."""
    return any(entry.per_process for entry in entries_for(description))


class Providers:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._made: dict[Listing, Provider] = {}
        self._owners: dict[Probe, Listing] = {}

    def __getitem__(self, entry: Listing) -> Provider:
        if entry not in self._made:
            module = import_module(f"dtl.providers.{entry.module}")
            self._made[entry] = getattr(module, entry.class_name)(self.context)
        return self._made[entry]

    def owner(self, probe: Probe) -> Listing:
        """Whose a probe from `match` is."""
        return self._owners[probe]

    def of(self, probe: Probe) -> Provider:
        return self[self.owner(probe)]

    def match(self, description: Description) -> Sequence[Probe]:
        found: list[Probe] = []
        for entry in entries_for(description):
            probes = self[entry].match(description)
            self._owners.update(dict.fromkeys(probes, entry))
            found += probes
        return found

    def rematch(self, description: Description, before: Sequence[Probe]) -> Sequence[Probe]:
        """What a description that was checked matches now that the processes have changed."""
        if not is_per_process(description):
            return before
        try:
            return self.match(description)
        except DtlError as error:
            self.context.warn(f"{description}: {error}")
            return ()

    def explain(self, description: Description) -> str:
        entries = entries_for(description)
        hint = next(filter(None, (self[entry].explain(description) for entry in entries)), "")
        if hint or entries:
            return hint
        if description.provider == "pid":
            return "name the process too, as in pid$target or pid1234"
        guess = did_you_mean(description.provider, NAMES)
        return (
            f"dtl has no provider '{description.provider}'; it has {', '.join(NAMES)}, and a "
            f"target's own USDT providers, as in python$target{f'; {guess}' if guess else ''}"
        )
