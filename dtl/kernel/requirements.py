"""What dtl needs of the machine, and one line with the remedy for each thing that is missing."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator

from dtl.base.errors import DtlError
from dtl.kernel.syscalls import MACHINE

OLDEST_KERNEL = (6, 1)
KERNEL_BTF = "/sys/kernel/btf/vmlinux"
UPROBE_SOURCE = "/sys/bus/event_source/devices/uprobe"
LOCKDOWN = "/sys/kernel/security/lockdown"
LOCKED_DOWN = (
    "kernel lockdown is in confidentiality mode, which forbids the reads of kernel memory that "
    "tracing needs; boot with lockdown=integrity"
)
NO_BCC = (
    "BCC is not installed (no libbcc.so.0); install the distribution's package, "
    "as in 'apt install libbpfcc' or 'dnf install bcc'"
)

_CAPABILITIES = {"CAP_SYS_PTRACE": 19, "CAP_SYS_ADMIN": 21, "CAP_PERFMON": 38, "CAP_BPF": 39}
# The verifier's words, old and new, for a helper that lockdown has taken away.
_NO_KERNEL_READS = r"(unknown func|cannot use helper) bpf_probe_read_kernel"


def has_capability(name: str) -> bool:
    with open("/proc/self/status") as status:
        effective = next(int(line.split()[1], 16) for line in status if line.startswith("CapEff"))
    return bool(effective >> _CAPABILITIES[name] & 1)


def machine_problem() -> str:
    if MACHINE in ("x86_64", "aarch64"):
        return ""
    return f"dtl runs on x86-64 and aarch64, and this machine is {MACHINE}"


def kernel_problem() -> str:
    release = os.uname().release
    if tuple(map(int, re.findall(r"\d+", release)[:2])) >= OLDEST_KERNEL:
        return ""
    wanted = ".".join(map(str, OLDEST_KERNEL))
    return f"Linux {release} is too old; boot Linux {wanted} or later"


def privilege_problem() -> str:
    missing = [name for name in ("CAP_BPF", "CAP_PERFMON") if not has_capability(name)]
    if not missing or has_capability("CAP_SYS_ADMIN"):
        return ""
    return f"not enough privilege to trace; run dtl with sudo, or grant {' and '.join(missing)}"


def btf_problem() -> str:
    if os.path.exists(KERNEL_BTF):
        return ""
    return f"there is no {KERNEL_BTF}; mount /sys, or boot a kernel with CONFIG_DEBUG_INFO_BTF"


def proc_problem() -> str:
    try:
        if os.readlink("/proc/self") == str(os.getpid()):
            return ""
    except OSError:
        pass
    return "/proc does not show dtl's own pid namespace; run 'mount -t proc proc /proc' in it"


def uprobe_problem() -> str:
    if os.path.exists(UPROBE_SOURCE):
        return ""
    return "this kernel has no uprobes; boot one with CONFIG_UPROBE_EVENTS"


def lockdown_problem() -> str:
    """Integrity mode, which Secure Boot selects, forbids nothing that dtl does."""
    try:
        with open(LOCKDOWN) as modes:
            return LOCKED_DOWN if "[confidentiality]" in modes.read() else ""
    except OSError:  # securityfs is not mounted, as in most containers
        return ""


def refused_for_lockdown(log: str) -> bool:
    """Whether the verifier's log blames lockdown, which it does without naming it."""
    return bool(re.search(_NO_KERNEL_READS, log))


def require_tracing() -> None:
    """Raise the first reason why no program can be loaded here."""
    if problem := next(filter(None, _problems()), ""):
        raise DtlError(problem)


def explain_failure(action: str, error: OSError) -> DtlError:
    """A failed system call as a message, with the remedy where one is known."""
    remedy = ""
    if error.errno in (errno.EPERM, errno.EACCES):
        if not has_capability("CAP_SYS_ADMIN"):
            remedy = privilege_problem() or "this kernel wants CAP_SYS_ADMIN for it; use sudo"
            if error.errno == errno.EACCES and _paranoia() > 2:
                remedy += ", or 'sysctl kernel.perf_event_paranoid=2'"
        else:
            remedy = lockdown_problem() or "a container, seccomp or a security module forbids it"
    elif error.errno in (errno.ENOMEM, errno.E2BIG):
        remedy = "lower the sizes given with -x"
    elif error.errno == errno.EMFILE:
        remedy = "raise the limit with 'ulimit -n', or enable fewer probes"
    return DtlError(f"{action}: {error.strerror}" + (f"; {remedy}" if remedy else ""))


def _paranoia() -> int:
    """Above 2, Debian's kernels keep perf events for CAP_SYS_ADMIN, and refuse with EACCES."""
    try:
        with open("/proc/sys/kernel/perf_event_paranoid") as file:
            return int(file.read())
    except OSError:
        return 0


def _problems() -> Iterator[str]:
    for check in (machine_problem, kernel_problem, proc_problem, privilege_problem, btf_problem):
        yield check()
