"""The rawtp provider, which is also called sdt: `rawtp:MODULE::TRACEPOINT`."""

from __future__ import annotations

from dtl.providers.base import Context, Provider
from dtl.providers.declaration import Declaration, only_by_name

_NAMES = ("rawtp", "sdt")


def _make(context: Context) -> Provider:
    from dtl.providers.rawtp.provider import RawtpProvider

    return RawtpProvider(context)


DECLARATION = Declaration(_NAMES, _make, only_by_name(*_NAMES), range(2**30, 2**30 + 2**16))
