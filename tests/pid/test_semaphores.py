"""USDT semaphores are raised whichever linker laid the file out, and whenever it is mapped."""

import pytest

from tests.support.running import Tracer, dtl

pytestmark = pytest.mark.kernel

PROBED = r"""
    #define _SDT_HAS_SEMAPHORES 1
    #include <stdio.h>
    #include <sys/sdt.h>
    volatile unsigned short shop_sale_semaphore __attribute__((section(".probes")));
    static int seen;
    static void sell(void) { if (shop_sale_semaphore) { seen++; STAP_PROBE(shop, sale); } }
    __attribute__((constructor)) static void open_shop(void) { sell(); }
    int main(void) {
        for (int n = 0; n < 99; n++) sell();
        printf("seen %d at %d\n", seen, shop_sale_semaphore != 0);
        return fflush(stdout);
    }"""
# Loads the library for each "l" of its input, runs it for each "r", and unloads it for each "u".
HOST = r"""
    #include <dlfcn.h>
    #include <stdio.h>
    int main(int argc, char **argv) {
        void *library = 0;
        for (int c; (c = getchar()) != EOF;)
            if (c == 'l') library = dlopen(argv[1], RTLD_NOW);
            else if (c == 'r') ((int (*)(void))dlsym(library, "work"))();
            else if (c == 'u') dlclose(library);
    }"""
SCRIPT = "shop$target:::sale { @ = count(); }"
SEEN = "seen 100 at 1"

linkers = pytest.mark.parametrize("linker", ["lld", "mold"])


def library(build, linker):
    flags = ("-O2", f"-fuse-ld={linker}", "-shared", "-fPIC", "-Dmain=work")
    return build(PROBED, *flags, name="libshop.so")


def ask(process, text):
    print(text, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


@linkers
@pytest.mark.parametrize("flags", [(), ("-static",)], ids="".join)
def test_a_command(build, linker, flags):
    result = dtl("-qn", SCRIPT, "-c", build(PROBED, "-O2", f"-fuse-ld={linker}", *flags))
    assert (result.lines, result.err) == ([SEEN, "100"], "")


@linkers
def test_a_descendant(build, linker):
    program = build(PROBED, "-O2", f"-fuse-ld={linker}")
    result = dtl("-x", "follow", "-Zqn", SCRIPT, "-c", f"sh -c '{program}; {program}'")
    assert (result.lines, result.err) == ([SEEN, SEEN, "200"], "")


@pytest.mark.parametrize("linker", ["lld", "mold", "bfd"])
def test_a_library_that_is_loaded_again_and_outlives_dtl(build, spawn, linker):
    host = spawn(build(HOST), library(build, linker))
    assert ask(host, "lru") == "seen 0 at 0"
    with Tracer("-Zn", f"BEGIN {{}} {SCRIPT}", "-p", host.pid) as tracer:
        assert [ask(host, "lru"), ask(host, "lr")] == [SEEN, SEEN]
        assert tracer.interrupt().lines[-1] == "200"
    assert ask(host, "r") == "seen 100 at 0"


def test_a_segment_that_never_becomes_read_only_is_reported(build):
    source = """
        #define _SDT_HAS_SEMAPHORES 1
        #include <sys/sdt.h>
        volatile unsigned short shop_sale_semaphore __attribute__((section(".probes")));
        long sealed __attribute__((section(".data.rel.ro"))) = 1;
        void _start(void) { STAP_PROBE(shop, sale); __builtin_trap(); }"""
    result = dtl("-qn", SCRIPT, "-c", build(source, "-fuse-ld=lld", "-static", "-nostdlib"))
    assert "USDT probes in prog cannot fire" in result.err and "RELRO" in result.err
