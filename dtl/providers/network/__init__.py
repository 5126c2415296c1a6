"""The tcp, udp and ip providers. They are one, as a packet is a probe of two of them."""

from __future__ import annotations

from dtl.providers.base import Context, Provider
from dtl.providers.declaration import Declaration, by_name

NAMES = ("tcp", "udp", "ip")


def _make(context: Context) -> Provider:
    from dtl.providers.network.provider import NetworkProvider

    return NetworkProvider(context)


DECLARATION = Declaration(NAMES, _make, by_name(*NAMES), range(1500, 1600))
