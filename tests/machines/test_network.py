"""The network providers in a machine's first namespace, and probes inside spin locks."""

import os
import socket
import sys

import pytest

from dtl.binary import btf
from tests.network.scenes import datagram_socket, inside, new_namespace, raise_loopback
from tests.support.running import Tracer, dtl

pytestmark = pytest.mark.kernel

CONTEND = "import os; os.fork(); os.fork(); [os.close(os.pipe()[0]) for _ in range(400)]"


def exchange(size):
    with datagram_socket("127.0.0.1") as own:
        own.sendto(bytes(size), own.getsockname())
        own.recv(size)
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()


def test_the_first_namespace_sees_the_others_too():
    script = r"""
        udp:::receive { printf("datagram %d\n", args[4]->udp_length - 8); }
        tcp:::receive /args[4]->tcp_flags == TH_SYN/
        { printf("%s\n", tcp_state_string[args[3]->tcps_state]); }
    """
    raise_loopback()
    other = new_namespace()
    with Tracer("-n", script) as tracer:
        exchange(100)
        with inside(other):
            exchange(200)
        out = tracer.interrupt().out
    os.close(other)
    assert "datagram 100" in out and "datagram 200" in out
    assert out.count("state-listen") == 2


def test_a_clause_at_a_spin_lock_runs_or_is_refused():
    script = "lockstat:::spin-spin { self->n++; @[stack(), arg0] = sum(arg1); trace(arg1); }"
    result = dtl("-n", script, "-c", f"{sys.executable} -c '{CONTEND}'", status=None)
    if btf.struct_size("bpf_res_spin_lock") is None:
        assert result.status == 1 and "cannot deadlock" in result.err
    else:
        assert result.status == 0
