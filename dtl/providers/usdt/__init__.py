"""USDT: the providers that a target's own notes name, as in `python$target:::function-entry`."""

from __future__ import annotations

from dtl.providers.base import Context, Description, Provider
from dtl.providers.declaration import Declaration, Routing, stem_before_process


def _make(context: Context) -> Provider:
    from dtl.providers.usdt.provider import UsdtProvider

    return UsdtProvider(context)


def _route(description: Description) -> Routing:
    if stem_before_process(description) is not None:
        return Routing.SOLE
    # `python*:::` is how scripts for DTrace ask for a USDT provider in any process.
    return Routing.SHARED if description.provider.endswith("*") else Routing.NONE


DECLARATION = Declaration(
    (),
    _make,
    _route,
    follows_code=True,
    fired_by_code=True,
    shares_programs="uprobe",
    usage="a target's own USDT providers, as in python$target",
)
