"""The providers of one session, and which of them a description is meant for."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from importlib import import_module

from dtl.base.errors import DtlError, did_you_mean
from dtl.providers.base import Context, Description, Probe, Provider
from dtl.providers.declaration import Declaration, Routing

MODULES = [
    "dtl.providers.lifecycle",
    "dtl.providers.wall",
    "dtl.providers.pid",
    "dtl.providers.plockstat",
    "dtl.providers.watch",
    "dtl.providers.usdt",
    "dtl.providers.syscall",
    "dtl.providers.proc",
    "dtl.providers.sched",
    "dtl.providers.profile",
    "dtl.providers.io",
    "dtl.providers.vminfo",
    "dtl.providers.sysinfo",
    "dtl.providers.network",
    "dtl.providers.lockstat",
    "dtl.providers.cpc",
    "dtl.providers.rawtp",
    "dtl.providers.fbt",
]
"""In the order in which they are asked. Each is imported only when its turn comes."""


def declarations() -> Iterator[Declaration]:
    return (import_module(name).DECLARATION for name in MODULES)


def provider_names() -> list[str]:
    return list(dict.fromkeys(name for each in declarations() for name in each.names))


def route(description: Description) -> list[Declaration]:
    """The providers that could have probes of this description."""
    found = []
    for declaration in declarations():
        routing = declaration.route(description)
        if routing is Routing.SOLE:
            return [declaration]
        if routing is Routing.SHARED:
            found.append(declaration)
    return sorted(found, key=lambda each: each.follows_code)


def follows_code(description: Description) -> bool:
    """Whether what it matches depends on the processes and their libraries."""
    return any(each.follows_code for each in route(description))


class Providers:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._made: dict[Declaration, Provider] = {}
        self._owners: dict[Probe, Declaration] = {}

    def __getitem__(self, declared: Declaration) -> Provider:
        if declared not in self._made:
            self._made[declared] = declared.make(self.context)
        return self._made[declared]

    def forget(self, pids: Collection[int] = (), ids: Collection[int] = ()) -> None:
        """Drops what is known of these processes, and of the modules that the session has freed."""
        for provider in self._made.values():
            provider.forget(pids, ids)
        self._owners = {
            probe: owner
            for probe, owner in self._owners.items()
            if not (probe.scope.is_user_code and probe.pid in pids)
        }

    def owner(self, probe: Probe) -> Declaration:
        """Whose a probe from `match` is."""
        return self._owners[probe]

    def of(self, probe: Probe) -> Provider:
        return self[self.owner(probe)]

    def match(self, description: Description) -> Sequence[Probe]:
        found: list[Probe] = []
        for declared in route(description):
            probes = self[declared].match(description)
            self._owners.update(dict.fromkeys(probes, declared))
            found += probes
        return found

    def listed(self, declared: Declaration) -> Sequence[Probe]:
        probes = self[declared].listed() if declared.ids else ()
        self._owners.update(dict.fromkeys(probes, declared))
        return probes

    def rematch(self, description: Description, before: Sequence[Probe]) -> Sequence[Probe]:
        """What a description that was checked matches now that the processes have changed."""
        if not follows_code(description):
            return before
        try:
            return self.match(description)
        except DtlError as error:
            self.context.warn(f"{description}: {error}")
            return ()

    def explain(self, description: Description) -> str:
        routed = route(description)
        hint = next(filter(None, (self[declared].explain(description) for declared in routed)), "")
        if hint or routed:
            return hint or _short_of_fields(description)
        for each in declarations():
            if description.provider in each.names and each.usage:
                return each.usage
        names = provider_names()
        others = "".join(f", and {each.usage}" for each in declarations() if not each.names)
        guess = did_you_mean(description.provider, names)
        return (
            f"dtl has no provider '{description.provider}'; it has {', '.join(names)}{others}"
            f"{f'; {guess}' if guess else ''}"
        )


def _short_of_fields(description: Description) -> str:
    """Fields count from the right, so `fbt:vfs_read:entry` has no provider."""
    first = next(filter(None, description[:3]), "")
    if description.provider or first not in provider_names():
        return ""
    return f"a provider is the first of four fields, as in {first}:MODULE:FUNCTION:NAME"
