"""Closing links keeps the queue short at the lock that fork needs."""

import os
import threading

import pytest

from dtl.abi.linkage import Site, Uprobes
from dtl.kernel import links

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize(("sites", "threads"), [(1, 20), (16, 8)])
def test_few_threads_close_large_links(tmp_path, monkeypatch, sites, threads):
    (path := tmp_path / "unmapped").write_bytes(bytes(sites))
    point = Uprobes(str(path), "file", os.getpid(), tuple(Site(n, 0) for n in range(sites)))
    program = links.idle_program(multi=True)
    opened = [link for _ in range(20) for link in links.attach(program, point, pytest.fail)]
    closers, close = {}, os.close

    def noting(descriptor):
        closers[descriptor] = threading.current_thread()
        close(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "close", noting)
        links.detach(opened)
    program.close()
    assert sorted(closers) == sorted(opened)
    assert len(set(closers.values())) == threads
