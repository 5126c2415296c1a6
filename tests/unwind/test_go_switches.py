"""Go's stacks cross between a goroutine's stack and the system's."""

import re
from collections import Counter

import pytest

from tests.support.toolchains import GO_RELEASES, go_build
from tests.unwind.support import BY_STACK, PROGRAMS, by_functions, count_stacks, is_whole, share_of

pytestmark = pytest.mark.kernel

LANDMARK = re.compile(
    r"main\.(mark|deep|back|yields|measures|signals|grows|main)|in_c|in_thread"
    r"|runtime\.(morestack|mcall|systemstack|asmcgocall|cgocallback|sigtramp|goexit|schedule|clone)"
)
MAIN = ("main.main", "runtime.goexit")
CALLBACK = ("main.back", "runtime.cgocallback", "in_c")
OUTERMOST = re.compile(r"runtime\.(goexit|mstart|mcall|morestack|rt0_go|clone)|clone3?|_start")


@pytest.fixture(scope="module", params=GO_RELEASES)
def switches(request, tmp_path_factory):
    output = tmp_path_factory.mktemp("go") / "switches"
    return go_build(request.param, PROGRAMS / "switches.go", output, cgo=True)


def named(stacks):
    merged = Counter()
    for stack, count in by_functions(stacks).items():
        merged[tuple(re.sub(r"\.abi0|\.(constprop|isra)\.\d", "", f) for f in stack)] += count
    return merged


def landmarks(stack):
    return tuple(filter(LANDMARK.fullmatch, stack))


def test_no_frame_is_lost_at_any_switch(switches):
    probed = ("main.mark", "runtime.copystack", "runtime.goschedImpl", "runtime.readmemstats_m")
    probed += ("runtime.sigsend", "runtime.execute")
    script = ",".join(f"pid$target:a.out:{name}:entry" for name in probed) + BY_STACK
    stacks = named(count_stacks(script, switches))

    def at(function):
        return {landmarks(stack) for stack in stacks if stack[0] == function}

    nested = (*CALLBACK, "runtime.asmcgocall")
    assert at("main.mark") == {
        ("main.mark", *nested * 3, *MAIN),
        ("main.mark", *nested, *CALLBACK, "in_thread"),
    }
    growing = [s for s in at("runtime.copystack") if "main.grows" in s and "main.deep" in s]
    assert len(growing) >= 3
    for stack in growing:
        deep = ["main.deep"] * (len(stack) - 3)
        assert stack == ("runtime.morestack", *deep, "main.grows", "runtime.goexit")
    assert ("runtime.mcall", "main.yields", *MAIN) in at("runtime.goschedImpl")
    assert at("runtime.readmemstats_m") == {("runtime.systemstack", "main.measures", *MAIN)}
    assert ("runtime.sigtramp", "main.signals", *MAIN) in at("runtime.sigsend")
    assert not [stack for stack in at("runtime.execute") if "runtime.goexit" in stack]
    assert [stack for stack in stacks if not is_whole(stack) or "guessed" in str(stack)] == []


def test_samples_reach_the_start(switches):
    stacks = named(count_stacks(f"profile-4999 /pid == $target/ {BY_STACK}", f"{switches} on"))

    assert sum(stacks.values()) > 500
    assert share_of(stacks, lambda s: OUTERMOST.fullmatch(s[-1]) and "guessed" not in str(s)) > 0.98
    for function in ("runtime.morestack", "runtime.mcall", "runtime.cgocallback", "time.now"):
        assert any(function in stack and "runtime.goexit" in stack for stack in stacks), function
    # The goroutines that the program has are the only places for these to be called from.
    for stack in filter(is_whole, stacks):
        if "main.deep" in stack and "guessed" not in str(stack):
            assert "main.grows" in stack or "in_c" in stack
