"""Stacks from programs that may not sleep: system calls, the scheduler and samples."""

import pytest

from tests.support.running import OWN_PID_NAMESPACE
from tests.unwind.support import (
    BY_STACK,
    PROGRAMS,
    START,
    by_functions,
    count_stacks,
    is_whole,
    share_of,
)

pytestmark = pytest.mark.kernel


@pytest.fixture
def busy(build):
    return build(PROGRAMS / "busy.c", "-O2")


@pytest.mark.parametrize("probe", ["syscall::clock_nanosleep:entry", "sched:::off-cpu"])
def test_a_sleep_has_its_whole_stack(busy, probe):
    found = by_functions(count_stacks(f"{probe} /pid == $target/ {BY_STACK}", busy))

    assert found["clock_nanosleep", "nanosleep", "usleep", "sleeps", "work", *START] >= 1


def test_every_system_call_of_a_program_with_threads_and_signals(build):
    script = "syscall:::entry /pid == $target/ { @[ustack(200)] = count(); }"
    found = by_functions(count_stacks(script, build(PROGRAMS / "hard_frames.c", "-O2")))

    assert [stack for stack in found if not is_whole(stack) or "guessed" in str(stack)] == []
    assert "clone3" in {stack[0] for stack in found}  # glibc describes no frame at that call
    assert any(stack[1:3] == ("faults", "first_instruction") for stack in found)  # sigreturn


def test_samples_of_processes_that_start_later_and_are_soon_gone(busy):
    script = f'profile-997 /execname == "busy"/ {BY_STACK}'
    stacks = count_stacks(script, f"sh -c '{busy}; {busy}'", prefix=OWN_PID_NAMESPACE)

    assert sum(stacks.values()) > 300
    assert share_of(stacks, lambda stack: stack[0].startswith("linux-vdso")) > 0.05
    found = by_functions(stacks)
    assert share_of(found, lambda stack: stack[-5:] == ("work", *START)) > 0.97
    assert share_of(found, lambda stack: stack[-6:-5] == ("calls_the_kernel",)) > 0.05


def test_samples_in_code_that_the_kernel_is_stepping_for_a_probe(build):
    script = f"""pid$target:a.out:mark: {{ hits++; }}
        profile-4999 /pid == $target && tid != pid/ {BY_STACK}"""
    stacks = count_stacks(script, f"{build(PROGRAMS / 'many.c', '-O2')} 1 1 60000")

    assert sum(stacks.values()) > 300
    assert share_of(by_functions(stacks), lambda stack: stack[0] == "mark") > 0.02
    assert share_of(stacks, lambda stack: is_whole(stack) and "[" not in "".join(stack)) > 0.99
