"""Answers the checker's questions about probes, the target and the kernel."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence

from dtl.base.errors import DtlError
from dtl.ir.world import Symbol, Unattached
from dtl.providers.base import Argument, Context, Description, Needs, Probe, Provider
from dtl.providers.by_file import wanted_files
from dtl.providers.declaration import stem_before_process
from dtl.providers.registry import Providers, follows_code
from dtl.providers.variable import ThreadPlace, Variable


class LiveWorld(Unattached):
    def __init__(self, providers: Providers, target: Callable[[], int | None]) -> None:
        self._providers = providers
        self._target = target
        self._symbols: dict[tuple[str, str], str] = {}
        self._linked: dict[str, int] = {}  # the constants that were last asked for
        self._foreseen: dict[Probe, Providers] = {}

    def target(self) -> int | None:
        return self._target()

    def match(self, description: Description) -> Sequence[Probe]:
        return self._providers.match(description)

    def explain(self, description: Description) -> str:
        return self._providers.explain(description)

    def awaits(self, description: Description) -> bool:
        if wanted_files(description, self._providers.context):
            return True
        return stem_before_process(description) is not None and follows_code(description)

    def foresee(self, description: Description) -> Sequence[Probe]:
        from dtl.providers.pid.process import split_provider

        pids = split_provider(description.provider, self._providers.context)[1]
        if (context := self._expecting(description.module, pids)) is None:
            return ()
        providers = Providers(context)
        found = providers.match(description)
        self._foreseen |= dict.fromkeys(found, providers)
        return found

    def lacks(self, module: str) -> bool:
        pids = self._providers.context.targets()
        return bool(pids) and not self._is_loaded(module, pids)

    def _is_loaded(self, module: str, pids: Sequence[int]) -> bool:
        from dtl.providers.pid.process import Process

        return any(Process(pid, self._providers.context).modules(module) for pid in pids)

    def _expecting(self, module: str, pids: Sequence[int]) -> Context | None:
        """The context in which processes seem to have loaded a module, if its file can be found."""
        from dtl.binary.library_search import find_library

        context = self._providers.context
        if not (context.options.zdefs and pids) or self._is_loaded(module, pids):
            return None
        found = find_library(context.modules, pids[0], module, context.options.debugdir)
        return context._replace(expected=(found,), hint=lambda _: None) if found else None

    def _provider(self, probe: Probe) -> Provider:
        return self._foreseen.get(probe, self._providers).of(probe)

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        return self._provider(probe).arguments(probe)

    def values(self, probe: Probe) -> Mapping[str, Argument]:
        return self._provider(probe).values(probe)

    def refuse(self, probe: Probe, needs: Needs) -> str:
        return self._providers.of(probe).refuse(probe, needs)

    def warn(self, message: str) -> None:
        self._providers.context.warn(message)

    def symbol(self, module: str, name: str) -> Symbol | None:
        found = self._find(module, name)
        targets = self._providers.context.targets()
        if found is None and module and (context := self._expecting(module, targets)):
            from dtl.providers.pid.variables import target_variable

            found = target_variable(context, module, name)
        if found is None:
            return None
        constant = self._symbols.setdefault((module, name), f"symbol_{len(self._symbols)}")
        return Symbol(found.type, constant, found.library, found.copies, bool(found.thread))

    def constants(self) -> dict[str, int]:
        """What only the present target can say. A symbol that it lacks is at 0, and so faults."""
        self._linked = self._places()
        return {"target": self.target() or 0} | self._linked

    def has_moved(self) -> bool:
        """Whether some variable is no longer where `constants` said, as after another dlopen."""
        return self._places() != self._linked

    def _places(self) -> dict[str, int]:
        values = {}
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
