"""Answers the checker's questions about probes, the target and the kernel."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence

from dtl.base.errors import DtlError
from dtl.ir.world import Symbol, Unattached
from dtl.providers.base import Argument, Description, Needs, Probe
from dtl.providers.registry import Providers
from dtl.providers.variable import ThreadPlace, Variable


class LiveWorld(Unattached):
    def __init__(self, providers: Providers, target: Callable[[], int | None]) -> None:
        self._providers = providers
        self._target = target
        self._symbols: dict[tuple[str, str], str] = {}

    def target(self) -> int | None:
        return self._target()

    def match(self, description: Description) -> Sequence[Probe]:
        return self._providers.match(description)

    def explain(self, description: Description) -> str:
        return self._providers.explain(description)

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        return self._providers.of(probe).arguments(probe)

    def values(self, probe: Probe) -> Mapping[str, Argument]:
        return self._providers.of(probe).values(probe)

    def refuse(self, probe: Probe, needs: Needs) -> str:
        return self._providers.of(probe).refuse(probe, needs)

    def warn(self, message: str) -> None:
        self._providers.context.warn(message)

    def symbol(self, module: str, name: str) -> Symbol | None:
        found = self._find(module, name)
        if found is None:
            return None
        constant = self._symbols.setdefault((module, name), f"symbol_{len(self._symbols)}")
        return Symbol(found.type, constant, found.library, found.copies, bool(found.thread))

    def constants(self) -> dict[str, int]:
        """What only the present target can say. A symbol that it lacks is at 0, and so faults."""
        values = {"target": self.target() or 0}
        for (module, name), constant in self._symbols.items():
            found = None
            with contextlib.suppress(DtlError):
                found = self._find(module, name)
            found = found or Variable(None, 0)
            values[constant] = found.address
            places = found.place._asdict() | (found.thread or ThreadPlace())._asdict()
            values |= {f"{constant}_{key}": value for key, value in places.items()}
        return values

    def _find(self, module: str, name: str) -> Variable | None:
        if module in ("", "vmlinux"):
            from dtl.providers.kernel_types import kernel_variable

            found = kernel_variable(name)
            return found and Variable(*found)
        from dtl.providers.pid.variables import target_variable

        return target_variable(self._providers.context, module, name)
