"""No frame is invented, and none goes missing in silence where a call site could show it."""

import os
import subprocess

import pytest

from dtl.binary.mappings import parse_mappings
from dtl.model.frames import FrameKind, RawStack
from tests.support.tools import run
from tests.symbols import call_graphs
from tests.symbols.support import Naming

SEEDS = range(int(os.environ.get("DTL_CALL_GRAPHS", "8")))
TOOLCHAINS = [
    ("gcc", "-O2", "-g"),
    ("clang", "-O2", "-g"),
    ("gcc", "-O3", "-fno-plt"),
    ("clang", "-Os", "-fuse-ld=lld"),
]


def descents(folder, seed, cycles):
    """Each true chain, with dtl's frames between main and probe; both outermost first."""
    libraries = []
    for name, source in reversed(call_graphs.generate(seed, cycles=cycles).items()):
        (folder / f"{name}.c").write_text(source)
        output = folder / (name if name == "prog" else f"lib{name}.so")
        kind = ["-rdynamic"] if name == "prog" else ["-shared", "-fPIC"]
        toolchain = TOOLCHAINS[seed % len(TOOLCHAINS)]
        run(*toolchain, *kind, folder / f"{name}.c", *libraries, "-o", output)
        libraries.insert(0, output)
    done = subprocess.run([folder / "prog"], capture_output=True, text=True, check=True)
    mappings = parse_mappings(done.stderr)
    with Naming() as naming:
        naming.modules.adopt_scope(tuple(naming.module(path).image for path in libraries))
        for chain, addresses in call_graphs.parse(done.stdout):
            raw = RawStack(tuple(naming.locate(mappings, address, False) for address in addresses))
            frames = naming.symbolizer.stack(raw)[::-1]
            names = [frame.function for frame in frames]
            yield chain, frames[names.index("main") + 1 : names.index("probe")]
        assert not naming.warnings


def function_of(frame):
    return frame.function and frame.function.split(".")[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_frame_is_false(tmp_path, seed):
    tail_calls = 0
    for chain, frames in descents(tmp_path, 1000 + seed, cycles=True):
        remaining = iter(call.function for call in chain)
        shown = [function_of(frame) for frame in frames if frame.module]
        assert all(name in remaining for name in shown), (chain, list(map(str, frames)))
        tail_calls += sum(frame.kind is FrameKind.TAIL_CALL for frame in frames)
    assert tail_calls


@pytest.mark.parametrize("seed", SEEDS)
def test_every_missing_function_is_marked_or_was_called_through_a_pointer(tmp_path, seed):
    inlined = call_graphs.inlined_functions(seed)
    for chain, frames in descents(tmp_path, seed, cycles=False):
        chain = [call for call in chain if call.function not in inlined]
        shown = [function_of(frame) for frame in frames if frame.kind is not FrameKind.INLINED]
        position, marked = 0, False
        for name in [*shown, "probe"]:
            if name is None:
                marked = True
                continue
            found = [*(call.function for call in chain), "probe"].index(name, position)
            assert found == position or marked or chain[position].indirect, (chain, shown)
            position, marked = found + 1, False
