"""Range lists and the headers of line tables, in the forms that gcc and clang give them in DWARF 5.

A large C++ library has so many that pyelftools would take most of the time to name its frames.
Any other form, and anything damaged, is left to decoding.py.
"""

from __future__ import annotations

import struct
from contextlib import suppress

from dtl.base.tuples import NamedTuple
from dtl.binary.dwarf import forms
from dtl.binary.dwarf.units import Unit, is_live
from dtl.binary.files import MALFORMED, CorruptFile
from dtl.binary.leb128 import uleb

_END_OF_LIST, _OFFSET_PAIR, _BASE_ADDRESS, _START_LENGTH = 0, 4, 5, 7
_LONGEST_LIST = 1024  # entries
_ADDRESS = struct.Struct("<Q")
_HEADER = struct.Struct("<IHBBIBBBbBB")
_PATH, _DIRECTORY = 1, 2  # what a field of a file's entry holds
_UDATA, _DATA16, _MD5 = 0x0F, 0x1E, 5
_DIRECTORY_LAYOUT = bytes((1, _PATH, forms.LINE_STRP))
_FILE_FIELDS = bytes((_PATH, forms.LINE_STRP, _DIRECTORY, _UDATA))
_FILE_LAYOUTS = {b"\2" + _FILE_FIELDS: 0, b"\3" + _FILE_FIELDS + bytes((_MD5, _DATA16)): 16}
_MOST_PATHS = 1 << 14


class LineHeader(NamedTuple):
    start: int  # of the program
    step: int  # the least size of an instruction
    line_base: int
    line_range: int
    operand_counts: list[int]  # by opcode, up to the first special one
    directories: list[str]  # by number
    files: list[tuple[str, int]]  # by number: the name, and the directory's number
    is_statement: int = 1  # at the start of a sequence


def range_list(unit: Unit, value: forms.Value) -> list[tuple[int, int]]:
    if unit.version == 5 and value[0] == forms.SEC_OFFSET:
        with suppress(*MALFORMED):
            return _range_list(unit, value[1])
    from dtl.binary.dwarf import decoding

    return decoding.range_list(unit, value)


def line_header(unit: Unit, data: bytes) -> LineHeader:
    with suppress(*MALFORMED):
        return _line_header(unit, data)
    from dtl.binary.dwarf import decoding

    return decoding.line_header(unit, data)


def _range_list(unit: Unit, position: int) -> list[tuple[int, int]]:
    """It draws on the same budget of reads as decoding.range_list."""
    section, reads = ".debug_rnglists", unit.sections.range_reads
    data, base = unit.sections.data(section), unit.base
    found: list[tuple[int, int]] = []
    for count in range(_LONGEST_LIST if reads[section] < 4 * len(data) else 0):
        kind = data[position]
        if kind == _OFFSET_PAIR:
            start, position = uleb(data, position + 1)
            end, position = uleb(data, position)
            found.append((base + start, base + end))
        elif kind == _BASE_ADDRESS:
            (base,), position = _ADDRESS.unpack_from(data, position + 1), position + 9
            base = base if is_live(base) else 1 << 64
        elif kind == _START_LENGTH:
            (start,) = _ADDRESS.unpack_from(data, position + 1)
            length, position = uleb(data, position + 9)
            found.append((start, start + length))
        elif kind == _END_OF_LIST:
            reads[section] += 3 * count
            return found
        else:
            break
    raise CorruptFile("a list of ranges is unusual")


def _line_header(unit: Unit, data: bytes) -> LineHeader:
    size, version, _, _, length, step, _, is_statement, base, span, special = _HEADER.unpack_from(
        data
    )
    position = _HEADER.size + special - 1
    counts = [0, *data[_HEADER.size : position]]
    is_usual = size != 0xFFFFFFFF and version == 5 and span and special
    if not (is_usual and data.startswith(_DIRECTORY_LAYOUT, position)):
        raise CorruptFile("a line table's header is unusual")

    def path(at: int) -> str:
        return unit.skeleton.string((forms.LINE_STRP, struct.unpack_from("<I", data, at)[0]))

    count, position = uleb(data, position + len(_DIRECTORY_LAYOUT))
    directories = [path(position + 4 * n) for n in _numbers(count)]
    position += 4 * count
    layout = data[position : position + 1 + 2 * data[position]]
    checksum, files = _FILE_LAYOUTS[layout], []
    count, position = uleb(data, position + len(layout))
    for _ in _numbers(count):
        name, (folder, position) = path(position), uleb(data, position + 4)
        files.append((name, folder))
        position += checksum
    start = length + 12  # the fields up to and with that length
    return LineHeader(start, step, base, span, counts, directories, files, int(bool(is_statement)))


def _numbers(count: int) -> range:
    if count > _MOST_PATHS:
        raise CorruptFile("a line table's header is unusual")
    return range(count)
