"""The builds of a runtime to test: Debian's, and those that scripts/test-runtimes has installed."""

import os
from pathlib import Path


def builds(runtime, program, debian):
    """Paths of `program`, by names such as "python-3.14t"."""
    found = {f"{runtime}-debian": Path(debian)}
    if folder := os.environ.get("DTL_TEST_RUNTIMES"):
        for prefix in sorted(Path(folder).glob(f"{runtime}-*")):
            found[prefix.name] = prefix / "bin" / program
    return found
