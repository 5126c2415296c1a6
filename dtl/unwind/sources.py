"""Where a module has call-frame information."""

from __future__ import annotations

from dtl.binary.module import Module
from dtl.unwind.cfi import FrameSection, fde_ranges


def eh_frame(module: Module) -> FrameSection:
    section = module.section(".eh_frame")
    return FrameSection(module.section_data(".eh_frame"), section.address if section else 0)


def function_ranges(module: Module) -> list[tuple[int, int]]:
    """The start and end of each function that has call-frame information, sorted."""
    own = FrameSection(module.section_data(".debug_frame"), 0, debug=True)
    found = fde_ranges(eh_frame(module))
    if more := fde_ranges(own):
        found = sorted({*found, *more})
    first, last = (module.elf.segment_at(found[n][0]) if found else None for n in (0, -1))
    if first and first is last and first.executable:
        return found
    return [(start, end) for start, end in found if module.is_code(start)]
