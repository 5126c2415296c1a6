import shutil

import pytest

from tests.runtimes.node.support import HERE, NODES, Node


@pytest.fixture(scope="session", params=NODES)
def node_path(request):
    return NODES[request.param]


@pytest.fixture
def node(node_path, tmp_path, build):
    shutil.copy(HERE / "witness.js", tmp_path)
    shutil.copy(build(HERE / "addon.c", "-O2", "-shared", "-fPIC"), tmp_path / "addon.node")
    return Node(node_path, tmp_path)
