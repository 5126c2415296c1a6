import pytest

from tests.unwind.support import PROGRAMS


@pytest.fixture
def host(build):
    return build(PROGRAMS / "host.c", "-O2")


@pytest.fixture
def plugin(build):
    def built(name, *flags):
        flags = ("-O2", "-shared", "-fPIC", f"-DNAME={name}", *flags)
        return build(PROGRAMS / "plugin.c", *flags, name=f"lib{name}.so")

    return built
