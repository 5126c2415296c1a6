"""Reading a module's GOT, its relocations and its PLT."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from elftools.elf.enums import ENUM_RELOC_TYPE_AARCH64, ENUM_RELOC_TYPE_x64

from dtl.binary import columns
from dtl.binary.elf import SYMBOL, ElfFile, Section, records, text_at
from dtl.binary.files import CorruptFile
from dtl.binary.imports import PLT_SECTIONS, Slot
from dtl.binary.symtab import Symbol, SymbolTable, pack_symbols

_GOT_SECTIONS = (".got", ".got.plt")
_RELOCATION = struct.Struct("<QIIQ")
_TYPES = ENUM_RELOC_TYPE_x64 | ENUM_RELOC_TYPE_AARCH64
_IRELATIVE = {"x86_64": 37, "aarch64": 1032}
_MAX_TABLE = 16 << 20  # of a GOT or a PLT


def pack_imports(elf: ElfFile | None, functions: SymbolTable) -> bytes:
    """What Imports takes."""
    slots = _read_slots(elf) if elf else {}
    stubs, links = [], []
    for start, size, place in _read_stubs(elf, slots) if elf else ():
        slot = slots[place]
        local = None if slot.name else functions.at(slot.address)
        name = slot.name or (local.name if local else f"sub_{slot.address:x}")
        stubs.append(Symbol(start, size, f"{name}@plt"))
        links.append((start, place))
    rows = [(place, *slot) for place, slot in slots.items()]
    return columns.pack(
        [columns.pack_rows(rows, "nsnn"), pack_symbols(stubs), columns.pack_rows(links, "nn")]
    )


def _read_slots(elf: ElfFile) -> dict[int, Slot]:
    slots = {}
    for table in filter(None, map(elf.section, _GOT_SECTIONS)):
        # What the linker resolved, or left to a packed relocation, is in the slot itself.
        words = records(struct.Struct("<Q"), elf.part(table.name, 0, _MAX_TABLE))
        for index, (address,) in enumerate(words):
            slots[table.address + 8 * index] = Slot("", address)
    prefix = f"R_{elf.machine.upper()}"
    relative, *by_name = (_TYPES[f"{prefix}_{x}"] for x in ("RELATIVE", "GLOB_DAT", "JUMP_SLOT"))
    resolved = _IRELATIVE[elf.machine]
    symbols, names = elf.data(".dynsym"), elf.data(".dynstr")
    budget = (1 << 20) + 16 * len(names)
    for section in (".rela.dyn", ".rela.plt", ".rela.iplt"):
        for place, kind, symbol, addend in records(_RELOCATION, elf.data(section)):
            if kind in by_name:
                name = text_at(names, SYMBOL.unpack_from(symbols, symbol * SYMBOL.size)[0])
                slots[place] = Slot(name)
                budget -= len(name)
                if budget < 0:
                    raise CorruptFile("its imports' names overlap implausibly")
            elif kind == resolved or (kind == relative and place in slots):
                slots[place] = Slot("", addend, kind == resolved)
    return {place: slot for place, slot in slots.items() if slot.name or slot.address}


def _read_stubs(elf: ElfFile, slots: dict[int, Slot]) -> Iterator[tuple[int, int, int]]:
    """The (address, size, slot) of each stub."""
    reader = _x86_stubs if elf.machine == "x86_64" else _arm_stubs
    for section in filter(None, map(elf.section, PLT_SECTIONS)):
        for stub in reader(section, elf.part(section.name, 0, _MAX_TABLE)):
            if stub[2] in slots:
                yield stub


def _x86_stubs(section: Section, code: bytes) -> Iterator[tuple[int, int, int]]:
    """A stub is `jmp *slot(%rip)`, perhaps after `endbr64` and with a `bnd` prefix."""
    size = 8 if code[6:8] == b"\x66\x90" or code[:3] == b"\xf2\xff\x25" else 16
    for start in range(0, len(code) - size + 1, size):
        entry = code[start : start + size]
        jump = entry.removeprefix(b"\xf3\x0f\x1e\xfa").removeprefix(b"\xf2")
        if jump.startswith(b"\xff\x25"):
            after = section.address + start + size - len(jump) + 6
            distance = int.from_bytes(jump[2:6], "little", signed=True)
            yield section.address + start, size, after + distance


def _arm_stubs(section: Section, code: bytes) -> Iterator[tuple[int, int, int]]:
    """A stub is `adrp x16; ldr x17, [x16, #n]` up to `br x17`, perhaps after `bti c`."""
    words = [word for (word,) in records(struct.Struct("<I"), code)]
    for index, page in enumerate(words[:-3]):
        load, rest = words[index + 1], words[index + 2 : index + 5]
        if page & 0x9F00001F != 0x90000010 or load & 0xFFC003FF != 0xF9400211:
            continue
        if 0xD61F0220 in rest:
            pages = (page >> 3 & 0x1FFFFC) | (page >> 29 & 3)
            pages -= (pages & 0x100000) << 1
            here = section.address + 4 * index
            start = here - 4 if index and words[index - 1] == 0xD503245F else here
            end = here + 4 * (3 + rest.index(0xD61F0220))
            yield start, end - start, (here & ~0xFFF) + (pages << 12) + (load >> 10 & 0xFFF) * 8
