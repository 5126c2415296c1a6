"""Under -Z, the types of a library that is loaded later."""

import shutil

import pytest

from tests.support.running import dtl

pytestmark = pytest.mark.kernel

HOST = """
#include <dlfcn.h>
#include <sys/mman.h>
int main(int count, char **words)
{
    for (int n = 1; n < count; n++) {
        void *library = dlopen(words[n], RTLD_NOW), *run = dlsym(library, "run");

        ((void (*)(void))run)();
        dlclose(library);
        /* so that the next one lies elsewhere */
        mmap((void *)((long)run & -4096), 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
}
"""
PLUGIN = """
struct job { PADDING int id; };
struct job latest;
__attribute__((noipa)) void handle(struct job *job) { latest = *job; }
__attribute__((constructor)) static void start(void) { handle(&(struct job){.id = 100}); }
void run(void) { for (int n = 1; n <= 3; n++) handle(&(struct job){.id = n}); }
"""
SCRIPT = """
pid$target:libjobs:handle:entry { this->id = args[0]->id; @ids = sum(locals->job->id); }
pid$target:libjobs:handle:entry { printf("%d: %d after %d\\n", epid, this->id, libjobs`latest.id); }
syscall::exit_group:entry /pid == $target/ { @exits = count(); }
END { printa("ids %@d\\n", @ids); printa("exits %@d\\n", @exits); }
"""
EXPECTED = [
    "2: 100 after 0",
    "2: 1 after 100",
    "2: 2 after 1",
    "2: 3 after 2",
    "ids 106",
    "exits 1",
]


def plugin(build, padding=""):
    return build(PLUGIN, "-O2", "-g", "-shared", "-fPIC", f"-DPADDING={padding}", name="libjobs.so")


def trace(build, script, *flags, library=None, **options):
    return dtl("-Zn", script, *flags, "-c", f"{build(HOST)} {library or plugin(build)}", **options)


def test_from_the_file_before_it_loads(build, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(plugin(build).parent))
    wrong = trace(build, "pid$target:libjobs:handle:entry { trace(args[0]->idd); }", status=1)
    assert "did you mean id?" in wrong.err

    result = trace(build, SCRIPT, "-q", library="libjobs.so")
    assert (result.lines, result.err) == (EXPECTED, "")


def test_once_it_loads_and_again_elsewhere(build):
    result = trace(build, SCRIPT, "-q", library=f"{plugin(build)} {plugin(build)}")
    assert (result.lines, result.err) == ([*EXPECTED[:4] * 2, "ids 212", "exits 1"], "")


def test_another_build_than_the_one_that_was_found(build, tmp_path):
    shutil.copy(plugin(build, "long first, second;"), tmp_path)
    result = trace(build, SCRIPT, "-q", cwd=tmp_path)
    assert (result.lines, result.err) == (EXPECTED, "")


def test_a_library_that_never_comes(build):
    result = trace(build, SCRIPT, library=" ")
    assert "starts to run, when that is loaded" in result.err
    assert result.lines[-1].endswith("exits 1")


def test_a_mistake_that_shows_only_then(build):
    script = """pid$target:libjobs:handle:entry { trace(args[0]->idd); }
                pid$target:libjobs:handle:entry { @ = count(); }"""
    result = trace(build, script, "-q")
    assert result.lines == ["4"]
    assert "a clause will not run" in result.err and "did you mean id?" in result.err
