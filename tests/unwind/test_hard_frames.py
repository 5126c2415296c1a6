"""Walks through signal handlers, stubs and other languages, and walks that cannot finish."""

import os
import subprocess

import pytest

from tests.support.running import Tracer
from tests.unwind.support import (
    AT_MARK,
    BY_STACK,
    PROGRAMS,
    REAL_FRAMES,
    START,
    THREAD_START,
    by_functions,
    count_stacks,
    is_whole,
)

pytestmark = pytest.mark.kernel

OWN = set(
    """mark handler nesting_handler plain_signal nested_signals alternate_stack fault_handler faults
    first_instruction thread_main coroutine compare callback deep constructor destructor leaves
    ends_with_a_call main""".split()  # noqa: SIM905
)
ROUTES = {
    "mark handler plain_signal main",
    "mark handler nesting_handler nested_signals main",
    "mark handler alternate_stack main",
    "mark fault_handler faults first_instruction main",
    "mark thread_main",
    "mark coroutine",
    "mark compare callback main",
    "mark constructor",
    "mark leaves ends_with_a_call main",
    "mark destructor leaves ends_with_a_call main",
}


def routes(stacks):
    return {" ".join(name for name in stack if name in OWN) for stack in stacks}


@pytest.mark.parametrize("flags", ["-O2", "-O2 -static", "-O2 -fno-asynchronous-unwind-tables"])
def test_every_route_is_walked_to_its_start(build, flags):
    found = by_functions(count_stacks(AT_MARK, build(PROGRAMS / "hard_frames.c", *flags.split())))

    assert found.pop(("mark", *["deep"] * 99, "[stack ends: frame limit reached]")) == 1
    assert routes(found) == ROUTES
    assert {stack[-1] for stack in found} == {"_start", THREAD_START[-1], "__start_context"}
    assert not any("[" in name for stack in found for name in stack)


def test_a_stack_can_be_deeper_than_the_default(build):
    script = "pid$target:a.out:mark:entry { @[ustack(500)] = count(); }"
    found = by_functions(count_stacks(script, build(PROGRAMS / "hard_frames.c", "-O2")))

    assert found["mark", *["deep"] * 151, *START] == 1


def test_signals_and_threads_through_musl(build):
    source = (PROGRAMS / "hard_frames.c").read_text().replace("\trun_coroutine();\n", "")
    flags = ("-O2", "-ffunction-sections", "-Wl,--gc-sections")
    found = count_stacks(AT_MARK, build(source, *flags, compiler="musl-gcc"))

    whole = by_functions({stack: count for stack, count in found.items() if is_whole(stack)})
    assert routes(whole) == ROUTES - {"mark coroutine"}


def test_a_constructor_of_a_library_at_a_fixed_base(build):
    source = """__attribute__((noipa)) void mark(void) { __asm__ volatile(""); }
        __attribute__((constructor)) void early(void) { mark(); __asm__ volatile(""); }"""
    library = build(
        source, "-O2", "-shared", "-fPIC", "-Wl,-Ttext-segment=0x30000000", name="libfixed.so"
    )
    program = build("int main(void) { return 0; }", "-Wl,--no-as-needed", library)
    (stack,) = count_stacks(f"pid$target:libfixed:mark:entry {BY_STACK}", program)

    assert [frame.partition("+")[0] for frame in stack[:2]] == [
        "libfixed.so`mark",
        "libfixed.so`early",
    ]
    assert all(frame.startswith("ld-linux") for frame in stack[2:])


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_the_lazy_binding_resolver(build, linker):
    source = """#include <unistd.h>
        __attribute__((noipa)) int first_call(void) { return getppid() + 1; }
        int main(void) { return !first_call(); }"""
    program = build(source, "-O2", "-Wl,-z,lazy", f"-fuse-ld={linker}")
    script = (
        f"pid$target:ld-linux*:_dl_runtime_resolve*:, pid$target:ld-linux*:_dl_fixup: {BY_STACK}"
    )
    found = by_functions(count_stacks(script, program))

    assert {stack[-1] for stack in found} == {"_start"}
    ours = {stack for stack in found if "main" in stack}
    assert {stack[-5:] for stack in ours} == {("first_call", *START)}
    assert {len(stack) for stack in ours} == {6, 7}


def test_walks_that_cannot_finish_say_why(build):
    found = count_stacks(AT_MARK, build(PROGRAMS / "broken_frames.c", "-O2"))

    stacks = set(by_functions(found))
    stacks.remove(("mark", "crashed", "__restore_rt", "calls_nothing [guessed]", *START))
    endings = {stack[-1]: stack[:-1] for stack in stacks}
    assert set(endings.pop("[stack ends: the frames form a cycle]")[1:]) == {"with_frame_pointer"}
    for reason in ("next address is in no executable mapping", "stack memory is unreadable"):
        assert endings.pop(f"[stack ends: {reason}]") == ("mark", "with_frame_pointer")
    assert len(endings.pop("[stack ends: no unwind information and no frame pointer]")) == 2
    assert endings.pop("_start")[2:] == ("run_generated [guessed]", *START[:-1])
    assert not endings
    assert sum(stack[1].startswith("[anon]`0x") for stack in found) == 2


def test_another_tracers_return_probe_hides_no_caller(build, spawn):
    source = """#include <stdio.h>
        __attribute__((noipa)) int mark(void) { return 1; }
        __attribute__((noipa)) int hijacked(void) { return mark() + 1; }
        int main(void) { getchar(); return hijacked() - 2; }"""
    from dtl.abi.linkage import ProgramKind, Site, Uprobes
    from dtl.binary.modules import Modules
    from dtl.config.options import Options
    from tests.support.bpf import Bench

    program = build(source, "-O2")
    target, modules = spawn(program), Modules(Options(), print)
    module = modules.of_path(str(program))
    site = Site(module.offset_of(module.functions.named("hijacked")[0].address), 0)
    with Bench('#include "dtl.h"\nDTL_PROGRAM(idle, void *context) { return 0; }') as other:
        point = Uprobes(str(program), "prog", target.pid, (site,), on_return=True)
        other.attach(other.load("idle", ProgramKind.UPROBE), point)
        with Tracer(*REAL_FRAMES, "-n", AT_MARK, "-p", target.pid) as tracer:
            target.stdin.close()
            found = tracer.finish().stacks
    modules.close()

    assert by_functions(found) == {("mark", "hijacked", *START): 1}


@pytest.mark.parametrize("linker_flags", ["", "-s -w"])
def test_go(tmp_path, linker_flags):
    program = tmp_path / "calls"
    command = ["go", "build", f"-ldflags={linker_flags}", "-o", program, PROGRAMS / "calls.go"]
    subprocess.run(command, check=True, env={"HOME": str(tmp_path), **os.environ})
    found = by_functions(count_stacks(f"pid$target:a.out:main.mark:entry {BY_STACK}", program))

    assert {stack[-1].removesuffix(".abi0") for stack in found} == {"runtime.goexit"}
    assert {stack[:-1] for stack in found} == {
        ("main.mark", *["main.descend"] * 3, "main.main", "runtime.main"),
        ("main.mark", *["main.descend"] * 41, "main.worker", *[s[-2] for s in found if len(s) > 9]),
    }


def test_rust(build):
    found = by_functions(count_stacks(AT_MARK, build(PROGRAMS / "calls.rs", "-O")))

    assert {(*stack[:2], stack[-1]): count for stack, count in found.items()} == {
        ("mark", "caller", "_start"): 2,
        ("mark", "caller", THREAD_START[-1]): 2,
    }
