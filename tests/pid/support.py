"""What the tests of the pid and USDT providers share."""

from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from dtl.binary.modules import Modules
from dtl.config.options import Options
from dtl.providers.base import Context
from dtl.providers.pid.analysis import Analysis
from tests.support.running import dtl
from tests.support.tools import run

PROGRAMS = Path(__file__).with_name("programs")


def trace(program, script, *flags, **options):
    return dtl(*flags, "-n", script, "-c", program, **options)


def untraced(*command):
    return run(*command, input="")


def records(result, word):
    """Lines such as `WORD name 1` and `WORD name 2`, as {name: [1, 2]}."""
    found = defaultdict(list)
    for line in result.lines:
        first, *rest = line.split()
        if first == word:
            found[rest[0]].append(int(rest[1]))
    return dict(found)


def probes(functions, name, module="a.out"):
    return ", ".join(f"pid$target:{module}:{function}:{name}" for function in functions)


@contextmanager
def context_of(*pids, editable=False, **options):
    """A provider's context, and the list that gets its warnings and hints."""
    said = []
    settings = Options(**options)
    modules = Modules(settings, said.append)
    try:
        yield Context(settings, modules, lambda: pids, said.append, said.append, editable), said
    finally:
        modules.close()


@contextmanager
def analysis_of(path):
    with context_of() as (context, _):
        yield Analysis(context.modules.of_path(str(path)))


def address_of(analysis, name):
    return analysis.module.functions.named(name)[0].address
