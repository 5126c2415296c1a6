"""Without root, dtl works or names the capability that the kernel wants."""

import os
import shutil
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from dtl.base import cache
from dtl.kernel.links import has_uprobe_multi
from dtl.providers import visits
from tests.support import worker as workers
from tests.support.running import Tracer, dtl

pytestmark = pytest.mark.kernel

ROOT = Path(__file__).parents[2]
NOBODY = 65534
THREE = ("bpf", "perfmon", "sys_ptrace")
# It drops the path of the dtl command, which the tests' runner puts first.
LAUNCH = "import sys; del sys.argv[1]; from dtl.cli import main; sys.exit(main())"


@pytest.fixture(scope="module")
def home(build):
    """Copies of dtl and of a target, since the checkout may be closed to other users."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for package in ("capstone", "dtl", "elftools", "lark"):
            shutil.copytree(Path(find_spec(package).origin).parent, folder / package)
        shutil.copytree(ROOT / "grammar", folder / "grammar")
        shutil.copy(build(workers.SOURCE, "-O2"), folder)
        (folder / "cache").mkdir(0o700)
        for kind in ("bpf", "grammar"):  # which take minutes to make under emulation
            for entry in Path(cache.directory()).glob(f"{kind}-*"):
                shutil.copy(entry, folder / "cache")
        subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", folder], check=True)
        folder.chmod(0o755)
        yield folder


@pytest.fixture
def user(home):
    """user(*capabilities) gives the options that run dtl as nobody."""

    def options(*capabilities):
        granted = ",".join(["-all", *(f"+{name}" for name in capabilities)])
        prefix = f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups".split()
        prefix += ["--inh-caps", granted, "--ambient-caps", granted]
        environment = {"PATH": os.defpath, "DTL_CACHE_DIR": str(home / "cache")}
        return {"prefix": [*prefix, "python3", "-c", LAUNCH], "cwd": home, "env": environment}

    return options


@pytest.fixture
def target(home, spawn):
    """A process of root's."""
    return workers.Worker(spawn(home / "worker"))


def count_calls(target, probe, options):
    script = f"{probe} /pid == $target/ {{ @[ustack()] = count(); }}"
    with Tracer("-n", script, "-p", target.pid, **options) as tracer:
        assert target.ask(100) == 100
        target.end()
        ((stack, count),) = tracer.finish().stacks.items()
    assert any(frame.startswith("worker`run+") for frame in stack)
    assert stack[-1].startswith("libc.so.6`")
    return count


def test_three_capabilities_trace_system_calls(user, target):
    assert count_calls(target, "syscall::getppid:entry", user(*THREE)) == 100


def test_three_capabilities_trace_functions_unless_perf_events_want_more(user, target):
    if has_uprobe_multi():
        assert count_calls(target, workers.ENTRY, user(*THREE)) == 100
    else:
        refusal = dtl("-n", workers.ENTRY, "-p", target.pid, status=1, **user(*THREE)).err
        assert "wants CAP_SYS_ADMIN" in refusal
        assert count_calls(target, workers.ENTRY, user(*THREE, "sys_admin")) == 100


@pytest.mark.parametrize("missing", THREE)
def test_a_missing_capability_is_named(user, target, missing):
    others = set(THREE) - {missing}
    refusal = dtl("-n", workers.ENTRY, "-p", target.pid, status=1, **user(*others)).err

    assert len(refusal.splitlines()) == 1
    assert [name for name in THREE if f"CAP_{name.upper()}" in refusal] == [missing]


def test_doctor_tells_a_user_what_to_get(user):
    lines = dtl("doctor", status=1, **user()).lines

    (missing,) = (line for line in lines if line.startswith("missing"))
    assert "sudo, or grant CAP_BPF and CAP_PERFMON" in missing
    assert "ok       BCC" in lines
    assert "untried  a BEGIN probe" in lines


def test_doctor_finds_all_well_for_root():
    lines = dtl("doctor").lines

    (fbt,) = (line for line in lines if "the fbt provider" in line)  # a host may forbid it
    assert fbt.startswith("ok") or "fbt needs fentry" in fbt
    others = (line for line in lines if line != fbt and not line.startswith("ok"))
    limited = [line.split()[1].rstrip(":") for line in others]
    assert limited == ["uprobe_multi"] * (not has_uprobe_multi()) + ["wall"] * bool(
        visits.problem()
    )
    assert "ok       a pid probe, in a run of `true`" in lines
    assert "ok       the profile provider" in lines
