"""The pid provider, `pid$target:MODULE:FUNCTION:NAME`, which has the line provider's probes too."""

from __future__ import annotations

from dtl.providers.base import Context, Description, Provider
from dtl.providers.declaration import Declaration, Routing, stem_before_process


def _make(context: Context) -> Provider:
    from dtl.providers.pid.provider import PidProvider

    return PidProvider(context)


def _route(description: Description) -> Routing:
    """A target may have a USDT provider called `line`, whose probes have words for names."""
    stem = stem_before_process(description)
    stem = description.provider[:-1] if description.provider in ("pid*", "line*") else stem
    is_usdt = not description.function and any(map(str.isalpha, description.name))
    return Routing.SOLE if stem == "pid" or (stem == "line" and not is_usdt) else Routing.NONE


DECLARATION = Declaration(
    ("pid", "line"),
    _make,
    _route,
    follows_code=True,
    fired_by_code=True,
    shares_programs="uprobe",
    usage="name the process too, as in pid$target or pid1234",
)
