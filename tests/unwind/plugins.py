"""Drives programs/host.c, which loads and calls plug-ins, under a tracer."""

from contextlib import contextmanager

from tests.support.running import Tracer
from tests.unwind.support import AT_MARK, REAL_FRAMES, START, by_functions


def through(name):
    return ("mark", name, "run", "use", *START)


def one_round(target):
    target.stdin.write("\n")
    target.stdin.flush()
    return target.stdout.readline()


@contextmanager
def tracing(target):
    assert target.stdout.readline() == "ready\n"
    with Tracer(*REAL_FRAMES, "-n", AT_MARK, "-p", target.pid) as tracer:
        yield tracer


def finish(target, tracer):
    target.stdin.close()
    return by_functions(tracer.finish().stacks)
