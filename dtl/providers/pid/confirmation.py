"""Which functions of a derived table are certain enough to carry breakpoints.

Their table has passed as a whole, in dtl/binary/witness.py. Here each needs a witness of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from dtl.binary.address_cache import Note
from dtl.binary.module import Module
from dtl.binary.symtab import DERIVED, Function

_INT3_PADDING = b"\xcc\xcc"  # as Go and lld put between functions on x86-64
_ALIGNMENT = 16  # the least to which a linker pads
_LONGEST_GAP = 128
_LONGEST_SWEEP = 1 << 16


class Confirmation:
    def __init__(self, module: Module, is_jumped_to: Callable[[int], bool]) -> None:
        self._module, self._is_jumped_to = module, is_jumped_to

    def holds(self, function: Function) -> bool:
        if function.symbols and not function.symbols[0].flags & DERIVED:
            return True
        if not function.symbols and not self._frames_fit:
            return False
        return self._recall("confirmed-functions", function.address, lambda: self._find(function))

    def holds_instruction(self, address: int, function: Function | None) -> bool:
        """Whether an instruction starts at an address, in a function that is confirmed if any."""

        def find() -> bool:
            from dtl.binary.witness import is_in_step, starts_instruction

            elf = self._module.elf
            return starts_instruction(elf, address) or bool(
                function and is_in_step(elf, function.address, address)
            )

        return self._recall("confirmed-instructions", address, find)

    def _recall(self, kind: str, address: int, find: Callable[[], bool]) -> bool:
        def doubts() -> list[Note]:
            return [] if self._module.attempt("code", find, False) else [(0, 0, 0, "unconfirmed")]

        return not self._module.address_cache(kind).at(address, doubts)

    def _find(self, function: Function) -> bool:
        """The cheapest witnesses come first."""
        from dtl.symbols.functions import starts_frame

        module, address = self._module, function.address
        return (
            address == module.entry
            or self._follows_padding(address)
            or (bool(function.symbols) and starts_frame(module, address))
            or self._is_jumped_to(address)
            or self._follows_code(address)
        )

    def _follows_code(self, address: int) -> bool:
        from dtl.binary.witness import follows_function, starts_function
        from dtl.symbols.functions import function_at

        elf = self._module.elf
        if starts_function(elf, address):
            return True
        # Sweeps never fall into step in zeros, with which linkers also fill gaps.
        before = (function_at(self._module, address - gap) for gap in range(1, _LONGEST_GAP))
        earlier = next(filter(None, before), None)
        return (
            earlier is not None
            and address % _ALIGNMENT == 0
            and address - earlier.address <= _LONGEST_SWEEP
            and follows_function(elf, earlier.address, address)
        )

    def _follows_padding(self, address: int) -> bool:
        if self._module.machine != "x86_64" or address % _ALIGNMENT:
            return False
        around = self._module.read(address - len(_INT3_PADDING), len(_INT3_PADDING) + 1)
        return around[:-1] == _INT3_PADDING and around[1:] != _INT3_PADDING

    @cached_property
    def _frames_fit(self) -> bool:
        """Whether the call-frame information, which gives the `sub_` functions, fits the code."""
        module = self._module

        def check() -> bytes:
            from dtl.binary.witness import require_agreement
            from dtl.symbols.functions import frame_ranges

            require_agreement(module.elf, frame_ranges(module))
            return b"fits"

        def build() -> bytes:
            return module.attempt("functions in the call-frame information", check, b"")

        return bool(module.cached("frames-fit", module.debug_key, build))
