"""pyelftools' view of a file's DWARF, over sections that were read with dtl's own bounds."""

from __future__ import annotations

import inspect
from io import BytesIO
from typing import Any

from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from dtl.binary.elf import ElfFile

_ARCHITECTURES = {"x86_64": "x64", "aarch64": "AArch64"}


def open_dwarf(elf: ElfFile, supplement: ElfFile | None) -> Any:
    # Each version of pyelftools takes more sections, as in `debug_info_sec`.
    parameters = [name for name in inspect.signature(DWARFInfo).parameters if name.endswith("_sec")]
    sections = {name: _section(elf, "." + name.removesuffix("_sec")) for name in parameters}
    info = DWARFInfo(DwarfConfig(True, _ARCHITECTURES[elf.machine], 8), **sections)
    if supplement:
        info.supplementary_dwarfinfo = open_dwarf(supplement, None)
    return info


def _section(elf: ElfFile, name: str) -> Any:
    section = elf.section(name)
    if section is None:
        return None
    data = elf.content(section)
    return DebugSectionDescriptor(BytesIO(data), name, section.offset, len(data), section.address)
