"""Examples find the faults planted in a running Flask application, down to the line."""

import re
from collections import Counter

import pytest

from tests.examples.test_examples import EXAMPLES, paragraphs
from tests.support.gunicorn import SHOP, serving
from tests.support.running import Tracer

pytestmark = pytest.mark.kernel

READY = ("-n", 'BEGIN { printf("ready\\n\\n"); }')


@pytest.fixture(scope="module")
def shop():
    with serving() as shop:
        shop.ask(audit=1, rounds=1)
        yield shop


def planted(function, mark):
    lines = SHOP.read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))
    return f"shop.py`{function}:{number} [python]"


def trace(shop, example, *arguments, **order):
    flags = ("-s", EXAMPLES / example, *READY, "-p", shop.worker)
    with Tracer(*flags, *arguments, ready="ready") as tracer:
        for _ in range(3):
            shop.ask(**order)
        result = tracer.interrupt()
    assert result.err == ""
    return paragraphs(result.out)[1:]


def python_frames(paragraph):
    return [line.strip() for line in paragraph.splitlines() if line.endswith("[python]")]


def test_oncpu_finds_the_burn(shop):
    samples = Counter()
    for stack in trace(shop, "oncpu.d", audit=1, rounds=20_000):
        if (count := stack.split()[-1]).isdigit():  # a kernel stack is a paragraph without one
            samples[next(iter(python_frames(stack)), None)] += int(count)
    assert samples[planted("discount", "burn")] > samples.total() / 2


def test_slowsyscalls_finds_the_fsync(shop):
    calls = trace(shop, "slowsyscalls.d", 1, audit=64 << 20, rounds=1)
    found = [python_frames(call)[:2] for call in calls if call.startswith("fsync took")]
    assert [inner for inner, _ in found] == [planted("audit_log", "slow")] * 3
    assert all(re.fullmatch(r"shop.py`Orders.post:\d+ \[python]", outer) for _, outer in found)


def test_leaks_finds_the_native_leak(shop):
    worst = trace(shop, "leaks.d", audit=1, rounds=1)[-1]
    assert python_frames(worst)[0] == planted("thumbnail", "leak")
    assert "libffi" in worst and worst.endswith(f" {3 << 20} bytes leaked")
