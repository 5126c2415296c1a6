"""A symbolizer that another thread can put to work until its first real question."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress

from dtl.base.errors import DtlError, Warn
from dtl.binary.module import Module
from dtl.binary.modules import Modules
from dtl.config.options import Options
from dtl.model.frames import RawStack, RawSymbol, Stack
from dtl.symbols.symbolizer import Packer, Symbolizer


class Foreseeing(Symbolizer):
    """The two threads never work at the same time, so the symbolizer needs no lock."""

    def __init__(self, modules: Modules, options: Options, warn: Warn) -> None:
        super().__init__(modules, options, warn)
        self._coming: deque[Sequence[RawStack]] = deque()
        self._thread: threading.Thread | None = None
        self._is_over = False

    def foresee(self, stacks: Sequence[RawStack]) -> bool:
        """False once it has stopped."""
        if stacks and not self._is_over:
            self._coming.append(stacks)
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._work, name="dtl names", daemon=True)
                self._thread.start()
        return not self._is_over

    def stop_foreseeing(self) -> None:
        """After the stack at hand."""
        self._is_over = True

    def take_over(self) -> None:
        """Stops, and waits for that."""
        self._is_over = True
        if self._thread:
            self._thread.join()
            self._thread = None
            self._coming.clear()

    def prepare(self, stacks: Iterable[RawStack]) -> None:
        self.take_over()
        super().prepare(stacks)

    def stack(self, raw: RawStack) -> Stack:
        if self._thread or not self._is_over:
            self.take_over()
        return Symbolizer.stack(self, raw)

    def packed(self, raw: RawStack, packer: Packer) -> str:
        if self._thread or not self._is_over:
            self.take_over()
        return Symbolizer.packed(self, raw, packer)

    def symbol(self, raw: RawSymbol) -> str:
        self.take_over()
        return super().symbol(raw)

    def forget(self, modules: Set[Module]) -> None:
        self.take_over()
        super().forget(modules)

    def close(self) -> None:
        self.take_over()
        super().close()

    def _forget(self) -> None:
        if threading.current_thread() is not self._thread:
            self.take_over()
        super()._forget()

    def _work(self) -> None:
        with suppress(DtlError):  # which the real question meets again
            while self._coming and not self._is_over:
                for raw in self._coming.popleft():
                    if not self._is_over:
                        Symbolizer.stack(self, raw)
