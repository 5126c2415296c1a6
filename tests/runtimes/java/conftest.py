import pytest

from tests.runtimes.java.support import JAVAS, Java


@pytest.fixture(scope="session", params=JAVAS)
def java(request, tmp_path_factory):
    return Java(JAVAS[request.param], tmp_path_factory.mktemp("java"))
