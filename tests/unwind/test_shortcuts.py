"""What is put off gives the same rules and stacks as -x nolazy."""

import random
import shutil

import pytest

from dtl.binary import files
from dtl.binary.modules import Modules
from dtl.config.options import Options
from dtl.unwind import builder, rules
from dtl.unwind.pages import rule_in
from dtl.unwind.tables import WholeClaim, unwind_table
from tests.support.running import dtl
from tests.unwind.support import BY_STACK, PROGRAMS, START, by_functions, count_stacks


def test_postponed_functions_get_the_same_rules(build, monkeypatch):
    monkeypatch.setattr(builder, "_EMBEDDED_GAP", 64)
    monkeypatch.setattr(builder, "_MOSTLY", 0)
    program = build(PROGRAMS / "shapes.c", "-O2", "-fno-asynchronous-unwind-tables")
    modules = [Modules(Options(nolazy=off), pytest.fail).of_path(str(program)) for off in (0, 1)]
    text = modules[0].section(".text")
    claims = {2: [WholeClaim(text.address, text.address + text.size, 5)]}
    lazy, full = (unwind_table(module, claims) for module in modules)
    offsets = range(text.offset, text.offset + text.size)

    assert [*map(lazy.rule_at, offsets)] == [*map(full.rule_at, offsets)]
    leaf = modules[0].offset_of(modules[0].functions.named("leaf")[0].address)
    in_kernel = rule_in(lazy.outline.tree, leaf)
    assert (in_kernel.kind, in_kernel.runtime, in_kernel.part) == (rules.Kind.GUESS, 2, 5)
    assert lazy.rule_at(leaf)[:3] == (rules.Kind.FRAME, 7, 8)


def test_threads_give_a_file_the_same_hash(monkeypatch, tmp_path):
    monkeypatch.setattr(files, "_WORTH_THREADS", 1)
    data = random.Random(1).randbytes(3_500_000)
    (tmp_path / "large").write_bytes(data)

    assert files.open_regular(str(tmp_path / "large")).digest == files.Blob(data).digest


@pytest.mark.kernel
@pytest.mark.parametrize("flags", [(), ("-x", "nolazy")])
def test_a_process_has_all_its_tables_by_its_first_probe(host, plugin, tmp_path, flags):
    """The program and the first plug-in are loaded while it has no probe."""
    first, other = plugin("first"), shutil.copy(plugin("other"), tmp_path / "libother.so")
    command = f"sh -c 'echo | {host} 1 3 {first} {other} >/dev/null'"
    probe, flags = "pid$target:libother:other:entry", ("-Z", "-x", "follow", *flags)

    stacks = count_stacks(f"{probe} {BY_STACK}", command, *flags)
    depths = dtl("-q", *flags, "-n", f'{probe} {{ printf("%d,", ustackdepth); }}', "-c", command)

    assert by_functions(stacks) == {("other", "run", "use", *START): 3}
    assert depths.out.strip() == "7,7,7,"
