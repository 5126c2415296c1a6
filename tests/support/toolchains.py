"""Finds and runs the toolchains that `need_toolchains` in scripts/setup.sh installs."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.tools import run

BOLT = "/usr/lib/llvm-16/bin/llvm-bolt"  # It finds its -hugify library relative to this path.
GO_RELEASES = ("debian", "newest")


def go(release):
    """The `go` command of one of GO_RELEASES. The test is skipped if that is not installed."""
    if release == "debian":
        return "go"
    path = Path(sys.prefix, "go/bin/go")
    if not path.exists():
        pytest.skip("the newest Go is not installed; scripts/test installs it with micromamba")
    return str(path)


def go_build(release, source, output, *flags, cgo=False):
    """Build one Go file, and give `output`. The external linker and `import "C"` need `cgo`."""
    # conda-forge's Go would ask for conda's own C compiler.
    settings = {"CC": "gcc", "CXX": "g++", "CGO_ENABLED": str(int(cgo)), "GOTOOLCHAIN": "local"}
    environment = {name: value for name, value in os.environ.items() if name != "GOROOT"}
    run(go(release), "build", "-o", output, *flags, source, env=environment | settings)
    return output
