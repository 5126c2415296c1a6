"""The examples as commands, `dtl help`, `dtl scripts` and `dtl top`."""

import re
from pathlib import Path

import pytest

from dtl.commands.arguments import read_arguments
from dtl.commands.help import help_text
from dtl.config import bundled
from dtl.config.flags import COMMANDS, DURATION, TARGET_FLAGS, TRACE
from tests.repl.terminal import Terminal
from tests.support.running import DTL, dtl
from tests.support.tools import run

EXAMPLES = Path(__file__).parents[2] / "examples"
BURN = r"""
#include <stdlib.h>
static volatile long sink;
__attribute__((noinline)) void burn(int n) { while (n--) sink++; }
__attribute__((noinline)) void often(void) { burn(3000000); sink++; }
__attribute__((noinline)) void seldom(void) { burn(1000000); sink++; }
int main(int count, char **words)
{
    for (int n = count > 1 ? atoi(words[1]) : -1; n; n--) { often(); seldom(); }
}
"""


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.d")), ids=lambda path: path.stem)
def test_each_example_is_a_command_whose_help_is_its_heading(path):
    script, command = bundled.read(path.stem), read_arguments([path.stem]).command
    assert command not in (TRACE, *COMMANDS)
    shown = help_text(command)
    question = re.search(r" \* (.*?\?)", path.read_text())[1]
    assert question in shown and f"  dtl {path.stem} " in shown and "dtl -s" not in shown
    assert {*TARGET_FLAGS, DURATION} <= set(command.flags) and "--format" in shown
    numbers = [int(number) for number in re.findall(r"\$\$?(\d)", path.read_text())]
    assert len(script.operands) == max(numbers, default=0)


def test_scripts_are_listed_and_printed_as_they_are():
    assert [line.split()[0] for line in dtl("scripts").lines] == sorted(
        path.stem for path in EXAMPLES.glob("*.d")
    )
    assert dtl("scripts", "leaks").out == (EXAMPLES / "leaks.d").read_text()


def test_help_opens_with_five_commands_that_parse():
    shown = dtl("help").out
    assert shown == dtl("--help").out
    opening = re.findall(r"\? +dtl (\S+)", shown.partition("Usage")[0])
    assert len(opening) == 5 and set(opening) <= {*bundled.command_names(), "-p"}
    assert dtl("help", "latency").out == dtl("latency", "--help").out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("oncpu", "needs a target"),
        ("latency -p 1 libc", "takes MODULE FUNCTION"),
        ("oncpu -p 1 10", "takes no arguments"),
        ("oncpy", "did you mean oncpu"),
        ("scripts leeks", "did you mean leaks"),
        ("help ../README", "no command"),
        ("top", "takes a target"),
    ],
)
def test_a_wrong_use_names_its_fault(words, cause):
    assert cause in dtl(*words.split(), status=2).err


@pytest.mark.parametrize("word", ["latency", "top", "help", "scripts"])
def test_beside_a_script_a_commands_name_is_still_a_macro_argument(word):
    arguments = read_arguments([word, "-n", "BEGIN { trace($$1); }"])
    assert (arguments.command, arguments.operands) == (TRACE, (word,))


@pytest.mark.kernel
def test_a_bundled_script_takes_its_arguments_and_percentiles(build):
    command = f"{build(BURN, '-O1')} 7"
    out = dtl("latency", "-c", command, "a.out", "burn", "-x", "percentiles").out
    assert sum(map(int, re.findall(r"\|[@ ]{40} (\d+)", out))) == 14
    assert re.search(r"p50 in \[\d+, \d+\] +p90 .* p99 ", out)


@pytest.mark.kernel
def test_a_stripped_function_is_one_frame_named_as_nm_places_it(build):
    start = re.search(r"0*(\w+) T burn", run("nm", build(BURN, "-O1")))[1]
    out = dtl("oncpu", "-c", f"{build(BURN, '-O1', '-s')} 60", "--format", "folded").out
    assert "prog`0x" not in out
    assert len({line.split()[0] for line in out.splitlines() if f"`sub_{start} " in line}) == 2


@pytest.mark.kernel
def test_top_shows_the_hottest_function_and_its_callers(build, spawn):
    target = spawn(build(BURN, "-O1"))
    with Terminal(DTL, "top", "-p", target.pid) as terminal:
        terminal.expect(r"FUNCTION\n +(9\d|100)\.\d% +\S+% +prog`burn$")
        terminal.expect(
            r"CALLERS OF prog`burn\n +[678]\d\.\d% +< often < main.*\n.*< seldom < main"
        )
        terminal.send("s\x1b[B")
        terminal.expect(r"by total time(.|\n)*CALLERS OF (?!prog`burn)")
        terminal.send("q")
        assert terminal.finish() == 0
    assert re.search(r"prog`burn\n.*< often", dtl("top", "-p", target.pid, "--duration", "1.2").out)
