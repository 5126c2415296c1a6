"""A trace that starts at once has the stacks that it has under -x nolazy."""

import os
import random
import shutil
import subprocess
import sys

import pytest

from dtl import Session
from dtl.binary import files
from dtl.binary.modules import Modules
from dtl.config.options import Options
from dtl.kernel import compiler
from dtl.live.follower import Follower
from dtl.process import procfs
from dtl.symbols.foreseeing import Foreseeing
from dtl.tools import prebuild
from dtl.unwind import regions
from dtl.unwind.rules import Kind
from dtl.unwind.tables import unwind_table
from tests.support.running import dtl, wait_until
from tests.support.tools import run
from tests.unwind.support import BY_STACK, START, by_functions, count_stacks

BOTH_WAYS = pytest.mark.parametrize("flags", [(), ("-x", "nolazy")])
DEPTH = 400
# Its frames are far more than a snapshot holds, and it has enough code to count as large.
DEEP = r"""
__asm__(".rept 5000\n.cfi_startproc\n.fill 1024, 1, 0\n.cfi_endproc\n.endr");
__attribute__((noipa)) void bottom(void) { __asm__ volatile(""); }
__attribute__((noipa)) void down(int left)
{
    volatile char room[4096];
    left > 1 ? down(left - 1) : bottom();
    room[0] = room[left];
}
"""
LOADER = r"""
#include <dlfcn.h>
#include <stdlib.h>
int main(int count, char **words)
{
    ((void (*)(int))dlsym(dlopen(words[1], RTLD_NOW), "down"))(atoi(words[2]));
    return 0;
}
"""
SPINNER = r"""
#include <stdio.h>
#define SIXTEEN(n) F(n##0) F(n##1) F(n##2) F(n##3) F(n##4) F(n##5) F(n##6) F(n##7) \
    F(n##8) F(n##9) F(n##a) F(n##b) F(n##c) F(n##d) F(n##e) F(n##f)
#define F(n) int f##n(int (*g)(int), int a) { return g(a * 0x##n) * g(a + 0x##n) + 1; }
#define MANY(n) SIXTEEN(n##0) SIXTEEN(n##1) SIXTEEN(n##2) SIXTEEN(n##3) SIXTEEN(n##4) SIXTEEN(n##5)
MANY(1) MANY(2) MANY(3) MANY(4) MANY(5) MANY(6) MANY(7) MANY(8)
volatile int stop;
__attribute__((noinline)) void spin(void) { while (!stop) {} }
__attribute__((noinline)) void down(int left)
{
    volatile char room[4096];
    left > 1 ? down(left - 1) : spin();
    room[0] = room[left];
}
int main(void) { puts("ready"); fflush(stdout); down(400); return stop; }
"""


@pytest.fixture
def cold(tmp_path):
    return {**os.environ, "DTL_CACHE_DIR": str(tmp_path / "cache")}


@pytest.mark.kernel
@BOTH_WAYS
def test_the_first_stack_in_a_large_new_library_is_whole(build, cold, flags):
    library = build(DEEP, "-O2", "-shared", "-fPIC", name="libdeep.so")
    command = f"{build(LOADER, '-O0')} {library} {DEPTH}"
    script = "pid$target:libdeep:bottom:entry { @[ustack(1000)] = sum(ustackdepth); }"

    stacks = count_stacks(script, command, "-Z", *flags, env=cold)

    assert by_functions(stacks) == {("bottom", *["down"] * DEPTH, *START): DEPTH + 5}


@pytest.mark.kernel
@BOTH_WAYS
def test_undescribed_code_that_is_running_has_its_rules_from_the_start(build, spawn, cold, flags):
    shared = ("-shared", "-fPIC", "-Dmain=run")
    library = build(SPINNER, "-O2", "-fno-asynchronous-unwind-tables", *shared, name="libspin.so")
    assert unwind_table(Modules(Options(), pytest.fail).of_path(str(library))).outline.regions
    target = spawn(build("int run(void); int main(void) { return run(); }", "-O0", str(library)))
    assert target.stdout.readline() == "ready\n"
    wait_until(lambda: procfs.stat(target.pid)[11] != b"0", "it to have spun for a while")
    script = "profile-997 /pid == $target && n++ < 50/ { @[ustack(1000)] = count(); }"
    script += "profile-997 /n >= 50/ { exit(0); }"

    stacks = dtl("-q", *flags, "-n", script, "-p", target.pid, env=cold).stacks

    assert by_functions(stacks) == {("spin", *["down"] * DEPTH, "run", *START): 50}


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only there does padding show an end")
@pytest.mark.parametrize("strip", [(), ("-s",)])
def test_a_region_that_is_cut_up_has_the_same_rules(build, monkeypatch, strip):
    flags = ("-O2", "-fno-asynchronous-unwind-tables", "-ffunction-sections", "-fuse-ld=lld")
    path, named = (str(build(SPINNER, *flags, *each, compiler="clang")) for each in (strip, ()))
    whole = unwind_table(Modules(Options(nolazy=True), pytest.fail).of_path(path))
    module, named = map(Modules(Options(), pytest.fail).of_path, (path, named))
    offsets = [named.offset_of(x.address + n) for x in named.functions for n in range(x.size)]
    wanted = [*map(whole.rule_at, offsets)]
    monkeypatch.setattr(regions, "_LARGEST_REGION", 0)
    monkeypatch.setattr(regions, "_PART", 2048)

    table = unwind_table(module)

    assert len(table.outline.regions) > 8
    assert [*map(table.rule_at, offsets)] == wanted
    assert sum(rule.kind is Kind.FRAME for rule in wanted) > 0.9 * len(wanted)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only there does gcc split functions")
def test_a_functions_unlikely_code_is_in_its_region(build, tmp_path):
    """Alone, it would pass for a function that makes a tail call."""
    (source := tmp_path / "split.s").write_text("""
        .text
        unlikely: inc %eax; jmp back
        .cfi_startproc; .fill 40000, 1, 0x90; .cfi_endproc
        .globl main; .type main, @function; .p2align 4
        main: push %rbx; test %edi, %edi; je unlikely; .p2align 4
        back: .fill 20000, 1, 0xf8; pop %rbx; ret
        .section .note.GNU-stack
    """)
    module = Modules(Options(), pytest.fail).of_path(str(build(source)))
    table = unwind_table(module)

    rule = table.rule_at(module.offset_of(module.labels.named("unlikely")[0].address))

    assert table.outline.regions
    assert (rule.kind, rule.offset) == (Kind.FRAME, 16)


@pytest.mark.kernel
def test_stacks_that_were_named_early_read_the_same(build, spawn, monkeypatch):
    monkeypatch.setattr("dtl.live.foresight._has_idle_cpu", lambda: True)
    monkeypatch.setattr("dtl.live.foresight._SECONDS", 600)
    target, early = spawn(build(SPINNER, "-O2", "-g")), []
    assert target.stdout.readline() == "ready\n"
    foresee = Foreseeing.foresee
    monkeypatch.setattr(Foreseeing, "foresee", lambda x, raw: early.extend(raw) or foresee(x, raw))

    def stacks(**options):
        script = "profile-997 /pid == $target/ { @[ustack(500)] = count(); n++; }"
        script += "tick-100ms /n > 100/ { exit(0); }"
        with Session(script, pid=target.pid, options=options) as session:
            session.wait()
            rows = session.aggregations()["@"]
        return {tuple(map(str, keys[0][1:])) for keys, _ in rows.rows}

    thorough = stacks(nolazy=True)
    assert not early
    assert stacks() == thorough
    assert early
    assert [len(each) for each in thorough] == [DEPTH + len(START)]


@pytest.mark.kernel
@pytest.mark.parametrize("nolazy", [False, True])
def test_a_library_that_needs_nothing_is_held_for_once(build, plugin, monkeypatch, nolazy):
    """Its frames are whole all the same, and one that has a probe is held for every time."""
    source = r"""
    #include <dlfcn.h>
    static void (*second)(void (*)(void));
    static void nothing(void) {}
    static void between(void) { second(nothing); __asm__ volatile(""); }
    int main(int count, char **words)
    {
        void (*first)(void (*)(void)) = dlsym(dlopen(words[1], RTLD_NOW), "run");
        second = dlsym(dlopen(words[2], RTLD_NOW), "run");
        first(between);
        return 0;
    }"""
    once = f"{build(source, '-O2')} {plugin('first')} {plugin('other')}"
    holds, catch_up = [], Follower._catch_up
    monkeypatch.setattr(Follower, "_catch_up", lambda *x: holds.append(x[2].name) or catch_up(*x))
    script = "pid$target:libother:other:entry { @[ustack()] = sum(ustackdepth); }"
    options = {"follow": True, "zdefs": True, "nolazy": nolazy}

    with Session(script, command=["sh", "-c", f"{once}; " * 5 + ":"], options=options) as session:
        session.wait()
        [((stack,), depths)] = session.aggregations()["@"].rows

    functions = [frame.function for frame in stack]
    assert functions == ["other", "run", "between", "first", "run", *START]
    assert depths == 5 * len(stack)
    assert holds.count("LIBRARY") == (5 * 3 if nolazy else 3 + 4)


@pytest.fixture
def large(tmp_path):
    (path := tmp_path / "large").write_bytes(random.Random(str(tmp_path)).randbytes(5 << 20))
    return path


def test_a_large_file_is_hashed_only_if_it_may_be_a_copy(large, tmp_path):
    first = files.open_regular(str(large))
    copies = [files.open_regular(shutil.copy(large, tmp_path / name)) for name in "ab"]
    with open(changed := shutil.copy(large, tmp_path / "changed"), "r+b") as file:
        file.seek(100_000)  # between the places that are glimpsed
        file.write(b"other")

    assert first.fingerprint == files.open_regular(str(large)).fingerprint
    assert "digest" not in vars(first)
    assert [each.fingerprint for each in copies] == [first.digest] * 2
    assert files.open_regular(str(changed)).fingerprint not in (first.fingerprint, first.digest)


def test_a_large_file_that_is_overwritten_with_its_time_kept_is_another(large):
    file, before = files.open_regular(str(large)), large.stat()
    old = file.fingerprint
    wait_until(lambda: large.chmod(0o700) or large.stat().st_ctime_ns != before.st_ctime_ns)
    assert not file.rewritten()

    before = large.stat()
    with open(large, "r+b") as opened:
        opened.write(b"another build")
    times, changed = (before.st_atime_ns, before.st_mtime_ns), before.st_ctime_ns
    wait_until(lambda: os.utime(large, ns=times) or large.stat().st_ctime_ns != changed)

    assert file.rewritten()
    assert files.open_regular(str(large)).fingerprint != old


@pytest.mark.kernel
def test_a_recording_finds_a_copy_of_a_large_file_that_has_no_build_id(build, cold, tmp_path):
    built = build(DEEP + "int main(void) { down(2); return 0; }", "-O2", "-Wl,--build-id=none")
    os.truncate(built, 64 << 20)
    program, recording = shutil.copy(built, tmp_path / "large"), tmp_path / "a.dtl"
    script = f"pid$target:a.out:bottom:entry {BY_STACK}"
    dtl("-qn", script, "-c", program, "--record", recording, env=cold)
    os.unlink(program)
    shutil.copy(built, program)

    stacks = dtl("report", recording).stacks

    assert by_functions(stacks) == {("bottom", "down", "down", *START): 1}


@pytest.mark.kernel
@pytest.mark.parametrize(
    "script",
    [
        f"profile-997 /pid == $target/ {BY_STACK} tick-1s {{ exit(0); }}",
        "pid$target:libc:exit:entry { self->x = 1; @[execname, jstack()] = count(); }",
    ],
)
def test_a_first_run_compiles_only_its_script(cold, script):
    """All else that it needs is among the units that are built with the package."""
    spy = (
        "import sys, dtl.cli, dtl.kernel.compiler as c\n"
        "key = c._key\n"
        "c._key = lambda unit: print(unit.name, key(unit), file=sys.stderr) or key(unit)\n"
        "dtl.cli.main()"
    )
    command = [sys.executable, "-c", spy, "-qZ", "-x", "follow", "-n", script, "-c", "/bin/true"]
    said = subprocess.run(command, env=cold, capture_output=True, text=True, check=True).stderr

    prebuilt = set(map(compiler._key, prebuild.units()))
    used = [line.split() for line in said.splitlines()]
    assert {name for name, key in used if key not in prebuilt} == {"script"}


@pytest.mark.kernel
def test_a_prebuilt_entry_that_is_damaged_or_stale_is_passed_over(tmp_path, cold):
    folder = tmp_path / "prebuilt"
    folder.mkdir()
    (folder / "bpf-stale.dtl").write_bytes(b"old")
    run(sys.executable, "-m", "dtl.tools.prebuild", folder)
    assert len(list(folder.iterdir())) == len(prebuild.units()) + 1
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    start = f"import dtl.base.cache as c, dtl.cli\nc._PREBUILT = {str(folder)!r}\ndtl.cli.main()"

    out = run(sys.executable, "-c", start, "-qn", "BEGIN { trace(7); exit(0); }", env=cold)

    assert out.split() == ["7"]
    assert {path.name for path in folder.iterdir()} & set(os.listdir(cold["DTL_CACHE_DIR"]))
