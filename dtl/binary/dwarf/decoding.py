"""The parts of DWARF that pyelftools reads. Their callers cache the results; see parsing.py."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

from elftools.common.utils import struct_parse
from elftools.construct import Struct, Validator
from elftools.dwarf.aranges import ARanges
from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.dwarf.enums import ENUM_DW_FORM
from elftools.dwarf.locationlists import LocationLists
from elftools.dwarf.ranges import RangeLists
from elftools.dwarf.structs import DWARFStructs

from dtl.binary.dwarf import codes, forms
from dtl.binary.dwarf.units import Unit, initial_length, is_live
from dtl.binary.dwarf.usual_forms import LineHeader
from dtl.binary.files import CorruptFile
from dtl.binary.leb128 import uleb
from dtl.binary.parsing import PAGE, Stream, parsing

Operation = tuple[str, int]
"""The name of one in an expression, less DW_OP_, and its first operand or 0."""

_STRUCTURES = DWARFStructs(True, 32, 8, 5)  # for what has no offsets in it
_EXPRESSIONS = DWARFExprParser(_STRUCTURES)
# pyelftools lacks DW_OP_constx, whose operand is like that of DW_OP_addrx.
_EXPRESSIONS._dispatch_table[0xA2] = _EXPRESSIONS._dispatch_table[0xA1]
_LONGEST_EXPRESSION = 256
_LOCATION_READS = 1 << 16  # of one list: some 7,000 entries
_RANGE_READS = 1 << 19  # of one list: some 130,000 entries
_HEADER_READS = 1 << 19
_LARGEST_ARANGES = 32 << 20  # bytes; beyond, units are asked for their own ranges
_GNU_RANGES_BASE = 0x2132
_STANDARD_NAMES = {"DW_OP_GNU_addr_index": "addrx", "DW_OP_GNU_const_index": "constx"}
_WORD = (1 << 64) - 1


def address_ranges(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The (start, size, unit's offset) of each entry in .debug_aranges.

    Each unit's table is parsed alone, since 32-bit and 64-bit DWARF can be mixed. A discarded
    empty function looks like a table's end; such a table is left out, and not given in part.
    """
    position = 0
    while position < min(len(data), _LARGEST_ARANGES):
        size, offset_size = initial_length(data[position : position + 12])
        table, position = data[position : position + size], position + size
        with parsing():
            structures = DWARFStructs(True, 8 * offset_size, 8, 5)
            entries = ARanges(Stream.of(table, _RANGE_READS), size, structures).entries
        if len(table) < size or any(entry.version != 2 for entry in entries):
            raise CorruptFile("its table of address ranges is damaged")
        if size <= 4 * offset_size + 16 * (len(entries) + 1):  # the header, the entries, the end
            yield from ((each.begin_addr, each.length, each.info_offset) for each in entries)


def operations(expression: bytes) -> list[Operation]:
    """Empty for one that is too long or too unusual to be of use."""
    with parsing():
        try:
            found = _EXPRESSIONS.parse_expr(expression * (len(expression) <= _LONGEST_EXPRESSION))
        except KeyError:  # an operation that pyelftools does not know
            return []
    numbers = (next((each for each in op.args if isinstance(each, int)), 0) for op in found)
    names = (_STANDARD_NAMES.get(op.op_name) or op.op_name.removeprefix("DW_OP_") for op in found)
    return list(zip(names, numbers, strict=True))


def location_list(unit: Unit, value: forms.Value) -> list[tuple[int, int, bytes]]:
    """The (start, end, expression) of each entry."""
    data = unit.sections.data(".debug_loclists" if unit.version == 5 else ".debug_loc")
    stream, (form, offset) = Stream.of(data, _LOCATION_READS), value
    if unit.version < 5 and unit.sections.origin:
        return list(_split_locations(unit, data, offset))
    if form == forms.LOCLISTX:
        offset = _listed(unit, ".debug_loclists", codes.LOCLISTS_BASE, offset)
    with parsing():
        if unit.version == 5:
            found = _new(unit, struct_parse(_STRUCTURES.Dwarf_loclists_entries, stream, offset))
        else:
            found = _old(
                unit, LocationLists(stream, _STRUCTURES).get_location_list_at_offset(offset)
            )
        return [(start, end, bytes(entry.loc_expr)) for start, end, entry in found]


def _split_locations(unit: Unit, data: bytes, position: int) -> Iterator[tuple[int, int, bytes]]:
    """A list in GNU's form for split DWARF 4, which pyelftools does not know."""
    end_of_list, base_index, two_indexes, index_and_length, two_offsets = range(5)
    base = unit.base
    for _ in range(_LOCATION_READS // 8):
        kind, position = data[position], position + 1
        if kind == end_of_list:
            return
        if kind == two_offsets:
            low, high = struct.unpack_from("<II", data, position)
            start, end, position = base + low, base + high, position + 8
        else:
            index, position = uleb(data, position)
            start = unit.indexed_address(index)
            if kind == base_index:
                base = _base(start)
                continue
            if kind == two_indexes:
                index, position = uleb(data, position)
                end = unit.indexed_address(index)
            elif kind == index_and_length:
                end, position = start + struct.unpack_from("<I", data, position)[0], position + 4
            else:
                raise CorruptFile("a list of locations is damaged")
        (size,) = struct.unpack_from("<H", data, position)
        position += 2 + size
        yield start, end, data[position - size : position]
    raise CorruptFile("a table in it is implausibly large")


def range_list(unit: Unit, value: forms.Value) -> list[tuple[int, int]]:
    """Lists can overlap, so all those in a section share a budget in proportion to its size."""
    sections, (form, offset) = unit.sections, value
    section = ".debug_rnglists" if unit.version == 5 else ".debug_ranges"
    data = sections.data(section)
    if unit.version < 5 and sections.origin:
        offset += unit.skeleton.number(_GNU_RANGES_BASE)
    elif not data and sections.skeleton:  # gcc before 11 keeps all lists in the linked file
        return range_list(sections.skeleton, value)
    allowed = min(_RANGE_READS, PAGE + 4 * len(data) - sections.range_reads[section])
    stream = Stream.of(data, allowed)
    if form == forms.RNGLISTX:
        offset = _listed(unit, ".debug_rnglists", codes.RNGLISTS_BASE, offset)
    try:
        with parsing():
            lists = RangeLists(stream, _STRUCTURES, unit.version, None)
            if unit.version == 5:
                found = _new(unit, lists.get_range_list_at_offset_ex(offset))
            else:
                found = _old(unit, lists.get_range_list_at_offset(offset))
            return [(start, end) for start, end, _ in found]
    finally:
        sections.range_reads[section] += allowed - stream.reads


def _listed(unit: Unit, section: str, base: int, index: int) -> int:
    """The offset of a list, from its index in the unit's table."""
    table = unit.number(base)
    return table + unit.word(section, table, index, unit.offset_size)


def _base(address: int) -> int:
    """Offsets from the address of discarded code must lead to no real address."""
    return address if is_live(address) else 1 << 64


def _old(unit: Unit, entries: Any) -> Iterator[tuple[int, int, Any]]:
    """The entries of a list before DWARF 5, each with its start and end."""
    base = unit.base
    for entry in entries:
        if hasattr(entry, "base_address"):
            base = entry.base_address and _base(entry.base_address)
        else:
            yield base + entry.begin_offset, base + entry.end_offset, entry


def _new(unit: Unit, entries: Any) -> Iterator[tuple[int, int, Any]]:
    """The same for DWARF 5. pyelftools would parse all of a unit's abbreviations to do this."""

    def address(entry: Any, prefix: str, otherwise: int) -> int:
        if f"{prefix}index" in entry:
            return unit.indexed_address(entry[f"{prefix}index"])
        return int(entry.get(f"{prefix}address", otherwise))

    base = unit.base
    for entry in entries:
        if "start_offset" in entry:
            yield base + entry.start_offset, base + entry.end_offset, entry
        elif "base_address" in entry.entry_type:
            base = _base(address(entry, "", 0))
        else:  # a default location has neither start nor end
            start = address(entry, "start_", 0)
            yield start, address(entry, "end_", start + entry.get("length", _WORD)), entry


class _HasPath(Validator):  # type: ignore[misc]
    """Entries of no fields take no reads, so nothing else would bound their number."""

    def _validate(self, fields: Any, _context: Any) -> bool:
        return any(field.content_type == "DW_LNCT_path" for field in fields or ()) or fields is None


def line_header(unit: Unit, data: bytes) -> LineHeader:
    offset_size = initial_length(data)[1]
    fields = DWARFStructs(True, 8 * offset_size, 8, 5).Dwarf_lineprog_header.subcons
    checked = (_HasPath(each) if each.name.endswith("_format") else each for each in fields)
    with parsing():
        stream = Stream.of(data, min(_HEADER_READS, 2 * len(data)))
        header = struct_parse(Struct("header", *checked), stream)
        if header.version >= 5:
            directories = [
                n for n, _ in _paths(unit, header.directory_entry_format, header.directories)
            ]
            files = list(_paths(unit, header.file_name_entry_format, header.file_names))
        else:  # entries are numbered from one
            directories = ["", *map(_text, header.include_directory)]
            files = [("", 0), *((_text(each.name), each.dir_index) for each in header.file_entry)]
    if not header.line_range or not header.opcode_base:
        raise CorruptFile("a line table's header is damaged")
    length_ends = (4 if offset_size == 4 else 12) + (4 if header.version >= 5 else 2) + offset_size
    return LineHeader(
        length_ends + header.header_length,
        header.minimum_instruction_length,
        header.line_base,
        header.line_range,
        [0, *header.standard_opcode_lengths],
        directories,
        files,
        int(bool(header.default_is_stmt)),
    )


def _paths(unit: Unit, layout: Any, entries: Any) -> Iterator[tuple[str, int]]:
    form = next(ENUM_DW_FORM[each.form] for each in layout if each.content_type == "DW_LNCT_path")
    for entry in entries:
        path = entry.DW_LNCT_path
        text = _text(path) if form == forms.STRING else unit.skeleton.string((form, path))
        yield text, int(entry.get("DW_LNCT_directory_index", 0))


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")
