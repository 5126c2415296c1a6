"""Runs dtl on a program of the matrix, and reads what it says."""

import bisect
import json
import re
import subprocess
from typing import NamedTuple

from tests.matrix.journal import key_of
from tests.support.running import DTL, PATIENCE
from tests.support.tools import run

MODULE = "program"


class Trace(NamedTuple):
    status: int
    output: str  # the program's own
    complaints: str  # dtl's standard error
    events: list[dict]

    @property
    def warnings(self):
        said = [line for line in self.complaints.splitlines() if "error on enabled" not in line]
        return said + [notice["message"] for notice in self.of_type("notice")]

    def of_type(self, name):
        return [event for event in self.events if event["type"] == name]

    def rows(self, name):
        found = [each for each in self.of_type("aggregation") if each["name"] == name]
        return [(*row["keys"], row["value"]) for each in found for row in each["rows"]]


def trace(program, name, script, *flags):
    """The script and dtl's answers stay beside the program, for whoever looks into a failure."""
    source, answers = (program.path.with_name(name + suffix) for suffix in (".d", ".json"))
    source.write_text(script)
    answers.write_text("")
    command = [DTL, "-q", "-b", "16m", *flags, "-s", source, "-o", answers, "-c", program.path]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=5 * PATIENCE
        )
    except subprocess.TimeoutExpired:
        return Trace(-1, "", "dtl did not end", [])
    program.path.with_name(f"{name}.stderr").write_text(done.stderr)
    events = [json.loads(line) for line in answers.read_text().splitlines()]
    return Trace(done.returncode, done.stdout, done.stderr, events)


class Symbol(NamedTuple):
    address: int
    size: int
    name: str
    mangled: str

    @property
    def is_part(self):
        """Whether this is a piece of a function, or BOLT's stub at its old address."""
        return bool(re.search(r"\.(cold|org)\b", self.name))


class Symbols:
    """The program's functions by nm, which name what dtl can only number in a stripped build."""

    def __init__(self, program):
        self._stripped = program.build.has("stripped")
        plain, mangled = (
            re.findall(r"(?m)^(\w{16}) (\w{16}) [TtWw] (.*)", listing)
            for style in ("--demangle", "--no-demangle")
            for listing in [run("nm", "--defined-only", "-pS", style, program.unstripped)]
        )
        self.all = sorted(
            Symbol(int(at, 16), int(size, 16), name, other[2])
            for (at, size, name), other in zip(plain, mangled, strict=True)
        )
        self.ifuncs = set(re.findall(r" i (.*)", run("nm", "--defined-only", program.unstripped)))
        frames = run("readelf", "--debug-dump=frames", program.path) if self._stripped else ""
        self._exported = run("nm", "-Dj", "--defined-only", program.path).split()
        self._described = {int(start, 16) for start in re.findall(r"FDE .* pc=(\w+)", frames)}
        self._by_name = {f"sub_{each.address:x}": each for each in self.all}
        self._by_name |= {each.mangled: each for each in self.all}

    def is_known(self, symbol):
        """A stripped file has only the functions that its call-frame information describes."""
        if self._stripped:
            return symbol.address in self._described
        return "$" not in symbol.name or symbol.mangled.startswith("_ZN")  # mold names PLT stubs.

    def find(self, function):
        """The symbol of a probe's function, which dtl has not demangled."""
        if "[...]" in function:  # as Go's own table has every instance of a generic function
            return Symbol(0, 0, function, function)
        return self._by_name.get(function)

    def at(self, address):
        index = bisect.bisect_right(self.all, address, key=lambda symbol: symbol.address)
        nearest = self.all[max(index - 8, 0) : index]
        names = [each.name for each in nearest if address < each.address + each.size]
        return min(names, key=lambda name: (name.count("_"), name), default=hex(address))

    def of_probe(self, function):
        numbered = re.fullmatch(r"sub_([0-9a-f]+)", function)
        return self.at(int(numbered[1], 16)) if numbered else function

    def of_frame(self, frame, innermost):
        name = frame["function"]
        if frame["module"] == MODULE and self._stripped and (name or "sub_").startswith("sub_"):
            # Any other address is the one after a call or a jump, perhaps past the function's end.
            return self.at(frame["address"] - (not innermost))
        return name or "?"

    def starting_at(self, frame):
        """A tail call by any of several jumps has its function's first address, not a jump's."""
        symbol = self.find(f"sub_{frame['address'] or 0:x}")
        return symbol.name if symbol and self._stripped and frame["kind"] == "tail-call" else ""

    def probe_names(self, name):
        """How a script asks for the function that has this name in its source."""
        # Go's own table outlives strip, as do exported names.
        if not self._stripped or name.startswith("main.") or name in self._exported:
            return [name if re.fullmatch(r"[\w.]+", name) else f'"{name}"']
        same = (lambda other: key_of(other) == key_of(name)) if key_of(name) else name.__eq__
        return [
            f"sub_{each.address:x}" for each in self.all if same(each.name) and not each.is_part
        ]
