"""The entries of .eh_frame and .debug_frame. Their instructions are run in interpreter.py."""

from __future__ import annotations

import re
import struct
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import accumulate

from dtl.base.tuples import NamedTuple
from dtl.binary.files import MALFORMED, CorruptFile, describe
from dtl.binary.leb128 import sleb, uleb


class FrameSection(NamedTuple):
    data: bytes
    address: int
    debug: bool = False  # .debug_frame, which points to its CIEs differently


class Cie(NamedTuple):
    """What a group of functions has in common."""

    code_factor: int
    data_factor: int
    ra: int  # the register that holds the return address
    encoding: int  # of the addresses in its FDEs
    table_encoding: int  # of their pointers to exception tables
    augmented: bool
    signal: bool
    instructions: bytes


Fde = tuple[int, int, Cie, bytes, int]
"""A function's start, its end, its CIE, its instructions, and its exception table or 0."""

_U32 = struct.Struct("<I")
_U64 = struct.Struct("<Q")
_TWO_S32 = struct.Struct("<ii")
# Its length, its CIE, the code's start and size, the size of its extra data, and what may be that.
_USUAL_FDE = struct.Struct("<IIiiBi")
_FIXED = {
    encoding: struct.Struct("<" + code)
    for encoding, code in {0: "Q", 2: "H", 3: "I", 4: "Q", 10: "h", 11: "i", 12: "q"}.items()
}
_ULEB, _SLEB = 1, 9
_PC_RELATIVE = 0x10
_OMITTED = 0xFF
_USUAL_ENCODING = _PC_RELATIVE | 11
_LONG_ENTRY = 0xFFFFFFFF
_LONGEST_CIE = 1024
_LARGEST_SECTION = 64 << 20  # bounds the memory that a small compressed section can take
_USUAL_CIE = re.compile(rb".\0{7}\x01z[PLRSBG]+\0", re.DOTALL)  # length, id, version, augmentation
_NOT_ZERO = re.compile(rb"[^\0]")


def encoded(data: bytes, position: int, encoding: int) -> tuple[int, int]:
    """A number in one of the DW_EH_PE formats, and the position after it."""
    form = encoding & 0x0F
    if form == _ULEB:
        return uleb(data, position)
    if form == _SLEB:
        return sleb(data, position)
    if form not in _FIXED:
        raise CorruptFile(f"unknown pointer encoding {encoding:#x}")
    return _FIXED[form].unpack_from(data, position)[0], position + _FIXED[form].size


def fdes(section: FrameSection, complain: Callable[[str], None]) -> Iterator[Fde]:
    """Every sound FDE, in the section's order. `complain` hears of the others.

    BOLT writes the entries of the code that it has rewritten, a terminator, and then all the old
    entries. Those still hold wherever no new code has taken their place.
    """
    new: list[Fde] = []
    entries = _fdes(section, complain)
    for fde in entries:
        if fde is None:
            break
        new.append(fde)
        yield fde
    if old := list(filter(None, entries)):
        new.sort(key=lambda fde: fde[0])
        starts = [fde[0] for fde in new]
        reach = [0, *accumulate((fde[1] for fde in new), max)]
        yield from (fde for fde in old if reach[bisect_left(starts, fde[1])] <= fde[0])


def _fdes(section: FrameSection, complain: Callable[[str], None]) -> Iterator[Fde | None]:
    """None stands for a terminator of .eh_frame that more entries follow."""
    data, debug = section.data, section.debug
    cies: dict[int, Cie] = {}
    usual: dict[int, Cie] = {}  # those whose FDEs are all of the shape that _USUAL_FDE reads
    end, origin = 0, section.address + 8
    last_usual, read_usual = (
        min(len(data) - _USUAL_FDE.size, _LARGEST_SECTION),
        _USUAL_FDE.unpack_from,
    )
    while end + 8 <= len(data):
        while end <= last_usual:
            length, pointer, start, size, extra, table = read_usual(data, end)
            cie, following = usual.get(end + 4 - pointer), end + 4 + length
            start += origin + end
            if (
                cie is None
                or length < 13 + extra
                or following > len(data)
                or size <= 0
                or start <= 0
            ):
                break
            if extra != (0 if cie.table_encoding == _OMITTED else 4):
                break
            table = table + origin + end + 9 if extra and table else 0
            yield start, start + size, cie, data[end + 17 + extra : following], table
            end = following
        if end + 8 > len(data):
            return
        if end > _LARGEST_SECTION:
            complain("it is too large")
            return
        try:
            position, end, word = _entry(data, end)
        except MALFORMED:
            complain("an entry runs past the end of its section")
            return
        if position == end:
            found = _NOT_ZERO.search(data, end)
            end += (found.start() - end) & -4 if found else len(data)
            if not debug:
                # In a file without section headers, other data follows the last terminator.
                if not _USUAL_CIE.match(data, end):
                    return
                yield None
            continue
        try:
            pointer = word.unpack_from(data, position)[0]
            if pointer == ((1 << 8 * word.size) - 1 if debug else 0):
                continue
            place = pointer if debug else position - pointer
            cie = cies.get(place) or cies.setdefault(place, _cie(data, place))
            if not debug and _is_usual(cie):
                usual[place] = cie
            fde = _fde(section, position + word.size, end, cie)
        except MALFORMED as error:
            complain(describe(error))
            continue
        # A linker leaves the entries of discarded functions at address 0.
        if 0 < fde[0] < fde[1]:
            yield fde


def _is_usual(cie: Cie) -> bool:
    has_usual_tables = cie.table_encoding in (_OMITTED, _USUAL_ENCODING)
    return cie.augmented and cie.encoding == _USUAL_ENCODING and has_usual_tables


def fde_at(read: Callable[[int, int], bytes], address: int) -> Fde:
    """One entry of .eh_frame, by a reader of addresses. Raises one of files.MALFORMED."""

    def entry(at: int, longest: int) -> bytes:
        return read(at, 4 + min(_U32.unpack(read(at, 4))[0], longest))

    own = FrameSection(entry(address, _LARGEST_SECTION), address)
    position, end, word = _entry(own.data, 0)
    common = entry(address + position - word.unpack_from(own.data, position)[0], 2 * _LONGEST_CIE)
    return _fde(own, position + word.size, end, _cie(common, 0))


def fde_ranges(section: FrameSection) -> list[tuple[int, int]]:
    """The start and end of each function that the section describes, sorted."""
    return sorted(dict.fromkeys(fde[:2] for fde in fdes(section, lambda _: None)))


def exception_tables(section: FrameSection) -> dict[int, int]:
    """The address of each function's exception table (its LSDA), by the function's start."""
    return {start: table for start, *_, table in fdes(section, lambda _: None) if table}


def _entry(data: bytes, position: int) -> tuple[int, int, struct.Struct]:
    """Where an entry's content starts and ends, and the width of its first word."""
    length = _U32.unpack_from(data, position)[0]
    position, word = position + 4, _U32
    if length == _LONG_ENTRY:
        length = _U64.unpack_from(data, position)[0]
        position, word = position + 8, _U64
    if position + length > len(data):
        raise CorruptFile("an entry runs past the end of its section")
    return position, position + length, word


def _cie(data: bytes, place: int) -> Cie:
    if not 0 <= place < len(data):
        raise CorruptFile("an FDE points outside its section")
    start, end, word = _entry(data, place)
    if end - start > _LONGEST_CIE or word.unpack_from(data, start)[0] not in (
        0,
        (1 << 8 * word.size) - 1,
    ):
        raise CorruptFile("an FDE points to no CIE")
    body = data[start + word.size : end]
    version = body[0]
    augmentation = body[1:].partition(b"\0")[0]
    augmented = augmentation.startswith(b"z")
    if version not in (1, 3, 4) or (augmentation not in (b"", b"S") and not augmented):
        raise CorruptFile("a CIE has an unknown format")
    position = len(augmentation) + (4 if version == 4 else 2)
    code_factor, position = uleb(body, position)
    data_factor, position = sleb(body, position)
    ra, position = (body[position], position + 1) if version == 1 else uleb(body, position)
    encodings = {}
    if augmented:
        size, position = uleb(body, position)
        encodings = _encodings(augmentation, body[position : position + size])
        position += size
    signal = b"S" in augmentation
    pointers = encodings.get("R", 0), encodings.get("L", _OMITTED)
    if pointers[0] & 0xF0 not in (0, _PC_RELATIVE):
        raise CorruptFile(f"unknown pointer encoding {pointers[0]:#x}")
    return Cie(code_factor, data_factor, ra, *pointers, augmented, signal, body[position:])


def _encodings(augmentation: bytes, data: bytes) -> dict[str, int]:
    """The pointer encoding that goes with each letter."""
    found, position = {}, 0
    for letter in augmentation.decode("latin-1"):
        if letter in "LPR":
            found[letter] = data[position]
            position += 1
        if letter == "P":
            _, position = encoded(data, position, found[letter])
    return found


def _fde(section: FrameSection, position: int, end: int, cie: Cie) -> Fde:
    data = section.data
    origin = section.address + position if cie.encoding & _PC_RELATIVE else 0
    if cie.encoding == _USUAL_ENCODING:
        start, size = _TWO_S32.unpack_from(data, position)
        position += 8
    else:
        start, position = encoded(data, position, cie.encoding)
        size, position = encoded(data, position, cie.encoding)
    table = 0
    if cie.augmented:
        skipped, position = uleb(data, position)
        if cie.table_encoding != _OMITTED:
            table, _ = encoded(data, position, cie.table_encoding)
            if table and cie.table_encoding & _PC_RELATIVE:
                table += section.address + position
        position += skipped
    if position > end or size < 0:
        raise CorruptFile("an entry is cut short")
    return origin + start, origin + start + size, cie, data[position:end], table
