"""A JVM's memory and its file are untrusted."""

import pytest

from tests.runtimes.java.support import java_frames, trace
from tests.runtimes.python.support import is_whole
from tests.support.running import dtl

pytestmark = pytest.mark.kernel


def test_damaged_frames_end_the_walk_and_give_no_other_methods(java, tmp_path):
    # With no collection, and compilers that the program waits for, nothing else looks at its stack.
    flags = ("-Xbatch", "-XX:+UseSerialGC", "-Xmn256m")
    ours, theirs = trace(tmp_path, java.command(*flags, "Scenes", "garbage"))
    assert ours.keys() == theirs.keys()
    intact = 0
    for number, stack in ours.items():
        possible = {name for name, *_ in theirs[number]} | {"Scenes.seekOnGarbage", None}
        assert {name for name, *_ in java_frames(stack)} <= possible
        intact += java_frames(stack)[1:] == theirs[number] and is_whole(stack)
    assert 0 < intact < len(ours)


FAKE = r"""
#include <unistd.h>
const char release[] = "OpenJDK 64-Bit Server VM (%s) for linux-amd64 JRE (%s), built on";
long bound = 1, rows[][5] = {{(long)"CodeCache", (long)"_low_bound", 1, 0, (long)&bound}, {0}};
long padding[1000] = {1};
long gHotSpotVMStructs = (long)rows, gHotSpotVMStructEntryArrayStride = 40;
long gHotSpotVMStructEntryTypeNameOffset, gHotSpotVMStructEntryFieldNameOffset = 8;
long gHotSpotVMStructEntryIsStaticOffset = 16, gHotSpotVMStructEntryOffsetOffset = 24;
long gHotSpotVMStructEntryAddressOffset = 32;
int JNI_CreateJavaVM(void) { return getppid() < 0; }
int main(void) { return JNI_CreateJavaVM(); }
"""


@pytest.mark.parametrize(
    ("release", "warning"),
    [
        ("11.0.22+7", "is Java 11.0.22+7, and dtl knows 17, 21 and 25"),
        ("1.8.0_402-b06", "is Java 1.8.0_402-b06, and dtl knows"),
        ("26-ea+3", "is Java 26-ea+3, and dtl knows"),
        ("", "is a HotSpot that does not state its version"),
        ("21.0.2+13", "is a Java 21 whose PcDesc is missing or unusual"),
    ],
)
def test_an_unknown_build_has_native_frames_and_one_warning(build, release, warning):
    fake = build(FAKE % (release, release), "-rdynamic")
    result = dtl("-qn", "syscall::getppid:entry /pid == $target/ { jstack(); }", "-c", fake)
    (line,) = result.err.splitlines()
    assert warning in line and "only native frames" in line
    assert "`JNI_CreateJavaVM" in result.out and "`main" in result.out and "[" not in result.out
