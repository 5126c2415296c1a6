"""Reading a module's GOT, its relocations and its PLT."""

from __future__ import annotations

import re
import struct
from collections.abc import Container, Iterator
from itertools import compress
from operator import or_

from dtl.binary import columns
from dtl.binary.elf import SYMBOL, ElfFile, Section, records, text_at
from dtl.binary.files import CorruptFile
from dtl.binary.imports import PLT_SECTIONS, Slot
from dtl.binary.symtab import Symbol, SymbolTable, pack_symbols

_GOT_SECTIONS = (".got", ".got.plt")
_RELOCATION = struct.Struct("<QIIQ")
# RELATIVE; IRELATIVE, which calls a resolver; GLOB_DAT and JUMP_SLOT.
_TYPES = {"x86_64": (8, 37, 6, 7), "aarch64": (1027, 1032, 1025, 1026)}
_MAX_TABLE = 16 << 20  # of a GOT or a PLT
# aarch64 instructions. A mask leaves out the immediate.
_ADRP_MASK, _ADRP_X16, _LDR_MASK, _LDR_X17_X16 = 0x9F00001F, 0x90000010, 0xFFC003FF, 0xF9400211
_BR_X17, _BTI_C = 0xD61F0220, 0xD503245F
_X86_ALIGNMENT = 8
_X86_STUB = re.compile(
    rb"""(?:\xf3\x0f\x1e\xfa)?          # endbr64
    (?:\x41\xbb....)?                   # mov $index, %r11d, as mold has it
    (?:\xf2?\xff\x25                    # [bnd] jmp *slot(%rip)
      |(?P<retpoline>\x4c\x8b\x1d))     # mov slot(%rip), %r11
    (?P<distance>....)""",
    re.VERBOSE | re.DOTALL,
)


def pack_imports(elf: ElfFile | None, functions: SymbolTable) -> bytes:
    """What Imports takes."""
    slots = _read_slots(elf) if elf else {}
    stubs, links = [], []
    for start, size, place in _read_stubs(elf, slots) if elf else ():
        slot = slots[place]
        local = None if slot.name else functions.at(slot.address)
        # An IFUNC shares its address with its resolver, and calls are to the former.
        names = sorted(local.symbols, key=lambda symbol: not symbol.ifunc) if local else ()
        name = slot.name or (names[0].name if names else f"sub_{slot.address:x}")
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
    relative, resolved, *by_name = _TYPES[elf.machine]
    symbols, names = elf.data(".dynsym"), elf.data(".dynstr")
    budget = (1 << 20) + 16 * len(names)
    for section in (".rela.dyn", ".rela.plt", ".rela.iplt"):
        for place, kind, symbol, addend in _relocations(elf.data(section), relative, slots):
            if kind in by_name:
                name = text_at(names, SYMBOL.unpack_from(symbols, symbol * SYMBOL.size)[0])
                slots[place] = Slot(name)
                budget -= len(name)
                if budget < 0:
                    raise CorruptFile("its imports' names overlap implausibly")
            elif kind == resolved or (kind == relative and place in slots):
                slots[place] = Slot("", addend, kind == resolved)
    return {place: slot for place, slot in slots.items() if slot.name or slot.address}


def _relocations(table: bytes, relative: int, slots: Container[int]) -> Iterator[tuple[int, ...]]:
    """All but the relative ones outside the GOT, of which a large program has a million."""
    words = memoryview(table)[: len(table) - len(table) % _RELOCATION.size].cast("Q")
    wanted = map(or_, map(relative.__ne__, words[1::3]), map(slots.__contains__, words[::3]))
    starts = compress(range(0, len(table), _RELOCATION.size), wanted)
    return (_RELOCATION.unpack_from(table, start) for start in starts)


def _read_stubs(elf: ElfFile, slots: dict[int, Slot]) -> Iterator[tuple[int, int, int]]:
    """The (address, size, slot) of each stub."""
    reader = _x86_stubs if elf.machine == "x86_64" else _arm_stubs
    for section in filter(None, map(elf.section, PLT_SECTIONS)):
        for stub in reader(section, elf.part(section.name, 0, _MAX_TABLE)):
            if stub[2] in slots:
                yield stub


def _x86_stubs(section: Section, code: bytes) -> Iterator[tuple[int, int, int]]:
    """Linkers make stubs of 8, 16 or 32 bytes, so each is taken to reach up to the next."""
    found: list[re.Match[bytes]] = []
    for start in range(0, len(code), _X86_ALIGNMENT):
        if (not found or found[-1].end() <= start) and (stub := _X86_STUB.match(code, start)):
            found.append(stub)
    ends = [*(stub.start() for stub in found[1:]), len(code)]
    for stub, end in zip(found, ends, strict=False):
        size = min(end - stub.start(), 32 if stub["retpoline"] else 16)
        distance = int.from_bytes(stub["distance"], "little", signed=True)
        yield section.address + stub.start(), size, section.address + stub.end() + distance


def _arm_stubs(section: Section, code: bytes) -> Iterator[tuple[int, int, int]]:
    """A stub is `adrp x16; ldr x17, [x16, #n]` up to `br x17`, perhaps after `bti c`."""
    words = [word for (word,) in records(struct.Struct("<I"), code)]
    for index, page in enumerate(words[:-3]):
        load, rest = words[index + 1], words[index + 2 : index + 5]
        if page & _ADRP_MASK != _ADRP_X16 or load & _LDR_MASK != _LDR_X17_X16:
            continue
        if _BR_X17 in rest:
            pages = (page >> 3 & 0x1FFFFC) | (page >> 29 & 3)
            pages -= (pages & 0x100000) << 1
            here = section.address + 4 * index
            start = here - 4 if index and words[index - 1] == _BTI_C else here
            end = here + 4 * (3 + rest.index(_BR_X17))
            yield start, end - start, (here & ~0xFFF) + (pages << 12) + (load >> 10 & 0xFFF) * 8
