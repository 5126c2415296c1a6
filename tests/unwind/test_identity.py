"""Files that a device and an inode number, or a path, do not tell apart."""

import os
import shutil
import signal

import pytest

from tests.support.archives import write_archive
from tests.support.running import Tracer, dtl, wait_until
from tests.unwind.plugins import finish, one_round, through, tracing
from tests.unwind.support import AT_MARK, BY_STACK, PROGRAMS, REAL_FRAMES, START, by_functions

pytestmark = pytest.mark.kernel

NAMES = ("first", "other")
# Each leaves the two libraries as {0} and {1}, alike in inode number, size and time.
TWINS = {
    "overlay": (
        "mount -t tmpfs none a; mount -t tmpfs none b; cp -p first.so a; cp -p other.so b;"
        "mount -t overlay none -o lowerdir=a:b,xino=off both",
        ("both/first.so", "both/other.so"),
    ),
    "btrfs": (
        "truncate -s 16M disk; mkfs.btrfs -q --mixed disk >&2; mount -o loop disk both;"
        "btrfs -q subvolume create both/a; btrfs -q subvolume create both/b;"
        "cp -p first.so both/a; cp -p other.so both/b",
        ("both/a/first.so", "both/b/other.so"),
    ),
}
LINKED = """#include <stdio.h>
    __attribute__((noipa)) void mark(void) { __asm__ volatile(""); }
    void run_first(void (*)(void)), run_other(void (*)(void));
    int main(void) {
        puts("ready"); fflush(stdout); getchar();
        run_first(mark); run_other(mark); run_other(mark);
        return 0;
    }"""
BOTH = f"pid$target::first:entry, pid$target::other:entry {BY_STACK}"
CALLS = {("first", "run_first", *START): 1, ("other", "run_other", *START): 2}


def lookalikes(libraries, folder):
    """Of one size and time, and so large that their digests are cached on disk."""
    for name, library in zip(NAMES, libraries, strict=True):
        (folder / f"{name}.so").write_bytes(library.read_bytes().ljust(1 << 19, b"\0"))
        os.utime(folder / f"{name}.so", (0, 0))


@pytest.fixture(params=TWINS)
def among_twins(request, tmp_path, spawn):
    """among_twins(libraries, command) starts a shell command, in which {0} and {1} are those."""
    setup, paths = TWINS[request.param]

    def start(libraries, command):
        lookalikes(libraries, tmp_path)
        alike = 'test "$(stat -c %i-%s-%Y {0})" = "$(stat -c %i-%s-%Y {1})"'
        script = f"mkdir a b both; {setup}; {alike}; {command}"
        script = script.format(*(tmp_path / path for path in paths))
        return spawn("unshare", "--mount", "sh", "-ec", script, cwd=tmp_path)

    return start


def test_twins_get_their_own_probes(among_twins, plugin, tmp_path):
    libraries = [plugin(name, f"-Drun=run_{name}") for name in NAMES]
    (tmp_path / "prog.c").write_text(LINKED)
    target = among_twins(libraries, "gcc -O2 -o prog prog.c {0} {1}; exec ./prog")
    assert target.stdout.readline() == "ready\n"
    with Tracer(*REAL_FRAMES, "-n", BOTH, "-p", target.pid) as tracer:
        assert finish(target, tracer) == CALLS


def test_twins_that_a_walk_meets_get_their_own_names(among_twins, host, plugin):
    target = among_twins(map(plugin, NAMES), f"exec {host} 50 2 {{0}} {{1}}")
    with tracing(target) as tracer:
        one_round(target)
        one_round(target)
        assert finish(target, tracer) == {through(name): 200 for name in NAMES}


def test_a_library_that_its_overlay_has_copied_up_since_it_was_mapped(
    build, plugin, spawn, tmp_path
):
    libraries = [plugin(n, f"-Drun=run_{n}", f"-Wl,-soname,lib{n}.so") for n in NAMES]
    program = build(LINKED, "-O2", *libraries)
    script = f"""mkdir layers both; mount -t tmpfs none layers; cd layers; mkdir lower upper work
        cp {libraries[0]} {libraries[1]} lower
        mount -t overlay none -o lowerdir=$PWD/lower,upperdir=upper,workdir=work ../both
        LD_LIBRARY_PATH={tmp_path}/both exec {program}"""
    target = spawn("unshare", "--mount", "sh", "-ec", script, cwd=tmp_path)
    assert target.stdout.readline() == "ready\n"
    os.chmod(f"/proc/{target.pid}/root{tmp_path}/both/libfirst.so", 0o700)
    assert os.listdir(f"/proc/{target.pid}/root{tmp_path}/layers/upper") == ["libfirst.so"]
    with Tracer(*REAL_FRAMES, "-n", BOTH, "-p", target.pid) as tracer:
        assert finish(target, tracer) == CALLS


def test_a_library_overwritten_with_its_size_and_time_kept(host, plugin, spawn, tmp_path):
    lookalikes(map(plugin, NAMES), tmp_path)
    target = spawn(host, 1, 3, tmp_path / "plug.so")
    assert target.stdout.readline() == "ready\n"
    with Tracer("-n", "pid$target:a.out:mark:entry { ustack(); }", "-p", target.pid) as tracer:
        for name in NAMES:
            shutil.copy2(tmp_path / f"{name}.so", tmp_path / "plug.so")
            one_round(target)
            wait_until(lambda name=name: tracer.out.count(f"plug.so`{name}+") == 3)


def test_a_library_that_is_deleted_under_its_process_keeps_its_names(
    build, plugin, spawn, tmp_path
):
    """The process is gone too by the time that dtl hears of the change."""
    libraries = [shutil.copy(plugin(name, f"-Drun=run_{name}"), tmp_path) for name in NAMES]
    target = spawn(build(LINKED, "-O2", *libraries))
    with tracing(target) as tracer:
        tracer.process.send_signal(signal.SIGSTOP)
        os.unlink(libraries[0])
        target.stdin.close()
        target.wait()
        tracer.process.send_signal(signal.SIGCONT)
        assert finish(target, tracer) == {("mark", *stack): n for stack, n in CALLS.items()}


@pytest.fixture
def archived(build, plugin, tmp_path):
    """The command that runs two libraries from one archive."""
    flags = ("-nostdlib", "-Wl,-e,run")
    members = {f"lib/lib{name}.so": plugin(name, *flags).read_bytes() for name in NAMES}
    offsets = write_archive(tmp_path / "app.zip", "zip", members)
    return build(PROGRAMS / "archived.c", "-O2"), tmp_path / "app.zip", *offsets


def test_members_of_an_archive_that_a_walk_meets(archived):
    stacks = dtl("-q", *REAL_FRAMES, "-n", AT_MARK, "-c", " ".join(map(str, archived))).stacks
    assert by_functions(stacks) == {("mark", name, "run", *START): 1 for name in NAMES}
    assert {stack[1].partition("`")[0] for stack in stacks} == {"libfirst.so", "libother.so"}


def test_members_of_an_archive_are_probed_and_walked_in_the_kernel(archived, spawn):
    target = spawn(*archived)
    assert target.stdout.readline() == "ready\n"
    script = f"{BOTH} pid$target:a.out:mark:entry {{ trace(ustackdepth); }}"
    with Tracer(*REAL_FRAMES, "-n", script, "-p", target.pid) as tracer:
        one_round(target)
        target.stdin.close()
        result = tracer.finish()
    assert by_functions(result.stacks) == {(name, "run", *START): 1 for name in NAMES}
    depths = [line.split()[-1] for line in result.lines if "mark:entry" in line]
    assert depths == [str(3 + len(START))] * 2
