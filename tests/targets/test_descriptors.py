"""What fds[] tells of sockets and mounts, against the target's own account."""

import sys

import pytest

from tests.support.running import dtl

pytestmark = pytest.mark.kernel

TARGET = r"""
import os, socket, subprocess, sys
from socket import AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM

def shown(end):
    if isinstance(end, tuple):
        host, port = f"[{end[0]}]" if ":" in end[0] else end[0], end[1]
        return f"{host}:{port}" if port else ""
    return end if isinstance(end, str) else "@" + end[1:].decode()

def tell(file, proto="", mount="<none>"):
    name, near, far = os.readlink(f"/proc/self/fd/{file.fileno()}"), "", ""
    if proto:
        near = shown(file.getsockname())
        try:
            far = shown(file.getpeername())
        except OSError:
            pass
    if near or far:
        name += f" {proto} {near}" + (far and f"->{far}")
    base = name if proto else os.path.basename(name)
    print(name, base, mount, proto, near, far, sep="|", file=sys.stderr)
    try:
        os.fsync(file)
    except OSError:
        pass

folder = sys.argv[1]
subprocess.run("ip link set lo up".split(), check=True)
for family, address, proto in (
    (AF_INET, ("127.0.0.2", 0), "tcp"),
    (AF_INET6, ("::1", 0), "tcp"),
    (AF_UNIX, f"{folder}/s", "unix"),
    (AF_UNIX, "\0hidden", "unix"),
):
    server, client = socket.socket(family), socket.socket(family)
    tell(client, proto)
    server.bind(address)
    server.listen()
    client.connect(server.getsockname())
    for each in (server, client, server.accept()[0]):
        tell(each, proto)
datagrams = socket.socket(AF_INET, SOCK_DGRAM)
datagrams.connect(("127.0.0.3", 53))
tell(datagrams, "udp")
os.mkdir(mount := f"{folder}/mount")
subprocess.run(["mount", "-t", "tmpfs", "none", mount], check=True)
os.mkdir(f"{mount}/deeper")
tell(open(f"{mount}/deeper/file", "w"), mount=mount)
tell(open(os.pipe()[0]))
"""

SCRIPT = r"""
syscall::fsync:entry /targeted/
{
    printf("%s|%s|%s|%s|%s|%s\n", fds[arg0].fi_pathname, fds[arg0].fi_name, fds[arg0].fi_mount,
        fds[arg0].fi_proto, fds[arg0].fi_laddr, fds[arg0].fi_raddr);
}
"""


def test_sockets_have_their_addresses_and_files_their_mounts(tmp_path):
    (program := tmp_path / "target.py").write_text(TARGET)
    command = f"unshare --net --mount {sys.executable} {program} {tmp_path}"
    result = dtl("-q", "-x", "strsize=512", "-n", SCRIPT, "-c", command)
    assert len(result.lines) == 19
    assert result.lines == result.err.splitlines()
