import functools
from pathlib import Path

import pytest

from tests.support.toolchains import go_build

PROGRAMS = Path(__file__).with_name("programs")

# Whether it has C, Go's build mode, and the flags for Go's linker.
KINDS = {
    "pure": (False, "exe", ""),
    "cgo": (True, "exe", ""),
    "pie": (False, "pie", ""),
    "lld-pie": (True, "pie", "-linkmode=external -extldflags=-fuse-ld=lld"),
    "library": (True, "c-shared", ""),
}


@pytest.fixture(scope="session")
def go_program(tmp_path_factory):
    """go_program(release, kind, stripped=True) builds programs/main.go once."""

    @functools.cache
    def build(release, kind, stripped=True):
        cgo, mode, linking = KINDS[kind]
        flags = f"-buildmode={mode}", f"-ldflags=-w {'-s' * stripped} {linking}"
        other = PROGRAMS / ("foreign.go" if cgo else "pure.go")
        output = tmp_path_factory.mktemp("go") / "program"
        return go_build(release, other, output, *flags, PROGRAMS / "main.go", cgo=cgo)

    return build
