"""When the kernel's uretprobe, which replaces a return address, provably cannot be noticed."""

from __future__ import annotations

from functools import cached_property

from dtl.providers.pid.process import Process, Spot
from dtl.providers.pid.returns import Router

_MOST_FUNCTIONS = 32  # which also keeps nesting below the kernel's limit of 64
_SYSTEM_MODULES = ("libc.so", "libc.musl", "ld-linux", "ld-musl")
_UNFORESEEABLE = frozenset(("pthread_cancel", "dlopen", "dlmopen"))
_HANDLES_SIGNALS = frozenset(
    ("sigaction", "signal", "sigset", "bsd_signal", "sysv_signal", "__sysv_signal", "syscall")
)
_LEAVES_FRAMES = ("backtrace", "Unwind", "unw_", "__cxa_throw", "context", "longjmp", "sigaltstack")


class Proof:
    def __init__(self, process: Process, router: Router) -> None:
        self._process, self._router = process, router

    def holds(self, function: Spot) -> bool:
        """Whether nothing can unwind through the function's frame, or switch away from it."""
        return self._is_closed(function, set(), set()) and self._process_is_plain

    def _is_closed(self, spot: Spot, callers: set[Spot], cleared: set[Spot]) -> bool:
        """Whether all that the function can run is known, sealed and free of recursion."""
        if spot in cleared:
            return True
        outline = self._router.outline(spot)
        too_many = len(cleared) + len(callers) >= _MOST_FUNCTIONS
        if spot in callers or too_many or not outline.sealed or outline.loops:
            return False
        for transfer in (*outline.calls, *outline.exits):
            if not transfer.returns:
                route = self._router.route(spot.module, transfer)
                inner = callers | {spot}
                if not route.certain or not all(
                    self._is_closed(s, inner, cleared) for s in route.spots
                ):
                    return False
        cleared.add(spot)
        return True

    @cached_property
    def _process_is_plain(self) -> bool:
        """Whether no signal handler could unwind or switch stacks, to judge by what is imported."""
        if self._process.pid < 0:  # a file's probes are in processes that are yet to be seen
            return False
        imported: set[str] = set()
        for module, loaded in self._process.loaded.items():
            if (loaded.is_program and not module.needed) or module.section(".gopclntab"):
                return False
            if module.open_path and not module.name.startswith(_SYSTEM_MODULES):
                imported.update(slot.name for slot in module.imports.slots.values())
        leaves = any(word in name for name in imported for word in _LEAVES_FRAMES)
        if imported & _UNFORESEEABLE or (leaves and imported & _HANDLES_SIGNALS):
            return False
        # Some kernels return through a system call of their own, which a filter would punish.
        return self._process.status("Seccomp") in ("", "0") and not self._process.debugged
