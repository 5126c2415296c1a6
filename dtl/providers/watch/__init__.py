"""The watch provider: `watch$target:MODULE:VARIABLE:write`, or `:access`."""

from __future__ import annotations

from dtl.providers.base import Context, Description, Provider, fits
from dtl.providers.declaration import Declaration, Routing, stem_before_process

WRITE, ACCESS = "write", "access"
_MISTAKES = ("read", "r", "w", "rw", "entry", "change")


def _make(context: Context) -> Provider:
    from dtl.providers.watch.provider import WatchProvider

    return WatchProvider(context)


def _route(description: Description) -> Routing:
    """A target may have a USDT provider called `watch`, which keeps all the other descriptions."""
    if stem_before_process(description) != "watch":
        return Routing.NONE
    name = description.name
    if description.function:
        is_ours = name in _MISTAKES or fits(WRITE, name) or fits(ACCESS, name)
    else:
        is_ours = bool(description.module) and name in (WRITE, ACCESS)
    return Routing.SOLE if is_ours else Routing.NONE


DECLARATION = Declaration(
    ("watch",),
    _make,
    _route,
    follows_code=True,
    fired_by_code=True,
    usage="name the process and the variable too, as in watch$target:a.out:counter:write",
)
