"""C through BCC, the linker and the verifier, and the maps that it uses."""

import os
import struct

import pytest
from elftools.elf.elffile import ELFFile

from dtl.abi.linkage import Library, MapKind, MapSpec, ProgramKind, Site, Unit, Uprobes, data_map
from dtl.base.errors import DtlError
from dtl.kernel.compiler import BccError, compile_units
from dtl.kernel.control import FIRING_HEADER_BYTES
from dtl.kernel.maps import Map
from dtl.kernel.program import VerifierError
from dtl.kernel.ring import Ring
from tests.support.bpf import Bench

pytestmark = pytest.mark.kernel

PROGRAMS = """
#include "fire.h"

DTL_IMPORT(twice, u64 n);
DTL_FUNCTION(twice, u64 n) { return 2 * n; }
DTL_STATIC(add_step, u64 step, u64 *sum) { *sum += step; return 0; }

DTL_PROGRAM(compute, u64 *context)
{
    u64 sum = 0;
    bpf_loop(5, DTL_CALLBACK(add_step), &sum, 0);
    return twice(context[0]) + sum + (DTL_CONST(wide) >> 32);
}

DTL_PROGRAM(own_pid, u64 *context) { return dtl_task_pid(bpf_get_current_task()); }
DTL_PROGRAM(absent, u64 *context) { return DTL_OFFSET(task_struct, nothing) == DTL_MISSING; }
DTL_PROGRAM(firing_header, u64 *context) { return sizeof(struct dtl_firing); }
DTL_PROGRAM(wild, u64 *context) { return *(u64 *)context[0]; }

DTL_PROGRAM(emit, u64 *context)
{
    u64 record[3] = {context[0], 0, context[0]};
    return bpf_ringbuf_output(DTL_MAP(ring), record, 20, 0) == 0;
}

DTL_FUNCTION(dtl_dispatch, struct dtl_firing *f)
{
    if (f)
        __sync_fetch_and_add((u64 *)DTL_DATA(total), f->probe);
    return 0;
}

DTL_PROGRAM(hit, void *context)
{
    struct dtl_firing *f = dtl_enter(DTL_HOOK_UPROBE);
    if (!f)
        return 0;
    dtl_fire(f, bpf_get_attach_cookie(context), 0);
    dtl_leave(f);
    return 0;
}
"""
NAMED = Library(
    maps=(data_map("total", 8), MapSpec("ring", MapKind.RINGBUF, entries=4096)),
    constants={"wide": 1000 << 32},
)

THREADS = r"""
#include <pthread.h>
#include <stdio.h>
__attribute__((noipa)) void probed(void) {}
__asm__(".globl locked\nlocked: lock incl (%rdi)\nret");
void *work(void *unused) { for (int n = 0; n < 5000; n++) probed(); return 0; }
int main(void) {
    pthread_t threads[8];
    puts("ready"); fflush(stdout); getchar();
    for (int n = 0; n < 8; n++) pthread_create(&threads[n], 0, work, 0);
    for (int n = 0; n < 8; n++) pthread_join(threads[n], 0);
}
"""


@pytest.fixture
def bench():
    with Bench(PROGRAMS, NAMED) as loaded:
        yield loaded


def test_calls_callbacks_and_constants_are_linked(bench):
    assert bench.load("compute").run([21]) == 42 + 10 + 1000


def test_kernel_offsets_come_from_btf(bench):
    assert bench.load("own_pid").run() == os.getpid()
    assert bench.load("absent").run() == 1


def test_python_allows_for_the_whole_firing(bench):
    assert bench.load("firing_header").run() == FIRING_HEADER_BYTES


def test_a_refused_program_gives_one_line_and_keeps_the_log(bench):
    with pytest.raises(VerifierError) as refusal:
        bench.load("wild")
    assert "\n" not in str(refusal.value)
    assert "invalid mem access" in refusal.value.log


def test_records_come_out_whole_and_in_order_as_the_ring_wraps(bench):
    emit, ring = bench.load("emit"), Ring(bench.maps["ring"])
    sent, taken = [], []
    for number in range(1000):
        if emit.run([number]):
            sent.append(struct.pack("QQI", number, 0, number))
        if number % 150 == 0:
            taken += ring.take()
    taken += ring.take()
    ring.close()
    assert 500 < len(sent) < 1000
    assert taken == sent


@pytest.mark.parametrize("multi", [True, False])
def test_all_threads_of_one_process_fire_and_a_refused_site_is_skipped(bench, build, spawn, multi):
    path = build(THREADS, "-O2")
    with path.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        probed, locked = (table.get_symbol_by_name(n)[0]["st_value"] for n in ("probed", "locked"))
    target, bystander = spawn(path), spawn(path)
    assert target.stdout.readline() == bystander.stdout.readline() == "ready\n"
    point = Uprobes(str(path), "prog", target.pid, (Site(probed, 3), Site(locked, 1)))
    bench.attach(bench.load("hit", ProgramKind.UPROBE, multi), point)
    target.communicate("\n")
    bystander.communicate("\n")
    assert bench.maps["total"].lookup(bytes(4)) == struct.pack("Q", 3 * 8 * 5000)
    assert [hex(locked) in warning for warning in bench.warnings] == [True]


def test_batches_read_write_and_delete_every_row():
    table = Map(MapSpec("rows", MapKind.HASH, 8, 4, 50_000))
    rows = {struct.pack("Q", n): struct.pack("I", 7 * n) for n in range(50_000)}
    table.update_many(rows)
    assert dict(table.items()) == rows
    with pytest.raises(DtlError, match="is full"):
        table.update(b"too many", bytes(4))
    keys = list(rows)
    table.delete_many([*keys[:10], b"not here", *keys[10:-1]])
    assert list(table.items()) == [(keys[-1], rows[keys[-1]])]
    table.close()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return nonsense;", "undeclared identifier"),
        ('return "a table"[n];', "static data"),
        ("return 1000 / (s64)n;", "BCC could not compile"),
    ],
)
def test_c_that_cannot_be_loaded_is_an_error_and_no_crash(body, cause):
    with pytest.raises(BccError, match=cause):
        compile_units([Unit("bad", f'#include "dtl.h"\nDTL_FUNCTION(bad, u64 n) {{ {body} }}')])


def test_two_units_may_share_a_function_but_not_disagree_about_it():
    def unit(body, before=""):
        return Unit("u", f'#include "dtl.h"\n{before}\nDTL_FUNCTION(shared, u64 n) {{ {body} }}')

    known = compile_units([unit("return DTL_CONST(a);")]).values()
    renumbered = unit("return DTL_CONST(a);", "DTL_FUNCTION(other, u64 n) { return DTL_CONST(b); }")
    assert compile_units([renumbered], known).keys() == {"shared", "other"}
    for body in ("return DTL_CONST(b);", "return DTL_CONST(a) + 1;"):
        with pytest.raises(BccError, match="give shared different definitions"):
            compile_units([unit(body)], known)
