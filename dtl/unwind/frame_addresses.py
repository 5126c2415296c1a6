"""The rules of single functions, for those who need a CFA and not a whole module's table."""

from __future__ import annotations

from bisect import bisect_right
from operator import itemgetter

from dtl.binary.module import Module
from dtl.unwind import rules
from dtl.unwind.cfi import FrameSection, fdes
from dtl.unwind.interpreter import span_of
from dtl.unwind.rules import Span
from dtl.unwind.sources import eh_frame


class FrameRules:
    def __init__(self, module: Module) -> None:
        self._registers = rules.BY_MACHINE[module.machine]
        debug = FrameSection(module.debug_section_data(".debug_frame"), 0, debug=True)
        found = (fde for each in (debug, eh_frame(module)) for fde in fdes(each, lambda _: None))
        self._fdes = sorted(found, key=itemgetter(0))

    def holding(self, address: int) -> Span | None:
        """Raises one of files.MALFORMED on damage."""
        index = bisect_right(self._fdes, address, key=itemgetter(0)) - 1
        if index < 0 or address >= self._fdes[index][1]:
            return None
        return span_of(self._fdes[index], self._registers)
