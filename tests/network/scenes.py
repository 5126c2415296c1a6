"""Traffic for the tests, each scene in a network namespace of its own, with dtl beside it.

`python -m tests.network.scenes NAME` plays one, and prints what dtl saw and what really happened.
"""

import ctypes
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.running import OWN_PID_NAMESPACE, PATIENCE, Tracer, wait_until

OWN_NAMESPACES = [*OWN_PID_NAMESPACE, "--net"]
SCRIPT = Path(__file__).with_name("everything.d")

OLD, SERVER, CLOSED, DATAGRAMS, LOSSY = range(7001, 7006)
FAMILIES = {"127.0.0.2": socket.AF_INET, "::1": socket.AF_INET6}
REQUESTS = (1, 1000, 200_000)
SIZES = (0, 1, 1400, 9000)  # the last is more than a packet holds

CLONE_NEWNET = 0x40000000
ETH_P_ALL = 3
SIOCSIFFLAGS, SIOCSIFMTU = 0x8914, 0x8922
SO_RCVBUFFORCE, SO_ATTACH_FILTER, SO_DETACH_FILTER = 33, 26, 27


def play(name, given=None):
    command = [*OWN_NAMESPACES, sys.executable, "-m", __name__, name]
    root = Path(__file__).parents[2]
    done = subprocess.run(
        command,
        input=json.dumps(given),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        cwd=root,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def raise_loopback():
    """With Ethernet's MTU. The emulated machines have no `ip`."""
    with socket.socket() as any_socket:
        for request, value in ((SIOCSIFMTU, 1500), (SIOCSIFFLAGS, 1)):
            fcntl.ioctl(any_socket, request, struct.pack("16si20x", b"lo", value))


@contextmanager
def inside(namespace):
    """Sockets and processes that are made meanwhile stay in that namespace."""
    home, libc = os.open("/proc/self/ns/net", os.O_RDONLY), ctypes.CDLL(None)
    assert libc.setns(namespace, CLONE_NEWNET) == 0
    yield
    assert libc.setns(home, CLONE_NEWNET) == 0


def new_namespace():
    with inside(os.open("/proc/self/ns/net", os.O_RDONLY)):
        assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
        raise_loopback()
        return os.open("/proc/self/ns/net", os.O_RDONLY)


def listener(address, port):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family, dualstack_ipv6=address == "::")


def connect(server, address):
    client = socket.create_connection((address, server.getsockname()[1]))
    return client, server.accept()[0]


def transfer(sender, receiver, size):
    for start in range(0, size, 20_000):
        part = min(20_000, size - start)
        sender.sendall(bytes(part))
        assert len(receiver.recv(part, socket.MSG_WAITALL)) == part


def tcp_info(connection):
    raw = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 104)
    words = struct.unpack("8B24I", raw)
    places = {"state": 0, "scales": 6, "rto": 8, "mss": 10, "unacked": 12, "cwnd": 26, "resent": 31}
    return {name: words[place] for name, place in places.items()}


def hang_up(client, accepted):
    """The client closes first, and every step is over before the next begins."""
    client.shutdown(socket.SHUT_WR)
    wait_until(lambda: tcp_info(client)["state"] == 5, "FIN-WAIT-2")
    accepted.shutdown(socket.SHUT_WR)
    wait_until(lambda: tcp_info(accepted)["state"] == tcp_info(client)["state"] == 7, "the end")
    client.close()
    accepted.close()


def datagram_socket(address, port=0):
    made = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)
    made.bind((address, port))
    return made


def sniffed(sniffer):
    packets = []
    while True:
        try:
            data, (_, _, kind, *_) = sniffer.recvfrom(1 << 17, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return packets
        if kind != socket.PACKET_OUTGOING:
            packets.append(data[:128].hex())


def lose_segments():
    """A filter on the receiver drops all until the sender has tried twice more."""
    with listener("127.0.0.2", LOSSY) as server:
        client, accepted = connect(server, "127.0.0.2")
        drop = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
        program = struct.pack("HP", 1, ctypes.addressof(drop))
        accepted.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)
        client.sendall(bytes(77))
        wait_until(lambda: tcp_info(client)["resent"] >= 2, "retransmits")
        accepted.setsockopt(socket.SOL_SOCKET, SO_DETACH_FILTER, 0)
        accepted.recv(77)
        wait_until(lambda: not tcp_info(client)["unacked"], "the acknowledgement")
        resent = tcp_info(client)["resent"]
        hang_up(client, accepted)
    return resent


def loopback():
    raise_loopback()
    old_server = listener("::", OLD)
    old = connect(old_server, "127.0.0.2")
    sniffer = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(ETH_P_ALL))
    sniffer.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 26)
    facts = {"pid": os.getpid(), "namespace": os.stat("/proc/self/ns/net").st_ino}
    with Tracer("-s", SCRIPT) as tracer:
        facts["before_sending"] = tcp_info(old[0])
        transfer(*old, 5)
        hang_up(*old)
        for address in FAMILIES:
            with listener(address, SERVER) as server:
                for size in REQUESTS:
                    client, accepted = connect(server, address)
                    transfer(client, accepted, size)
                    transfer(accepted, client, 10)
                    hang_up(client, accepted)
            assert socket.socket(FAMILIES[address]).connect_ex((address, CLOSED))
            with datagram_socket(address, DATAGRAMS) as receiver:
                sender = socket.socket(FAMILIES[address], socket.SOCK_DGRAM)
                for size in SIZES:
                    sender.sendto(bytes(size), (address, DATAGRAMS))
                    assert len(receiver.recv(1 << 16)) == size
                sender.sendto(b"nobody", (address, CLOSED))
        facts["resent"] = lose_segments()
        result = tracer.interrupt()
    return {**facts, "packets": sniffed(sniffer), "out": result.out, "err": result.err}


def router():
    """left -- (port, bridge) dtl's namespace (veth) -- right, and traffic of each kind."""
    left, right = new_namespace(), new_namespace()
    ip(
        "link set lo up",
        "link add bridge type bridge",
        f"link add port type veth peer name eth0 netns /proc/{os.getpid()}/fd/{left}",
        f"link add veth type veth peer name eth0 netns /proc/{os.getpid()}/fd/{right}",
        "link set port master bridge up",
        "link set bridge up",
        "link set veth up",
        "address add 10.0.1.1/24 dev bridge",
        "address add 10.0.2.1/24 dev veth",
    )
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    for number, namespace in enumerate((left, right), 1):
        with inside(namespace):
            address, gateway = f"10.0.{number}.2/24", f"10.0.{number}.1"
            ip(
                f"address add {address} dev eth0",
                "link set eth0 up",
                f"route add default via {gateway}",
            )

    def exchange(client_side, server_side, address, size):
        with inside(server_side):
            server, receiver = listener("0.0.0.0", SERVER), datagram_socket("0.0.0.0", DATAGRAMS)
        with inside(client_side), server, receiver:
            client, accepted = connect(server, address)
            transfer(client, accepted, size)
            hang_up(client, accepted)
            datagram_socket("0.0.0.0").sendto(bytes(size), (address, DATAGRAMS))
            receiver.recv(size)

    here = os.open("/proc/self/ns/net", os.O_RDONLY)
    with Tracer("-s", SCRIPT) as tracer, listener("0.0.0.0", OLD):
        exchange(left, left, "127.0.0.1", 100)
        exchange(left, right, "10.0.2.2", 200)
        exchange(left, here, "10.0.1.1", 300)
        exchange(left, here, "10.0.2.1", 400)
        exchange(here, left, "10.0.1.2", 500)
        result = tracer.interrupt()
    return {"out": result.out, "err": result.err}


def crafted():
    """Hands the frames on standard input to the loopback device, as if they had come in."""
    raise_loopback()
    wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # so that they arrive in order
    last = datagram_socket("127.0.0.1", OLD)
    with Tracer("-s", SCRIPT) as tracer, datagram_socket("::", DATAGRAMS):
        for frame in json.load(sys.stdin):
            wire.sendto(bytes.fromhex(frame), ("lo", 0))
        last.sendto(b"", last.getsockname())
        last.recv(1)
        result = tracer.interrupt()
    return {"out": result.out, "err": result.err}


def cgroups():
    """Datagrams go both ways between a socket of the traced cgroup's and one of another's."""
    raise_loopback()
    sockets = []
    for folder in (folders := json.load(sys.stdin)):
        Path(folder, "cgroup.procs").write_text("0")
        sockets.append(datagram_socket("127.0.0.1"))
    ours, other = sockets
    with Tracer("-s", SCRIPT, "--cgroup", folders[0]) as tracer:
        for sender, receiver, size in ((ours, other, 100), (other, ours, 200), (other, other, 300)):
            sender.sendto(bytes(size), receiver.getsockname())
            receiver.recv(size)
        result = tracer.interrupt()
    return {"out": result.out, "err": result.err}


if __name__ == "__main__":
    json.dump(globals()[sys.argv[1]](), sys.stdout)
