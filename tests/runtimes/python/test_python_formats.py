"""dtl's knowledge of CPython's structures, against each version's headers and its own decoders."""

import json

from hypothesis import given
from hypothesis import strategies as st

from dtl.runtimes.python.layouts import MINORS, interpreters_offset, layout_of
from dtl.runtimes.python.lines import Lines
from dtl.runtimes.python.naming import bytes_of, text_of
from tests.runtimes.python.support import HERE
from tests.support.tools import run


def test_the_layout_is_that_of_the_headers(python, build):
    """Any header from 3.13 on also describes the free-threaded build."""
    for free_threaded in {python.free_threaded, python.minor >= 13}:
        flags = [f"-I{python.config['INCLUDEPY']}", *["-DPy_GIL_DISABLED=1"] * free_threaded]
        lines = run(build(HERE / "offsets.c", "-w", *flags)).splitlines()
        theirs = {name: int(value) for name, value in map(str.split, lines)}
        ours = layout_of(python.minor, free_threaded)._asdict()
        if python.minor < 13:
            ours["interpreters"] = interpreters_offset(python.minor)
        assert {name: value for name, value in theirs.items() if value} == {
            name: value for name, value in ours.items() if value
        }


TABLES = """
import argparse, asyncio.tasks, ctypes, json, sys, types

def codes(code):
    yield code
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from codes(each)

line_at = ctypes.pythonapi.PyCode_Addr2Line
for module in (argparse, asyncio.tasks):
    for code in codes(compile(open(module.__file__).read(), "", "exec")):
        table = code.co_linetable if sys.version_info >= (3, 10) else code.co_lnotab
        lines = [line_at(ctypes.py_object(code), n) for n in range(0, len(code.co_code), 2)]
        print(json.dumps([table.hex(), code.co_firstlineno, lines]))
"""


def test_every_instructions_line_is_the_one_that_python_gives(python):
    functions = [*map(json.loads, run(python.path, "-c", TABLES).splitlines())]
    assert len(functions) > 150
    for table, first_line, theirs in functions:
        lines = Lines(python.minor, bytes.fromhex(table), first_line)
        ours = [lines.at(2 * n) for n in range(len(theirs))]
        assert ours == [None if line < 0 else line for line in theirs]


@given(st.sampled_from(MINORS), st.binary(max_size=200), st.integers(-4, 1000))
def test_any_line_table_gives_a_line_or_none(minor, table, position):
    line = Lines(minor, table, 1).at(position)
    assert line is None or isinstance(line, int)


@given(st.sampled_from(MINORS), st.integers(0, 20), st.integers(0, 255), st.binary(max_size=120))
def test_any_object_gives_text_that_can_be_printed_or_none(minor, length, state, rest):
    layout = layout_of(minor, False)
    memory = bytes(16) + length.to_bytes(8, "little") + bytes(8) + bytes([state]) + rest
    text, content = text_of(memory, layout), bytes_of(memory, layout)
    assert text is None or len(text.encode("utf-8", "surrogateescape")) >= length
    assert content is None or len(content) == length
