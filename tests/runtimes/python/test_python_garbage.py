"""Interpreters that dtl does not know, and structures that make no sense."""

import json

import pytest

from dtl.runtimes.python.layouts import layout_of
from tests.runtimes.python.support import AT_SYSCALL, is_whole, program, python_frames, trace
from tests.support.running import dtl

pytestmark = pytest.mark.kernel

DAMAGE = """
#include <unistd.h>
void hit_while_damaged(long number, long *place, long value)
{
    long kept = *place;
    *(volatile long *)place = value;
    lseek(99, number, 0);
    *(volatile long *)place = kept;
}
"""
DAMAGING = """
import ctypes, random, sys, time
from witness import note

library = ctypes.PyDLL({library!r})
def word(address):
    return ctypes.c_long.from_address(address).value
def frame_of(frame):
    return word(id(frame) + {layout.object_bytes} + 8) if {layout.minor} >= 11 else id(frame)
def hit(place, value):
    library.hit_while_damaged(*map(ctypes.c_long, (note(), place, value)))

def inner():
    own, caller = frame_of(sys._getframe()), frame_of(sys._getframe(1))
    code = outer.__code__
    hit(caller + {layout.frame_previous}, own)  # a cycle
    hit(caller + {layout.frame_code}, id("no code"))
    hit(id(code.co_name) + {layout.object_bytes}, 1 << 60)  # the name's length
    hit(word(id(code) + {layout.code_table}) + {layout.object_bytes}, -1)  # the line table's
    chance = random.Random(1)
    noise = ctypes.create_string_buffer(bytes(chance.getrandbits(8) for _ in range(4096)))
    places = [own + {layout.frame_previous}, caller + {layout.frame_previous}]
    places += [caller + {layout.frame_code}]
    places += [id(code) + offset for offset in ({layout.code_name}, {layout.code_table})]
    for place in places:
        time.sleep(0.3)
        for value in (8, -1, 1 << 47, *(ctypes.addressof(noise) + 8 * n for n in range(20))):
            hit(place, value)
def outer():
    inner()
outer()
"""


def test_damaged_structures_give_no_false_frame(python, tmp_path, build):
    layout = layout_of(python.minor, python.free_threaded)
    text = DAMAGING.format(library=str(build(DAMAGE, "-shared", "-fPIC")), layout=layout)
    ours, theirs = trace(tmp_path, python.command(program(tmp_path, text)))
    assert ours.keys() == theirs.keys() and len(ours) > 100
    for number, stack in ours.items():
        frames, true = python_frames(stack), theirs[number]
        lineless = [[name, file, None] for name, file, _ in true]
        assert all(frame in true + lineless or frame == [None] * 3 for frame in frames)
        assert not is_whole(stack) or any(frame in lineless for frame in frames)
    # A walk that waits for the table of ctypes cannot place the frames of a broken chain at all.
    assert python_frames(ours[max(ours)])[0] == theirs[max(ours)][0]
    cycle = ours[min(ours)]
    assert len(python_frames(cycle)) < 10


OTHER = """
#include <unistd.h>
#ifdef VERSION
const unsigned long Py_Version = VERSION;
#else
const char *Py_GetVersion(void) { return "3.7.16"; }
#endif
long _PyRuntime[16] = {1}, PyCode_Type[16] = {1};
int Py_IsInitialized(void) { return 1; }
__attribute__((noipa)) int _PyEval_EvalFrameDefault(void) { return lseek(99, 0, 0) + 1; }
int main(void) { return _PyEval_EvalFrameDefault() + _PyEval_EvalFrameDefault(); }
"""


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("-DVERSION=0x031000f0", "Python 3.16.0, and dtl knows 3.8 to 3.15"),
        ("-DVERSION=0x030f00a2", "Python 3.15.0a2, and"),
        ("-DVERSION=0x030e01f0", "Python 3.14.1 with damaged _Py_DebugOffsets"),
        ("-DVERSION=0x030c01f0", "a build of Python 3.12.1 whose objects have an unusual layout"),
        ("-DOLD", "Python 3.7.16, and"),
    ],
)
def test_an_unknown_version_gives_native_frames_and_one_warning(build, flag, named):
    result = dtl(
        "-qn", AT_SYSCALL, "--format", "json", "-c", build(OTHER, "-O1", "-rdynamic", flag)
    )
    (warning,) = result.err.splitlines()
    assert named in warning
    records = [each for each in map(json.loads, result.lines) if each["type"] == "record"]
    assert len(records) == 2
    for record in records:
        stack = record["items"][1]["values"][0]["stack"]
        assert is_whole(stack) and stack[1]["function"] == "_PyEval_EvalFrameDefault"
