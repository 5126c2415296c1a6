"""The progress line, and colour, on a real terminal."""

import subprocess
import sys

import pytest

from tests.repl.terminal import Terminal

WORK = """
import sys
from dtl.output.progress import paused, working
with working("quick"):
    pass
with working("starting"), working("indexing \\x1b[31mlibbig"):
    sys.stdin.readline()
    with paused():
        print("a warning", file=sys.stderr)
print("done")
"""


@pytest.mark.parametrize(("no_color", "colour"), [("", "brightblack"), ("1", "default")])
def test_slow_work_is_named_and_then_erased(no_color, colour):
    with Terminal(sys.executable, "-c", WORK, env={"NO_COLOR": no_color}) as terminal:
        terminal.expect(r"^. indexing \\x1b\[31mlibbig \(\d+ s\)")
        assert terminal.screen.buffer[0][3].fg == colour
        terminal.send("\x04")
        assert terminal.finish() == 0
        assert terminal.text.strip() == "a warning\ndone"


def test_a_pipe_gets_no_progress():
    slow = WORK.replace("sys.stdin.readline()", "__import__('time').sleep(1.3)")
    done = subprocess.run([sys.executable, "-c", slow], capture_output=True, text=True, check=True)
    assert done.stderr == "a warning\n"
