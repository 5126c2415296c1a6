"""The plockstat provider: a process's mutexes and read-write locks, as `plockstat$target`."""

from __future__ import annotations

from dtl.providers.base import Context, Description, Provider
from dtl.providers.declaration import Declaration, Routing, stem_before_process

NAME = "plockstat"


def _make(context: Context) -> Provider:
    from dtl.providers.plockstat.provider import PlockstatProvider

    return PlockstatProvider(context)


def _route(description: Description) -> Routing:
    is_own = stem_before_process(description) == NAME or description.provider == f"{NAME}*"
    return Routing.SOLE if is_own else Routing.NONE


DECLARATION = Declaration(
    (NAME,),
    _make,
    _route,
    follows_code=True,
    usage="name the process too, as in plockstat$target or plockstat1234",
)
