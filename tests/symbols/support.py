"""Real frames from gdb or from a program itself, so that naming is tested without the kernel."""

import functools
import json
import os
import tempfile
from pathlib import Path

from dtl.binary.mappings import parse_mappings
from dtl.binary.modules import Modules
from dtl.config.options import Options
from dtl.model.frames import FrameKind, Location, RawStack
from dtl.symbols.symbolizer import Symbolizer
from tests.support.tools import libc, run, symbols

HERE = Path(__file__).parent
PROGRAMS = HERE / "programs"


LIBC = libc()


class Naming:
    """Modules and a Symbolizer, with the warnings that they gave."""

    def __init__(self, **options):
        self.warnings = []
        self.modules = Modules(Options(**options), self.warnings.append)
        self.symbolizer = Symbolizer(self.modules, Options(**options), self.warnings.append)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.symbolizer.close()
        self.modules.close()

    def module(self, path):
        return self.modules.of_path(str(path))

    def lines(self, *locations):
        return [str(frame) for frame in self.symbolizer.stack(RawStack(locations))]

    def at(self, path, address):
        """The lines printed for one exact address of a file."""
        return self.lines(Location(self.module(path).image, address))

    def locate(self, mappings, address, exact, swap=None):
        """`swap` names files that stand in for those that ran."""
        [mapping] = [each for each in mappings if each.start <= address < each.end]
        module = self.module((swap or {}).get(mapping.path, mapping.path))
        return Location(module.image, address - module.bias(mapping), exact)

    def name_hit(self, mappings, frames, swap=None):
        """dtl's stack for the real frames among gdb's."""
        return self.symbolizer.stack(self.raw_stack(mappings, frames, swap))

    def raw_stack(self, mappings, frames, swap=None):
        real = [frame for frame in frames if frame["kind"] in ("real", "signal")]
        locations = [
            self.locate(mappings, frame["pc"], not n or real[n - 1]["kind"] == "signal", swap)
            for n, frame in enumerate(real)
        ]
        return RawStack(tuple(locations))


@functools.cache
def gdb_hits(program, function="leaf"):
    """The program's mappings, and gdb's frames at each call of a function."""
    with tempfile.NamedTemporaryFile() as report:
        addresses = symbols(program)
        distance = addresses[function] - addresses["_start"]
        variables = os.environ | {"FROM_ENTRY": str(distance), "REPORT": report.name}
        run("gdb", "-batch", "-nx", "-x", HERE / "gdb_frames.py", program, env=variables)
        found = json.load(report)
    return parse_mappings(found["mappings"]), found["hits"]


def brief(stack, module=None):
    """A stack's functions and marks, without offsets; only those of one module, if it is given."""
    marks = {FrameKind.INLINED: " [inlined]", FrameKind.TAIL_CALL: " [tail call]"}
    return [
        "?" if not frame.module else (frame.function or "-") + marks.get(frame.kind, "")
        for frame in stack
        if module is None or frame.module in (module, "")
    ]
