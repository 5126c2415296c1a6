"""The `stapsdt` notes in which <sys/sdt.h> describes a module's USDT probes."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator

from dtl.base.tuples import NamedTuple
from dtl.binary import columns
from dtl.binary.module import Module

_OWNER, _TYPE = "stapsdt", 3
_ADDRESSES = struct.Struct("<QQQ")
_MOST_ARGUMENTS = 12


class NoteArgument(NamedTuple):
    size: int
    signed: bool
    floating: bool
    operand: str  # in the assembler's syntax


class Note(NamedTuple):
    provider: str
    name: str
    address: int  # of a nop
    semaphore: int  # the address of the count of tracers, or 0
    arguments: tuple[NoteArgument, ...]


def read_notes(module: Module) -> list[Note]:
    return module.attempt("USDT notes", lambda: list(_notes(module)), [])


def _contents(module: Module) -> list[bytes]:
    section = module.section(".note.stapsdt")
    if section is None:
        return []

    def build() -> bytes:
        from dtl.binary.elf_headers import note_contents

        return columns.pack(note_contents(module.elf.blob, section, _OWNER, _TYPE))

    return columns.unpack(module.cached("usdt", module.key, build))


def _notes(module: Module) -> Iterator[Note]:
    anchor = module.section(".stapsdt.base")
    for content in _contents(module):
        address, base, semaphore = _ADDRESSES.unpack_from(content)
        provider, name, arguments, *_ = content[_ADDRESSES.size :].decode("latin-1").split("\0")
        # prelink moves a module and leaves its notes as they were.
        shift = anchor.address - base if anchor and base else 0
        if address and module.is_code(address + shift):  # else the linker dropped the function
            semaphore = semaphore and semaphore + shift
            yield Note(provider, name, address + shift, semaphore, parse_arguments(arguments))


def parse_arguments(text: str) -> tuple[NoteArgument, ...]:
    """From a list such as `-4@%edi 8@[sp, 16]`."""
    found = []
    for word in re.findall(r"(?:\[[^\]]{0,64}\]|\S)+", text)[:_MOST_ARGUMENTS]:
        if sized := re.fullmatch(r"(-?)(1|2|4|8|16)(f?)@(.*)", word):
            found.append(NoteArgument(int(sized[2]), bool(sized[1]), bool(sized[3]), sized[4]))
        else:
            found.append(NoteArgument(8, False, False, word))
    return tuple(found)
