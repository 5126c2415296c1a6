import pytest

from tests.runtimes.python.support import Python
from tests.runtimes.versions import builds

PYTHONS = builds("python", "python3", "/usr/bin/python3")


@pytest.fixture(scope="session", params=PYTHONS)
def python(request):
    return Python(PYTHONS[request.param])
