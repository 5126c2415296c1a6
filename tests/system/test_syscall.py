import errno
import os
import platform
import re
import subprocess

import pytest

from dtl.binary import btf
from dtl.providers.syscall import system_calls
from tests.support.running import OWN_PID_NAMESPACE, dtl

SCRIPT = r"""
syscall:::entry /pid == $target/ { @entries[probefunc] = count(); }
syscall:::return /pid == $target/ { @returns[probefunc] = count(); }
syscall:::return /pid == $target && errno/ { @errors[probefunc, arg0, arg1, errno] = count(); }
syscall::getpp?d:entry /pid == $target/ { @six[arg0, arg1, arg2, arg3, arg4, arg5] = count(); }
syscall::close:entry /pid == $target && args[0] < 0/ { printf("close %d\n", args[0]); }
syscall::write:entry /pid == $target/
{
    @writes[copyinstr(arg1, arg2), fds[arg0].fi_pathname, fds[arg0].fi_name] = count();
    @stacks[ustack()] = count();
}
syscall::write:return /pid == $target/ { @written[arg0, errno] = count(); }
syscall::unknown:entry /pid == $target/ { printf("number %d\n", arg6); }
syscall:::entry { @seen[execname] = count(); }
END
{
    printa("entry %s %@d\n", @entries);
    printa("return %s %@d\n", @returns);
    printa("error %s %d %d %d\n", @errors);
    printa("six %d %d %d %d %d %d %@d\n", @six);
    printa("writes %s %s %s %@d\n", @writes);
    printa("written %d %d %@d\n", @written);
    printa("seen %s\n", @seen);
    printf("\n");
}
"""


@pytest.fixture(scope="module")
def program(program):
    """Static, so that no loader makes calls before the probes are live."""
    return program("calls", "-static")


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return tmp_path_factory.mktemp("calls") / "output"


@pytest.fixture(scope="module")
def traced(trace, program, output):
    return trace(SCRIPT, f"{program} {output}", env=os.environ | {"ODD_CALLS": "1"})


def counts(result, label):
    return {name: int(n) for name, n in re.findall(rf"(?m)^{label} (\w+) (\d+)$", result.out)}


@pytest.mark.kernel
def test_counts_equal_those_of_strace(traced, program, output):
    command = ["strace", "-c", "-U", "name,calls", program, output]
    summary = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    expected = {name: int(n) for name, n in re.findall(r"(?m)^(\w+) +(\d+)$", summary)}
    del expected["total"], expected["execve"]  # strace starts one call earlier
    entries, returns = counts(traced, "entry"), counts(traced, "return")
    assert entries.pop("exit_group") == 1
    assert entries == returns
    del returns["unknown"]
    assert returns == expected
    assert (returns["getppid"], returns["rt_sigreturn"], returns["execveat"]) == (1000, 1, 1)


@pytest.mark.kernel
def test_arguments_and_results(traced, output):
    assert {
        "six 1 2 3 4 5 6 1000",
        "close -7",
        f"writes hello {output} output 100",
        "written 5 0 100",
        f"error close -1 -1 {errno.EBADF}",
        f"error rt_sigsuspend -1 -1 {errno.EINTR}",
    } <= set(traced.lines)


@pytest.mark.kernel
def test_calls_with_no_name_here_are_not_misnamed(traced):
    expected = ["400", "100000"] + ["20"] * (platform.machine() == "x86_64")
    assert re.findall(r"number (\d+)", traced.out) == expected
    assert "writev" not in traced.out


@pytest.mark.kernel
def test_a_call_has_its_whole_stack(traced):
    ((frames, count),) = traced.stacks.items()
    names = [re.split(r"[`+]", frame)[1] for frame in frames]
    names = [name for name in names if "syscall_cancel" not in name]  # since glibc 2.41
    assert (names[:4], names[-1], count) == (["write", "inner", "outer", "main"], "_start", 100)


@pytest.mark.kernel
def test_only_processes_of_the_namespace_fire(traced):
    assert set(re.findall(r"(?m)^seen (.*)", traced.out)) == {"calls", "dtl"}


@pytest.mark.parametrize(
    ("machine", "compiler"), [("x86_64", "x86_64-linux-gnu"), ("aarch64", "aarch64-linux-gnu")]
)
def test_numbers_equal_those_of_the_kernel_headers(machine, compiler):
    calls = system_calls(machine)
    source = "#include <asm/unistd.h>\n" + "".join(f'"{name}" __NR_{name}\n' for name in calls)
    command = ["clang", f"--target={compiler}", f"-I/usr/{compiler}/include", "-E", "-P", "-"]
    known = re.findall(r'"(\w+)" (\d+)', subprocess.check_output(command, input=source, text=True))
    assert len(known) > 300
    assert {name: calls[name].number for name, _ in known} == {name: int(n) for name, n in known}
    assert len({call.number for call in calls.values()}) == len(calls)


@pytest.mark.kernel
def test_parameters_cover_those_of_the_running_kernel():
    """Where the compiler did not inline a call's __se_sys_ wrapper, BTF has its prototype."""
    types, calls = btf.kernel(), system_calls(platform.machine())
    for name, call in calls.items():
        if number := types.find(f"__se_sys_{name}", btf.Kind.FUNCTION):
            parameters = len(types.entry(types.entry(number).value).words) // 2
            assert len(call.parameters) >= parameters, name  # a call can gain some, never lose any


@pytest.mark.kernel
def test_the_newest_call_has_its_name(build):
    program = build("#include <unistd.h>\nint main(void) { syscall(472, -1, 7); }")
    script = 'syscall::fchroot:entry /pid == $target/ { printf("%d %d\\n", args[0], args[1]); }'
    assert dtl("-qn", script, "-c", program, prefix=OWN_PID_NAMESPACE).lines == ["-1 7"]


@pytest.mark.kernel
def test_a_string_on_an_untouched_page_is_read_or_reported(trace, build):
    source = """
    #include <unistd.h>
    static const struct { char before[1 << 17], path[1 << 17]; } data = {"", "/untouched"};
    int main(void) { return !chdir(data.path); }
    """
    result = trace("syscall::chdir:entry { trace(copyinstr(arg0)); }", build(source))
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) >= (7, 3):
        assert result.lines == ["/untouched"]
    else:
        assert result.lines == ["/untouched"] or "invalid address" in result.err
