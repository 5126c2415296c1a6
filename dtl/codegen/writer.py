"""Writes lines of a clause's C, and keeps track of what they need: names, memory and libraries."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from dtl.abi.headers import header
from dtl.abi.layout import WORD, FaultKind, FaultSite
from dtl.abi.linkage import Library
from dtl.base.ctext import CText
from dtl.base.source import Span
from dtl.codegen.arithmetic import bare, wrapped
from dtl.codegen.storage import Storage
from dtl.config.options import Options
from dtl.ir.allocation import Allocator
from dtl.ir.namespace import Namespace
from dtl.ir.tree import Clause

SCRIPT_HEADER_BYTES = header("script.h").struct("dtl_script").size

_MOST_HELD = 2  # values that wait in registers; the rest wait in the firing


class Writer:
    """The firing's memory is struct dtl_script, one statement's temporaries, and the areas."""

    clause: Clause
    wrapped = staticmethod(wrapped)

    def __init__(self, namespace: Namespace, options: Options, allocator: Allocator) -> None:
        self.namespace = namespace
        self.options = options
        self.allocator = allocator
        self.storage = Storage(allocator, options, namespace)
        self.code = CText()
        self.headers = dict.fromkeys(("script.h", "record.h"))
        self.declarations: dict[str, None] = {}
        self.libraries: list[Library] = []
        self.areas: dict[str, int] = {}
        self.top = self.temporaries_end = SCRIPT_HEADER_BYTES
        self.can_fault = False
        self.passes_keys = False  # from the firing's memory to a map
        self._names: dict[str, int] = {}
        self._held = 0
        self._action = 0
        self._span: Span | None = None

    def start_function(self) -> None:
        self.code, self._names = CText(), {}
        self.passes_keys = False

    def finish_function(self) -> CText:
        if self.passes_keys:
            self.code.lines[:0] = ("if (!(f = dtl_as_map_value(f)))", "\treturn 0;")
        return self.code

    def locate(self, action: int, span: Span) -> None:
        """Says which statement the next faults are in."""
        self._action, self._span = action, span

    def line(self, text: str) -> None:
        self.code.line(text)

    def block(self, header: str = "") -> AbstractContextManager[None]:
        return self.code.block(header)

    def local(self, value: str, name: str = "value", type: str = "u64") -> str:
        name = re.sub(r"\W+", "_", name).lower()
        self._names[name] = self._names.get(name, 0) + 1
        unique = f"{name}_{self._names[name]}"
        declared = type + ("" if type.endswith("*") else " ") + unique
        self.line(f"{declared} = {bare(value)};" if value else f"{declared};")
        return unique

    @contextmanager
    def holding(self, value: str) -> Iterator[str]:
        """Keeps a value while other code is written. BPF has few registers and little stack."""
        if re.fullmatch(r"\(?-?\d\w*\)?", value):
            yield value
            return
        if self._held >= _MOST_HELD:
            slot = f"DTL_SHARED(DTL_WORD({self.temporary(WORD)}))"
            self.line(f"{slot} = {bare(value)};")
            self.line("DTL_FORGET();")
            value = slot
        elif not value.isidentifier():
            value = self.local(f"dtl_keep({bare(value)})")
        self._held += 1
        yield value
        self._held -= 1

    def temporary(self, size: int) -> int:
        offset = self.top
        self.top += -(-size // WORD) * WORD
        self.temporaries_end = max(self.temporaries_end, self.top)
        return offset

    @contextmanager
    def temporaries(self) -> Iterator[None]:
        """Those that are taken in the block are free again after it."""
        top = self.top
        yield
        self.top = top

    def area(self, name: str, size: int) -> str:
        self.areas[name] = max(self.areas.get(name, 0), -(-size // WORD) * WORD)
        return f"{name.upper()}_AREA"

    def fault(self, condition: str, fault: FaultKind, value: str = "0") -> None:
        file, line, _, _ = (self._span or self.clause.span).position
        site = FaultSite(self.clause.id + 1, self._action, file, line)
        number = self.allocator.fault_site(site)
        self.line(f"if ({condition})")
        self.line(
            f"\treturn dtl_fault(f, {number}, {self._action}, DTL_{fault.name}, {bare(value)});"
        )
        self.can_fault = True

    def include(self, header: str) -> None:
        self.headers[header] = None

    def declare(self, text: str) -> None:
        self.declarations[text] = None

    def require(self, library: Library) -> None:
        if library not in self.libraries:
            self.libraries.append(library)
