"""The fbt provider: `fbt:MODULE:FUNCTION:entry` and `return`, in the kernel's functions."""

from __future__ import annotations

from dtl.providers.base import Context, Provider
from dtl.providers.declaration import Declaration, only_by_name


def _make(context: Context) -> Provider:
    from dtl.providers.fbt.provider import FbtProvider

    return FbtProvider(context)


DECLARATION = Declaration(("fbt",), _make, only_by_name("fbt"), range(2**30 + 2**16, 2**30 + 2**22))
