"""fbt, and the probes of a kernel module. The guest's disk is ext4, which is a module there."""

import re
from pathlib import Path

import pytest

from dtl.kernel import trampolines
from tests.support.running import dtl
from tests.unwind.support import by_functions

pytestmark = pytest.mark.kernel

SYNCER = Path(__file__).with_name("programs") / "syncer.c"
SCRIPT = r"""
    fbt::vfs_write:entry /pid == $target/ {
        printf("write %s %d %d\n", stringof(args[0]->f_path.dentry->d_name.name), args[2], arg2);
        @user[ustack()] = count();
        @entry[stack(2)] = count();
    }
    fbt::vfs_write:return /pid == $target/ {
        printf("wrote %d %d %d\n", locals->count, args[1], arg1);
        @back[stack(3)] = count();
    }
    syscall::getuid: /pid == $target/ { self->asking = probename == "entry"; }
    fbt::from_kuid_munged:entry /self->asking/ { printf("uid %d\n", args[1].val); }
    fbt:ext4:ext4_sync_file:entry /pid == $target/ {
        this->inode = (struct ext4_inode_info *)((uintptr_t)args[0]->f_inode -
            offsetof(struct ext4_inode_info, vfs_inode));
        printf("sync %s %d\n", probemod, this->inode->vfs_inode.i_size);
    }
    rawtp:::ext4_sync_file_exit /pid == $target/ {
        printf("synced %s %d %d\n", probemod, locals->inode->i_size, locals->ret);
    }
"""
# strlen is compiled with no place for a probe.
GLOB = """
    fbt::vfs_[rw]*:, fbt::strlen:entry /pid == $target/ { @calls[probefunc, probename] = count(); }
    END { printa("%s %s %@d\\n", @calls); }
"""


def said(result, word):
    return [line.split()[1:] for line in result.lines if line.split()[0] == word]


@pytest.fixture(scope="module", params=["", GLOB], ids=["few", "many"])
def run(request, build):
    path = Path("/var/tmp/synced")
    yield dtl("-q", "-n", SCRIPT + request.param, "-c", f"{build(SYNCER, '-O2')} {path}")
    path.unlink()


def test_an_entry_has_typed_arguments(run):
    assert said(run, "write") == [["synced", n, n] for n in ("100", "200", "300", "1")]


def test_a_return_has_its_value_and_the_arguments(run):
    bad_descriptor = ["1", "-9", "-9"]
    assert said(run, "wrote") == [*([n] * 3 for n in ("100", "200", "300")), bad_descriptor]


def test_a_struct_is_passed_by_value(run):
    assert said(run, "uid") == [["4321"]]


def test_a_module_has_its_functions_tracepoints_and_types(run):
    assert said(run, "sync") == [["ext4", n] for n in ("100", "300", "600")]
    assert said(run, "synced") == [["ext4", n, "0"] for n in ("100", "300", "600")]


def test_the_stacks_are_the_callers(run):
    stacks = by_functions(run.stacks)
    assert [n for stack, n in stacks.items() if {"save", "main", "_start"} <= {*stack}] == [3]
    kernel = [(stack[:2], n) for stack, n in stacks.items() if "vfs_write" in stack]
    assert kernel == [(("vfs_write", "ksys_write"), 4)] * 2


def test_a_glob_counts_each_function_and_names_what_it_skipped(run, request):
    counts = [words for words in said(run, "vfs_write") if len(words) == 2]
    if request.node.callspec.params["run"]:
        assert counts == [["entry", "4"], ["return", "4"]]
        assert re.search(r"skipped \d+ fbt probe.* strlen", run.err)
    else:
        assert not counts
        assert "skipped" not in run.err


def test_probes_on_what_clauses_call_are_dropped_and_counted(build):
    script = """
        fbt::unwind_*:, fbt::__check_object_size: { @[probefunc, stack(), ustack()] = count(); }
        fbt::vfs_write:entry /pid == $target/ { printf("depth %d\\n", stackdepth > 0); }
    """
    result = dtl("-q", "-n", script, "-c", "echo")
    assert said(result, "depth") == [["1"]]
    assert "firing drops (it came" in result.err


def test_a_glob_that_would_take_minutes_is_refused():
    result = dtl("-n", "fbt::: { @ = count(); }", status=1)
    most = 20_000 if trampolines.has_multi() else 500
    assert f"narrow the descriptions to {most} probes" in result.err
