"""Attaches programs to the kernel's own functions, with fentry and fexit."""

from __future__ import annotations

import errno
import functools
import os
import struct
from array import array
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from dtl.abi.linkage import KernelFunction, ProgramKind
from dtl.base.errors import DtlError
from dtl.base.libc import ENOTSUPP
from dtl.binary import btf
from dtl.binary.kallsyms import KERNEL
from dtl.kernel.links import IDLE
from dtl.kernel.program import Program, Target, VerifierError
from dtl.kernel.requirements import explain_failure, privilege_problem
from dtl.kernel.syscalls import Command, address, bpf, object_info

REFUSALS = (errno.EINVAL, errno.ENOENT, errno.EBUSY, errno.E2BIG, errno.EOPNOTSUPP, ENOTSUPP)
"""What the kernel says of a function that it will not attach to."""

_ANY_FUNCTION = "vfs_read"
_NO_SUCH_TYPE = 0xFFFFFFF
_LINK = struct.Struct("IIIIQQI12x")  # union bpf_attr, for LINK_CREATE
_BTF_INFO = struct.Struct("16xQII")  # struct bpf_btf_info, from the name on


def _attach_type(on_return: bool, multi: bool) -> int | None:
    name = f"BPF_TRACE_{'FEXIT' if on_return else 'FENTRY'}{'_MULTI' * multi}"
    return btf.enum_values("bpf_attach_type").get(name)


@functools.cache
def _any_function() -> KernelFunction:
    numbers = btf.cached(
        "a function", lambda types: {"id": types.find(_ANY_FUNCTION, btf.Kind.FUNCTION) or 0}
    )
    return KernelFunction(KERNEL, _ANY_FUNCTION, numbers["id"], False, 0)


def _idle_program(function: KernelFunction, multi: bool) -> Program:
    with target_of(function, multi=multi) as target:
        return Program(IDLE, ProgramKind.FENTRY, 8, False, target)


@functools.cache
def fentry_problem() -> str:
    """Why no function can be probed here, or ""."""
    try:
        _idle_program(_any_function(), multi=False).close()
    except DtlError as error:
        if isinstance(error, VerifierError):
            cause = "it needs CONFIG_BPF_JIT and CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS"
        else:
            cause = str(error).partition(": ")[2]
        return privilege_problem() or (
            f"fbt needs fentry, which this kernel refuses ({cause}); rawtp's probes do not need it"
        )
    return ""


@functools.cache
def has_multi() -> bool:
    """Whether one tracing_multi link can put a program on many functions."""
    if fentry_problem() or _attach_type(False, True) is None:
        return False
    try:
        with closing(_idle_program(_any_function(), multi=True)) as program:
            return _dry_run(program, [_any_function()]) == errno.EINVAL
    except DtlError:
        return False


def accepts(function: KernelFunction) -> bool:
    """Whether the kernel lets any program at all be loaded for this function."""
    try:
        _idle_program(function, multi=False).close()
    except VerifierError:
        return False
    return True


@contextmanager
def target_of(function: KernelFunction, *, multi: bool) -> Iterator[Target]:
    """What a program is loaded for: this function, or any on its side in its module."""
    attach_type = _attach_type(function.on_return, multi) or 0
    module = 0 if function.module == KERNEL else _open_btf(function.module)
    try:
        yield Target(attach_type, 0 if multi else function.btf_id, module)
    finally:
        if module:
            os.close(module)


def _open_btf(module: str) -> int:
    cursor = bytearray(12)
    try:
        while True:
            bpf(Command.BTF_GET_NEXT_ID, cursor)
            cursor[:4] = cursor[4:8]
            try:
                descriptor = bpf(Command.BTF_GET_FD_BY_ID, bytes(cursor[:4]))
            except FileNotFoundError:
                continue
            name = bytearray(64)
            info = bytearray(_BTF_INFO.pack(address(name), len(name), 0))
            object_info(descriptor, info)
            if _BTF_INFO.unpack(info)[2] and name.partition(b"\0")[0] == module.encode():
                return descriptor
            os.close(descriptor)
    except FileNotFoundError:
        raise DtlError(f"the kernel module {module} has been unloaded") from None
    except OSError as error:
        raise explain_failure(f"cannot open the BTF of the module {module}", error) from None


def link_one(program: Program) -> int:
    """To the function that the program was loaded for."""
    return bpf(Command.RAW_TRACEPOINT_OPEN, struct.pack("QI4x", 0, program.fd))


def link_many(
    program: Program, functions: Sequence[KernelFunction], links: list[int]
) -> list[KernelFunction]:
    """Adds to `links`, and gives the functions that the kernel refused.

    One refusal fails its whole batch, which is then halved. Each link that is made takes grace
    periods, so the usual cause, a function compiled without a place for a probe, is sought first.
    """
    refused: list[KernelFunction] = []
    willing: list[KernelFunction] = []
    batches = [functions]

    def halve(batch: Sequence[KernelFunction]) -> None:
        if half := len(batch) // 2:
            batches.extend((batch[:half], batch[half:]))
        else:
            refused.extend(batch)

    while batches:
        if _dry_run(program, batch := batches.pop()) == errno.EINVAL:
            willing += batch
        else:
            halve(batch)
    batches += [willing] if willing else []
    while batches:
        try:
            links.append(_link(program, batch := batches.pop()))
        except OSError as error:
            if error.errno not in REFUSALS:
                raise
            halve(batch)
    return refused


def _dry_run(program: Program, functions: Sequence[KernelFunction]) -> int | None:
    """The kernel checks every function before it attaches to any. EINVAL is the last one's."""
    try:
        os.close(_link(program, [*functions, functions[0]._replace(btf_id=_NO_SUCH_TYPE)]))
    except OSError as error:
        return error.errno
    return None


def _link(program: Program, functions: Sequence[KernelFunction]) -> int:
    ids = array("I", (each.btf_id for each in functions)).tobytes()
    cookies = array("Q", (each.cookie for each in functions)).tobytes()
    attach_type = _attach_type(functions[0].on_return, multi=True)
    head = (program.fd, 0, attach_type, 0)
    return bpf(
        Command.LINK_CREATE, _LINK.pack(*head, address(ids), address(cookies), len(functions))
    )
