"""Modules come from the files that a process really has mapped."""

import gc
import os
import shutil
import sys
import time

import pytest

from dtl.binary.mappings import read_mappings
from dtl.model.frames import Location
from dtl.recording.images import export_image, import_image
from tests.support.running import wait_until
from tests.support.tools import run, symbols
from tests.symbols.support import PROGRAMS, Naming

LOADER = r"""
#include <dlfcn.h>
#include <stdio.h>
int main(void)
{
	char path[4096];
	void *library = 0;
	while (scanf("%4095s", path) == 1) {
		if (library)
			dlclose(library);
		library = dlopen(path, RTLD_NOW);
		puts(library ? "loaded" : "failed");
		fflush(stdout);
	}
}
"""
HEADLESS = r"""
#include <pthread.h>
#include <unistd.h>
static void *rest(void *unused) { pause(); return unused; }
int main(void) { pthread_t other; pthread_create(&other, 0, rest, 0); pthread_exit(0); }
"""


@pytest.fixture
def naming():
    with Naming() as made:
        yield made


@pytest.fixture
def waiter(build):
    return build(PROGRAMS / "waits.c", "-O2")


def ready(process):
    assert process.stdout.readline() == "ready\n"
    return process


def load(loader, path):
    print(path, file=loader.stdin, flush=True)
    assert loader.stdout.readline() == "loaded\n"


def test_modules_come_in_the_loaders_order_with_their_biases(naming, waiter, build, spawn):
    flags = ("-shared", "-Wl,-Ttext-segment=0x40000000")
    early = build("void early(void) {}", *flags, name="libearly.so")
    process = ready(spawn(waiter, env={"LD_PRELOAD": str(early)}))
    loaded = [x for x in naming.modules.loaded(process.pid) if not x.mappings[0].is_vdso]
    assert [x.module.name for x in loaded[:3]] == ["waits", "libearly.so", "libc.so.6"]
    assert [x.is_program for x in loaded] == [True, False, False, False]
    with open(f"/proc/{process.pid}/mem", "rb") as memory:
        for module, bias, _, _ in loaded:
            text = module.section(".text").address
            assert os.pread(memory.fileno(), 16, (text + bias) % 2**64) == module.read(text, 16)


def test_a_program_that_the_loader_was_told_to_run(naming, waiter, spawn):
    process = ready(spawn(naming.module(waiter).interpreter, waiter))
    assert naming.modules.loaded(process.pid)[0].module.name == "waits"


def test_a_replaced_program_is_named_after_it_has_exited(naming, waiter, spawn, tmp_path):
    path = shutil.copy(waiter, tmp_path / "with space")
    process = ready(spawn(path))
    os.unlink(path)
    shutil.copy(sys.executable, path)
    image = naming.modules.loaded(process.pid)[0].module.image
    process.communicate("\n")
    assert naming.modules.loaded(process.pid) == []
    assert naming.lines(Location(image, symbols(waiter)["leaf"])) == ["with space`leaf"]


def test_a_process_whose_main_thread_has_exited(naming, build, spawn):
    process = spawn(build(HEADLESS, "-pthread"))

    def is_headless():
        with open(f"/proc/{process.pid}/stat") as file:
            return file.read().split()[2] == "Z"

    wait_until(is_headless)
    assert read_mappings(process.pid)
    assert naming.modules.loaded(process.pid)[0].module.functions.named("rest")


def plug_in(naming, pid, name):
    return next(x.module for x in naming.modules.loaded(pid) if x.module.name == name)


def test_a_plug_in_that_is_overwritten_in_place(naming, build, spawn, tmp_path):
    loader, path, modules = spawn(build(LOADER)), tmp_path / "plug.so", []
    for name in ("first", "other"):
        load(loader, "libc.so.6")
        time.sleep(0.02)  # past the tick of the file system's clock
        shutil.copyfile(build(f"void {name}(void) {{}}", "-shared"), path)
        load(loader, path)
        modules.append(plug_in(naming, loader.pid, "plug.so"))
    assert [{"first", "other"} & set(x.functions.names) for x in modules] == [{"first"}, {"other"}]


def test_ever_new_files_do_not_use_up_descriptors(naming, build, spawn, tmp_path):
    loader, library = spawn(build(LOADER)), build("void first(void) {}", "-shared")
    gc.collect()
    before, modules = len(os.listdir("/proc/self/fd")), []
    for number in (*range(400), 0):
        path = tmp_path / f"{number}.so"
        load(loader, path if path.exists() else shutil.copy(library, path))
        modules.append(plug_in(naming, loader.pid, path.name))
    assert len(os.listdir("/proc/self/fd")) < before + 150
    assert modules[-1] is modules[0] and os.path.samefile(modules[0].open_path, path)
    assert modules[1].functions.named("first")
    naming.modules.close()
    assert len(os.listdir("/proc/self/fd")) <= before + 1  # the cache's folder


def test_a_recording_carries_what_has_no_file(naming, waiter, spawn, tmp_path):
    process = ready(spawn(waiter))
    loaded = naming.modules.loaded(process.pid)
    program, vdso = loaded[0].module, naming.modules.vdso()
    perf_map = f"/tmp/perf-{process.pid}.map"
    with open(perf_map, "x") as file:
        file.write("1000 20 compiled\n2000 20 unused\n")
    try:
        anonymous = naming.modules.anonymous(process.pid)
    finally:
        os.unlink(perf_map)
    locations = [
        Location(vdso.image._replace(key="of another kernel"), next(iter(vdso.functions)).address),
        Location(anonymous, 0x1020, exact=False),
        Location(anonymous, 0x1800),
        Location(program.image._replace(path="/nowhere"), symbols(waiter)["leaf"]),
    ]
    run("strip", waiter, "-o", tmp_path / "renamed")
    run("objcopy", "--only-keep-debug", waiter, tmp_path / "waits.debug")
    with Naming(debugdir=(str(tmp_path),)) as report:
        for live, location in zip((vdso.image, anonymous, anonymous), locations, strict=False):
            data = export_image(naming.modules, live, [location.address])
            assert b"unused" not in data
            import_image(report.modules, location.image, data)
        import_image(report.modules, program.image, export_image(naming.modules, program.image, []))
        assert [report.lines(location)[0] for location in locations] == [
            f"linux-vdso.so.1`{next(iter(vdso.functions)).name}",
            "[anon]`compiled+0x20",
            "[anon]`0x1800",
            "waits`leaf",
        ]
        assert report.modules.scopes(program.image) == {tuple(x.module.image for x in loaded)}
        assert not report.warnings
