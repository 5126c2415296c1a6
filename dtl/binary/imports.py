"""Where a module's GOT slots and PLT stubs lead."""

from __future__ import annotations

from dtl.base.tuples import NamedTuple
from dtl.binary import columns
from dtl.binary.symtab import SymbolTable

PLT_SECTIONS = (".plt", ".plt.sec", ".plt.got", ".iplt")


class Slot(NamedTuple):
    """An entry of the GOT."""

    name: str  # the symbol that the loader looks up, or "" for an address in this module
    address: int = 0  # where there is no name
    ifunc: bool = False  # the address is that of a resolver


class Imports:
    def __init__(self, packed: bytes) -> None:
        slots, stubs, links = columns.unpack(packed)
        self.slots: dict[int, Slot] = {
            place: Slot(name, address, bool(ifunc))
            for place, name, address, ifunc in columns.unpack_rows(slots, "nsnn")
        }
        self.stubs = SymbolTable(stubs)  # each is named `name@plt`
        self.stub_slots: dict[int, int] = dict(columns.unpack_rows(links, "nn"))

    def of_stub(self, address: int) -> Slot | None:
        """Where the stub that starts at an address jumps to."""
        return self.slots.get(self.stub_slots.get(address, -1))
