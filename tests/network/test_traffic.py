"""The tcp, udp and ip providers, against what a workload did and what a packet socket saw of it."""

import random
import re
import socket
import struct
from collections import Counter
from itertools import pairwise

import pytest

from tests.network import scenes
from tests.network.scenes import CLOSED, DATAGRAMS, FAMILIES, LOSSY, OLD, REQUESTS, SERVER, SIZES
from tests.support.containers import own_cgroup

pytestmark = pytest.mark.kernel

FIN, SYN, RST, ACK = 1, 2, 4, 16
SEGMENT = ("from", "to", "sport", "dport", "seq", "ack", "offset", "flags", "window", "checksum")


class Scene:
    def __init__(self, name, given=None):
        self.facts = scenes.play(name, given)
        assert len(self.facts["err"].splitlines()) == 1, self.facts["err"]  # no error, and no drop
        lines = (re.findall(r"(\w+)=(\S+)", line) for line in self.facts["out"].splitlines())
        self.firings = [
            {key: int(value) if re.fullmatch(r"-?\d+", value) else value for key, value in pairs}
            for pairs in lines
            if pairs
        ]

    def of(self, probe, **wanted):
        wanted["probe"] = probe
        return [each for each in self.firings if wanted.items() <= each.items()]


def tally(firings, *keys):
    return Counter(tuple(each[key] for key in keys) for each in firings)


def payload(firings):
    return sum(each["length"] - each["offset"] for each in firings)


def parse(packet):
    """A sniffed packet, under the names that the script prints."""
    if packet[0] >> 4 == 4:
        first, tos, total, ident, fragment, ttl, protocol, check = struct.unpack_from(
            "!BBHHHBBH", packet
        )
        ends = [socket.inet_ntoa(packet[at : at + 4]) for at in (12, 16)]
        size = 4 * (first & 15)
        fields = (
            4,
            size,
            tos,
            total,
            ident,
            fragment >> 13 << 1,
            fragment & 0x1FFF,
            ttl,
            protocol,
            check,
        )
        found = {"version": 4, "length": total - size, "v4": ",".join(map(str, (*fields, *ends)))}
        found["v6"] = "0,0,0,0,0,0,<null>,<null>"
    else:
        first, length, protocol, hops = struct.unpack_from("!IHBB", packet)
        ends = [socket.inet_ntop(socket.AF_INET6, packet[at : at + 16]) for at in (8, 24)]
        size, fields = 40, (6, first >> 20 & 255, first & 0xFFFFF, length, protocol, hops)
        found = {"version": 6, "length": length, "v6": ",".join(map(str, (*fields, *ends)))}
        found["v4"] = "0,0,0,0,0,0,0,0,0,0,<null>,<null>"
    found["from"], found["to"] = ends
    if protocol == socket.IPPROTO_TCP:
        found |= zip(SEGMENT[2:], struct.unpack_from("!HHIIBBHH", packet, size), strict=True)
        found["offset"] = found["offset"] >> 4 << 2
    return found


@pytest.fixture(scope="module")
def loopback():
    return Scene("loopback")


@pytest.fixture(scope="module")
def packets(loopback):
    return [parse(bytes.fromhex(each)) for each in loopback.facts["packets"]]


@pytest.mark.parametrize("direction", ["send", "receive"])
def test_every_packet_fires_once_with_its_headers(loopback, packets, direction):
    keys = ("version", "length", "from", "to", "v4", "v6")
    assert tally(loopback.of(f"ip:{direction}"), *keys) == tally(packets, *keys)
    segments, keys = [each for each in packets if "seq" in each], (*SEGMENT, "version", "length")
    assert tally(loopback.of(f"tcp:{direction}"), *keys) == tally(segments, *keys)
    interfaces = tally(loopback.of(f"ip:{direction}"), "device", "local", "namespace")
    assert list(interfaces) == [("lo", 1, loopback.facts["namespace"])]
    names = {
        name for pair in tally(loopback.of(f"ip:{direction}"), "name4", "name6") for name in pair
    }
    assert names == {"TCP", "UDP", "ICMP", "ICMPv6", socket.IPPROTO_FRAGMENT, "<null>"}


@pytest.mark.parametrize("address", FAMILIES)
def test_bytes_are_those_that_were_written(loopback, address):
    assert payload(loopback.of("tcp:send", to=address, dport=SERVER, again=0)) == sum(REQUESTS)
    assert payload(loopback.of("tcp:send", laddr=address, lport=SERVER, again=0)) == 10 * len(
        REQUESTS
    )


@pytest.mark.parametrize("address", FAMILIES)
def test_a_datagram_fires_once_however_many_packets_it_takes(loopback, address):
    sizes = [size + 8 for size in SIZES]
    sent = loopback.of("udp:send", to=address, raddr=address, dport=DATAGRAMS, rport=DATAGRAMS)
    received = loopback.of("udp:receive", to=address, laddr=address, lport=DATAGRAMS)
    for firings in (sent, received):
        assert [each["length"] for each in firings] == [each["size"] for each in firings] == sizes
        assert len({each["cid"] for each in firings} - {0}) == 1
    assert sent[0]["cid"] != received[0]["cid"]
    assert {each["owner"] for each in sent} == {loopback.facts["pid"]}
    assert len(loopback.of("udp:send", to=address, dport=CLOSED)) == 1
    assert not loopback.of("udp:receive", dport=CLOSED)


@pytest.mark.parametrize("address", FAMILIES)
def test_connections_are_requested_established_and_refused(loopback, address):
    requests = loopback.of("tcp:connect-request", to=address, dport=SERVER, flags=SYN)
    made = loopback.of("tcp:connect-established", to=address, dport=SERVER, active=1)
    accepted = loopback.of("tcp:accept-established", to=address, dport=SERVER, active=0)
    assert len(requests) == len(REQUESTS)
    assert tally(made, "cid", "from", "sport") == tally(requests, "cid", "from", "sport")
    assert all(each["window"] for each in made + accepted)
    assert tally(accepted, "from", "sport") == tally(requests, "from", "sport")

    (request,) = loopback.of("tcp:connect-request", to=address, dport=CLOSED)
    (refusal,) = loopback.of("tcp:accept-refused", laddr=address, sport=CLOSED, cid=0)
    (refused,) = loopback.of("tcp:connect-refused", raddr=address, sport=CLOSED)
    assert refusal["dport"] == refused["dport"] == request["sport"]
    assert refused["cid"] == request["cid"]
    assert len(loopback.of("tcp:accept-refused")) == len(loopback.of("tcp:connect-refused")) == 2


def test_states_follow_one_another_as_in_the_standard(loopback):
    new = len(FAMILIES) * len(REQUESTS) + 1
    client = "closed syn-sent established fin-wait-1 fin-wait-2 time-wait"
    server = "listen syn-received established close-wait last-ack closed"
    expected = Counter()
    for path, count in (
        (client, new),
        (server, new),
        (client.split(" ", 2)[2], 1),
        (server.split(" ", 2)[2], 1),
        ("closed syn-sent closed", len(FAMILIES)),
        ("closed listen closed", len(FAMILIES) + 1),
    ):
        states = [f"state-{each}" for each in path.split()]
        for step in pairwise(states):
            expected[step] += count
    assert tally(loopback.of("tcp:state-change"), "old", "state") == expected
    assert all(each["lport"] for each in loopback.of("tcp:state-change", state="state-closed"))


def test_a_received_segment_has_its_socket(loopback):
    """That of the connection which is older than the trace too, though it has yet to send."""
    senders = {(e["lport"], e["rport"], e["cid"]) for e in loopback.of("tcp:send")}
    received = loopback.of("tcp:receive")
    for each in received:
        if each["flags"] == SYN:
            assert each["state"] == ("state-closed" if each["dport"] == CLOSED else "state-listen")
        else:
            assert each["cid"] and (each["dport"], each["sport"], each["cid"]) in senders, each
    assert (received[0]["dport"], received[0]["state"]) == (OLD, "state-established")
    assert (received[0]["laddr"], received[0]["owner"]) == ("127.0.0.2", -1)
    assert {each["owner"] for each in received if SERVER in (each["sport"], each["dport"])} == {
        loopback.facts["pid"]
    }


def test_a_connections_numbers_are_those_of_its_segments_and_of_tcp_info(loopback, packets):
    first = {(e["sport"], e["dport"]): e["seq"] for e in packets if e.get("flags", 0) & SYN}
    sent = loopback.of("tcp:send", state="state-established", again=0)
    for each in (each for each in sent if OLD not in (each["sport"], each["dport"])):
        ports = (each["lport"], each["rport"])
        assert (each["iss"], each["irs"]) == (first[ports], first[ports[::-1]]), each
        assert (each["snxt"], each["rnxt"], each["rack"]) == (each["seq"], each["ack"], each["ack"])
        assert each["active"] == (each["rport"] in (SERVER, LOSSY))
        assert each["rwnd"] >> (each["scales"] >> 4) == each["window"]
    info, seen = loopback.facts["before_sending"], sent[0]
    assert (seen["mss"], seen["cwnd"]) == (info["mss"], info["mss"] * info["cwnd"])
    assert (seen["scales"], seen["rto"], seen["local"]) == (info["scales"], info["rto"] // 1000, 1)


def test_retransmits_are_those_that_the_socket_counted(loopback):
    original, *again = loopback.of("tcp:send", dport=LOSSY, flags=ACK | 8)
    retransmits = loopback.of("tcp:retransmit", dport=LOSSY, seq=original["seq"], again=1)
    assert len(retransmits) == len(again) == loopback.facts["resent"]
    assert [each["again"] for each in (original, *again)] == [0] + [1] * len(again)
    assert payload(retransmits) == 77 * len(again)


def test_only_the_namespaces_own_traffic_fires_and_only_once():
    """100 bytes went within another namespace, and 200 were forwarded. The rest cross a bridge."""
    router = Scene("router")

    def sizes(probe):
        return [each["length"] - each.get("offset", 8) for each in router.of(probe)]

    assert [size for size in sizes("tcp:receive") if size] == sizes("udp:receive") == [300, 400]
    assert [size for size in sizes("tcp:send") if size] == sizes("udp:send") == [500]
    assert len(router.of("tcp:accept-established")) == 2
    assert len(router.of("tcp:connect-established")) == len(router.of("tcp:connect-request")) == 1
    assert len(router.of("tcp:state-change", state="state-established")) == 3
    for direction in ("send", "receive"):
        carried = router.of(f"tcp:{direction}") + router.of(f"udp:{direction}")
        packets = [each for each in router.of(f"ip:{direction}") if each["name4"] in ("TCP", "UDP")]
        assert tally(packets, "from", "to", "length") == tally(carried, "from", "to", "length")
        assert list(tally(packets, "device", "local")) == [("bridge", 0)]


def test_traffic_belongs_to_its_sockets_cgroup_whoever_is_running():
    with own_cgroup() as top:
        for name in ("ours", "other"):
            (top / name).mkdir()
        scene = Scene("cgroups", [str(top / "ours"), str(top / "other")])
    expected = [("udp:send", 108), ("ip:send", 108), ("ip:receive", 208), ("udp:receive", 208)]
    assert [(each["probe"], each["length"]) for each in scene.firings] == expected


def random_frame(rng, number):
    """An Ethernet frame, and the transport probe's firing for it, or None. `number` is its port."""
    is_tcp, data = rng.random() < 0.5, rng.randbytes(rng.randrange(40))
    if is_tcp:
        body = struct.pack("!HHIIBBHHH", number, CLOSED, 1, 2, 0x50, RST, 3, 4, 5) + data
    else:
        body = struct.pack("!HHHH", number, DATAGRAMS, 8 + len(data), 0) + data
    protocol, fragment = 6 if is_tcp else 17, rng.choice([0, 0, 0, 5])
    firing = None if fragment else ("tcp:receive" if is_tcp else "udp:receive", number, len(body))
    if rng.random() < 0.5:
        options, ends = bytes(4 * rng.randrange(11)), socket.inet_aton("127.0.0.1") * 2
        size = 20 + len(options)
        fields = (0x40 | size // 4, 0, size + len(body), 0, fragment, 64, protocol, 0)
        kind, packet = 0x0800, struct.pack("!BBHHHBBH", *fields) + ends + options + body
    else:
        if fragment:
            protocol, body = 44, struct.pack("!BxHI", protocol, fragment << 3, number) + body
        for extension in rng.choices([0, 43, 60], k=rng.randrange(4)):
            more = rng.randrange(3)
            protocol, body = extension, bytes([protocol, more]) + bytes(6 + 8 * more) + body
        ends = socket.inet_pton(socket.AF_INET6, "::1") * 2
        kind, packet = 0x86DD, struct.pack("!IHBB", 6 << 28, len(body), protocol, 64) + ends + body
    if rng.random() < 0.2:
        packet, firing = packet[: rng.randrange(1, len(packet))], None
    else:
        packet += bytes(rng.randrange(8))  # Ethernet's padding
    tags = b"\x81\0\0\7" * rng.choice([0, 0, 1, 2])
    return (bytes(12) + tags + struct.pack("!H", kind) + packet).hex(), firing


def test_options_extensions_tags_and_damage():
    rng = random.Random(1)
    frames, firings = zip(*(random_frame(rng, 1 + n) for n in range(400)), strict=True)
    noise = [(bytes(12) + b"\x86\xdd\x60" + rng.randbytes(60)).hex() for _ in range(100)]
    scene = Scene("crafted", [*frames, *noise])
    seen = scene.of("tcp:receive") + scene.of("udp:receive", dport=DATAGRAMS)
    assert tally(seen, "probe", "sport", "length") == Counter(filter(None, firings))
    assert not scene.of("tcp:send") and not scene.of("udp:send", dport=DATAGRAMS)
