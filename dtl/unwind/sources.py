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
    found = {*fde_ranges(eh_frame(module)), *fde_ranges(own)}
    return sorted((start, end) for start, end in found if module.is_code(start))
