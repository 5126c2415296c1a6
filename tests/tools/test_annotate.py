"""dtl annotate, against objdump and against what the program is known to do."""

import re
from pathlib import Path

import pytest

from dtl.base.errors import UsageError
from dtl.tools.lookup import Spec, parse_spec
from tests.support.running import OWN_PID_NAMESPACE, Tracer, dtl
from tests.support.tools import instructions

SOURCE = Path(__file__).with_name("programs") / "counted.c"
ROW = re.compile(r"(?m)^ *(~?\d+) +(?:([\d.]+)%)? +\+0x([0-9a-f]+)  (.*)$")


def annotate(*arguments, **options):
    return dtl("annotate", *arguments, prefix=OWN_PID_NAMESPACE, **options)


def objdump_offsets(program, function):
    addresses = list(instructions(program, f"--disassemble={function}"))
    return [address - addresses[0] for address in addresses]


@pytest.mark.kernel
@pytest.mark.parametrize("flags", ["-O0 -no-pie", "-O2"])
def test_each_instruction_has_its_exact_count(build, flags):
    program = build(SOURCE, "-g", *flags.split())
    out = annotate("a.out:classify", "-c", program).out
    rows = ROW.findall(out)
    assert [int(offset, 16) for _, _, offset, _ in rows] == objdump_offsets(program, "classify")
    counts = {text.split()[-1]: count for count, _, _, text in rows}
    assert (rows[0][0], counts["rare"], counts["getppid@plt"]) == ("1000", "100", "1000")
    assert {count.lstrip("~") for count, *_ in rows} <= {"1000", "100", "0"}
    assert sum(float(share or 0) for _, share, _, _ in rows) == pytest.approx(100, abs=2)
    assert re.search(r"counted\.c:17  rare\(\);\n +100 ", out)


@pytest.mark.kernel
def test_a_running_process_is_counted_until_ctrl_c(build, spawn):
    target = spawn(build(SOURCE.parents[2] / "repl/programs/shop.c", "-O0"))
    target.stdout.readline()
    with Tracer("annotate", "shop:take_order", "-p", target.pid) as tracer:
        print(321, file=target.stdin, flush=True)
        target.stdout.readline()
        assert {count for count, *_ in ROW.findall(tracer.interrupt().out)} == {"321"}


@pytest.mark.kernel
def test_a_duration_ends_the_count_and_the_listing_goes_to_a_file(build, spawn, tmp_path):
    target = spawn(build(SOURCE.parents[2] / "repl/programs/shop.c", "-O0"))
    target.stdout.readline()
    print(-20, file=target.stdin, flush=True)  # it serves until told otherwise
    listing = tmp_path / "listing"
    listing.write_text("older text")
    result = dtl("annotate", "take_order", "-p", target.pid, "--duration", 0.5, "-o", listing)
    assert (result.out, target.poll()) == ("", None)
    assert listing.read_text().startswith("shop`take_order")
    assert int(ROW.findall(listing.read_text())[0][0]) > 0


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf", "5 weeks"])
def test_a_duration_is_a_positive_number(seconds):
    result = dtl("annotate", "main", "-c", "true", f"--duration={seconds}", status=2)
    assert "--duration takes a number of seconds" in result.err


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("function", "work"), [("a.out:spin", "spin"), ("vdso:clock_gettime", "x")]
)
def test_samples_fall_where_the_time_goes(build, function, work):
    out = annotate(function, "--sample", "-c", f"{build(SOURCE, '-O1')} {work}").out
    totals = re.findall(r"(\d+) of the (\d+) samples", out)
    inside = sum(int(own) for own, _ in totals)
    assert inside == sum(int(count) for count, *_ in ROW.findall(out))
    assert inside > max(50, int(totals[0][1]) / 2)


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("a.out:clasify", "did you mean classify?"),
        ("libz:deflate", "has no module 'libz'; it has counted, "),
        ("vdso:clock_gettime", "use --sample"),
    ],
)
def test_what_cannot_be_annotated_is_explained(build, function, message):
    assert message in annotate(function, "-c", build(SOURCE, "-O1"), status=1).err


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ("malloc", Spec("", "malloc")),
        ("libc:malloc", Spec("libc", "malloc")),
        ("ns::Widget::draw", Spec("", "ns::Widget::draw")),
        ('a.out:"ns::Widget::draw"', Spec("a.out", "ns::Widget::draw")),
        ("  libc.so.6`malloc+0x5c", Spec("libc.so.6", "malloc", 0x5C)),
        ("libsqlite3.so.0`0x1a504", Spec("libsqlite3.so.0", "0x1a504")),
        ("a`n::f(int, x)+0x11 [tail call] /a.c:7", Spec("a", "n::f(int, x)", 0x11, "tail call")),
    ],
)
def test_a_function_is_named_as_in_a_probe_or_as_in_a_frame(text, spec):
    assert parse_spec(text) == spec


def test_a_module_alone_is_refused():
    with pytest.raises(UsageError, match="MODULE:FUNCTION"):
        parse_spec("libc:")
