"""Code that comes and goes while it is traced."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.support.running import Tracer, wait_until
from tests.unwind.plugins import finish, one_round, through, tracing
from tests.unwind.support import (
    AT_MARK,
    REAL_FRAMES,
    START,
    THREAD_START,
    by_functions,
    count_stacks,
)

pytestmark = pytest.mark.kernel


def test_libraries_that_come_and_go_with_their_process_before_dtl_looks(host, plugin, spawn):
    """With dtl stopped, every walk is left for it to finish."""
    plugins = plugin("first"), plugin("other"), plugin("based", "-Wl,-Ttext-segment=0x30000000")
    target = spawn(host, 2, 25_000, *plugins)
    with tracing(target) as tracer:
        tracer.process.send_signal(signal.SIGSTOP)
        one_round(target)
        target.stdin.close()
        target.wait()
        tracer.process.send_signal(signal.SIGCONT)
        found = finish(target, tracer)

    assert found == {through(name): 50_000 for name in ("first", "other", "based")}


def resources(pid):
    """Descriptors, rows in the unwinder's maps, and resident pages."""
    rows = 0
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        fields = {}
        with suppress(FileNotFoundError), open(f"/proc/{pid}/fdinfo/{descriptor}") as file:
            fields = dict(line.split()[:2] for line in file if len(line.split()) > 1)
        if fields.get("map_type:") == "1":
            dump = ["bpftool", "-j", "map", "dump", "id", fields["map_id:"]]
            rows += subprocess.run(dump, capture_output=True, check=True).stdout.count(b'"key"')
    with open(f"/proc/{pid}/statm") as file:
        return len(os.listdir(f"/proc/{pid}/fd")), rows, int(file.read().split()[1])


def test_ten_thousand_loads_at_one_address_keep_their_names_and_leak_nothing(host, plugin, spawn):
    target = spawn(host, 2500, 1, plugin("first"), plugin("other"))
    with tracing(target) as tracer:
        rounds, seen = 0, [None]

        def settled():
            nonlocal rounds
            rounds += 1
            assert one_round(target) == "same address\n"
            seen.append(resources(tracer.process.pid))
            # The plug-ins' tables are built meanwhile, which takes memory once.
            is_flat = rounds > 2 and seen[-1][2] - seen[-3][2] < 256
            return (is_flat and seen[-1][:2] == seen[-2][:2] == seen[-3][:2]) or rounds == 12

        wait_until(settled)
        found = finish(target, tracer)

    assert rounds < 12
    assert found == {through("first"): 2500 * rounds, through("other"): 2500 * rounds}


def test_a_library_overwritten_in_place_is_another_module(host, plugin, spawn, tmp_path):
    path = tmp_path / "libchanging.so"
    target = spawn(host, 1, 3, path)
    script = "pid$target:a.out:mark:entry { ustack(); }"
    assert target.stdout.readline() == "ready\n"
    with Tracer("-n", script, "-p", target.pid) as tracer:
        for name in ("first", "other"):
            shutil.copyfile(plugin(name), path)
            one_round(target)
            wait_until(lambda name=name: tracer.out.count(f"libchanging.so`{name}+") == 3)
        target.stdin.close()
        assert "[stack ends" not in tracer.finish().out


def test_a_library_on_an_overlay_in_another_mount_namespace(host, plugin, spawn, tmp_path):
    for folder in ("lower", "upper", "merged"):
        (tmp_path / folder).mkdir()
    script = f"""mount -t tmpfs none lower && cp {plugin("first")} {host} lower &&
        mount -t overlay none -o lowerdir=lower:upper merged &&
        exec merged/host 1 5 {tmp_path}/merged/libfirst.so"""
    target = spawn("unshare", "--mount", "sh", "-c", script, cwd=tmp_path)
    with tracing(target) as tracer:
        tracer.process.send_signal(signal.SIGSTOP)
        one_round(target)
        tracer.process.send_signal(signal.SIGCONT)
        found = finish(target, tracer)

    assert found == {through("first"): 5}


def test_a_library_that_is_gone_for_good_is_named_in_a_warning(host, plugin, spawn, tmp_path):
    path = shutil.copy(plugin("first"), tmp_path)
    target = spawn(host, 1, 1, path)
    with tracing(target) as tracer:
        tracer.process.send_signal(signal.SIGSTOP)
        one_round(target)
        os.unlink(path)
        tracer.process.send_signal(signal.SIGCONT)
        target.stdin.close()
        result = tracer.finish()

    (stack,) = result.stacks
    assert f"cannot read {path}" in result.err
    assert stack[1].startswith("libfirst.so`0x")
    assert "[" in stack[2]


def test_exec_of_another_program_at_the_same_addresses(build, spawn):
    source = """#include <stdio.h>
        #include <unistd.h>
        __attribute__((noipa)) int NAME(void) { return getppid() + 1; }
        int main(int count, char **words) {
            getchar(); NAME();
            return count > 1 ? execv(words[1], words + 1) : 0;
        }"""
    old, new = (build(source, "-O2", "-static", f"-DNAME={n}", name=n) for n in ("old", "new"))
    target = spawn(old, new)
    script = "syscall::getppid:entry /pid == $target/ { @[ustack()] = count(); }"
    with Tracer(*REAL_FRAMES, "-n", script, "-p", target.pid) as tracer:
        found = finish(target, tracer)

    assert found == {("getppid", name, *START): 1 for name in ("old", "new")}


def test_threads_that_change_the_mappings_all_the_time_break_no_walk(build):
    source = """#include <pthread.h>
        #include <sys/mman.h>
        __attribute__((noipa)) void mark(void) { __asm__ volatile(""); }
        void *work(void *unused) {
            void *held[300] = {0};
            for (int n = 0; n < 15000; n++) {
                if (held[n % 300]) munmap(held[n % 300], 4096);
                held[n % 300] = mmap(0, 4096, n % 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
                mark();
            }
            return unused;
        }
        int main(void) {
            pthread_t threads[4];
            for (int n = 0; n < 4; n++) pthread_create(&threads[n], 0, work, 0);
            for (int n = 0; n < 4; n++) pthread_join(threads[n], 0);
        }"""
    found = by_functions(count_stacks(AT_MARK, build(source, "-O2")))

    assert found == {("mark", "work", *THREAD_START): 60_000}
