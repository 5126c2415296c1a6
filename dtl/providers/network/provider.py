"""Packets as devices send and receive them, and the changes of TCP's sockets."""

from __future__ import annotations

import os
from collections.abc import Sequence

from dtl.abi.headers import header
from dtl.abi.linkage import (
    Hook,
    Library,
    MapKind,
    MapSpec,
    Once,
    ProgramKind,
    Unit,
    data_map,
    header_unit,
)
from dtl.base.errors import did_you_mean
from dtl.binary import btf
from dtl.providers.base import Description, Enabled, Needs, Probe, described
from dtl.providers.fixed import INT, KERNEL, Event, EventProvider, Parameter, Source
from dtl.providers.network import NAMES

_SEND = Source("dtl_net_send", "net_dev_queue")
_RECEIVE = Source("dtl_net_receive", "netif_receive_skb")
_STATE = Source("dtl_net_state", "inet_sock_set_state")
_RESET = Source("dtl_net_reset", "tcp_receive_reset")
_RETRANSMIT = Source("dtl_net_retransmit", "tcp_retransmit_skb")
_RETRANSMIT_SYNACK = Source("dtl_net_retransmit_synack", "tcp_retransmit_synack")


def _of_packet(translated: str) -> Parameter:
    return Parameter("struct dtl_packet *", translated)


_CONNECTION, _TCP_STATE = _of_packet("csinfo_t *"), _of_packet("tcpsinfo_t *")
_COMMON = (Parameter("struct sk_buff *", "pktinfo_t *"), _CONNECTION, _of_packet("ipinfo_t *"))
_TCP = (*_COMMON, _TCP_STATE, _of_packet("tcpinfo_t *"))
_UDP = (*_COMMON, _of_packet("udpsinfo_t *"), Parameter("struct udphdr *", "udpinfo_t *"))
_IP = (
    *_COMMON,
    Parameter("struct net_device *", "ifinfo_t *"),
    Parameter("struct iphdr *", "ipv4info_t *"),
    Parameter("struct ipv6hdr *", "ipv6info_t *"),
)
_NONE = Parameter("void", unavailable="a change of state has no packet; args[3] has the two ends")
_CHANGE = (_NONE, _CONNECTION, _NONE, _TCP_STATE, _NONE, Parameter("int", "tcplsinfo_t *"))
_VALUES = {"caused": INT}
_PACKETS = ("send", "receive")

_MOST_CONNECTIONS = 1 << 17
_MOST_OWNERS = 1 << 16
_MOST_ADDRESSES = 1 << 10


class NetworkProvider(EventProvider):
    """An event's name has its provider before a colon. A received segment is matched to its socket
    by what _SEND and _STATE have seen, and _STATE also notes whose a socket is."""

    name = "network"
    skipped = ("net_dev_", "netif_receive_skb", "inet_sock_", "tcp_")
    events = (
        Event("tcp:send", (_SEND, _STATE), _TCP, _VALUES),
        Event("tcp:receive", (_RECEIVE, _SEND, _STATE), _TCP, _VALUES),
        Event("tcp:state-change", (_STATE,), _CHANGE, _VALUES),
        Event("tcp:connect-request", (_SEND, _STATE), _TCP, _VALUES),
        Event("tcp:connect-established", (_STATE,), _TCP, _VALUES),
        Event("tcp:connect-refused", (_RESET, _STATE), _TCP, _VALUES),
        Event("tcp:accept-established", (_STATE,), _TCP, _VALUES),
        Event("tcp:accept-refused", (_SEND,), _TCP, _VALUES),
        Event("tcp:retransmit", (_RETRANSMIT, _RETRANSMIT_SYNACK, _STATE), _TCP, _VALUES),
        Event("udp:send", (_SEND,), _UDP, _VALUES),
        Event("udp:receive", (_RECEIVE, _SEND), _UDP, _VALUES),
        Event("ip:send", (_SEND, _STATE), _IP, _VALUES),
        Event("ip:receive", (_RECEIVE, _SEND, _STATE), _IP, _VALUES),
    )

    def _probes(self) -> list[Probe]:
        names = (event.name.split(":") for event in self.events)
        return [Probe(whose, KERNEL, "", name, row) for row, (whose, name) in enumerate(names)]

    def match(self, description: Description) -> Sequence[Probe]:
        if description.provider in NAMES and description.module == "ip":  # as in Solaris
            description = description._replace(module=KERNEL)
        return described(self._probes(), description)

    def explain(self, description: Description) -> str:
        names = [probe.name for probe in self._probes() if probe.provider == description.provider]
        if not names:
            return ""
        listing = f"{description.provider}:::NAME takes {', '.join(names)}"
        guess = did_you_mean(description.name or description.function or description.module, names)
        return f"{listing}; {guess}" if guess else listing

    def unit(self) -> Unit:
        rows = {name.replace(":", "_"): row for name, row in self.defines().items()}
        return header_unit("network.h", rows)

    def library(self) -> Library:
        c = header("network.h")
        maps = (
            data_map("net_scope", c.struct("net_scope").size),
            MapSpec("net_last_sent", MapKind.ARRAY, 4, c.struct("last_sent").size, _cpus()),
            MapSpec("net_connections", MapKind.LRU_HASH, 8, 8, _MOST_CONNECTIONS),
            MapSpec("net_addresses", MapKind.LRU_HASH, 8, 8, _MOST_ADDRESSES),
            # A row is only right while every change of state is seen.
            MapSpec("net_owners", MapKind.LRU_HASH, 8, 8, _MOST_OWNERS, transient=True),
        )
        has_error = btf.tracepoint_arguments("tcp_retransmit_skb") == 3
        return Library((), maps, {"retransmit_has_error": has_error, "udp_table": _udp_table()})

    def plan(self, enabled: Sequence[Enabled], needs: Needs) -> Sequence[Hook]:
        hooks = super().plan(enabled, needs)
        follows_tcp = any(each.probe.provider != "udp" for each in enabled)
        finds = any(
            each.probe.provider != "udp" and each.probe.name in _PACKETS for each in enabled
        )
        constants = {"net_follows_tcp": follows_tcp, "net_finds_connections": finds}
        library = hooks[0].library.join(Library(constants=constants))
        start = Hook("dtl_net_start", ProgramKind.DIRECT, library, (Once(False, ()),))
        return [*(hook._replace(library=library) for hook in hooks), start]


def _cpus() -> int:
    return os.sysconf("SC_NPROCESSORS_CONF")


def _udp_table() -> int:
    """The address of the one table of UDP sockets, in a kernel that has none for each namespace."""
    if btf.member_offset("netns_ipv4", "udp_table") is not None:
        return 0
    from dtl.binary.kallsyms import kernel_symbols

    return kernel_symbols().address_of("udp_table") or 0
