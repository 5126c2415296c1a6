"""Subroutines on memory, numbers and processes."""

from __future__ import annotations

from collections.abc import Callable

from dtl.abi.layout import FaultKind
from dtl.builtins.support import (
    SCRATCH_USED,
    empty_text,
    process_call,
    read_text,
    scratch,
    scratch_bytes,
    scratch_room,
    scratch_share,
    text_call,
)
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.tree import Call, Expression
from dtl.lang.diagnostics import error
from dtl.lang.types import VOID, Pointer, Space
from dtl.providers.base import Needs


def _check_allocation(checker: Checking, call: Call) -> Expression:
    size, limit = checker.constant(call.arguments[-1]), scratch_share(checker)
    if size is not None and size > limit:
        message = f"{size} bytes are more than the {limit} of scratch space"
        raise error("D_ALLOCA_SIZE", call.span, message, "raise it with -x scratchsize")
    return call._replace(type=Pointer(VOID, Space.OWN))


def _check_destination(position: int) -> Callable[[Checking, Call], Expression]:
    def check(checker: Checking, call: Call) -> Expression:
        destination = call.arguments[position]
        if not isinstance(destination.type, Pointer) or destination.type.space is not Space.OWN:
            message = f"{call.builtin.name} copies only to memory from alloca or copyin"
            raise error("D_PROTO_ARG", destination.span, message)
        return call

    return check


def _allocate(gen: Emitter, size: str) -> str:
    """Gives the address of zeroed scratch memory."""
    share = scratch_share(gen)
    start = gen.local(f"dtl_bound({SCRATCH_USED}, {scratch_bytes(gen)})", "start")
    left = f"{share} - ({start} - DTL_SCRIPT->scratch_inherited)"
    gen.fault(f"{size} > {share} || {size} > {left}", FaultKind.NO_SCRATCH)
    whole = gen.local(f"dtl_bound(({size} + 7) & ~7ull, {share})", "size")
    gen.line(f"{SCRATCH_USED} = {start} + {whole};")
    gen.line(f"dtl_zero({scratch(gen)} + {start}, {whole});")
    return gen.local(f"dtl_address(f, {scratch(gen)}) + {start}", "address")


def _alloca(gen: Emitter, call: Call) -> str:
    return _allocate(gen, gen.value(call.arguments[0]))


def _fill(gen: Emitter, to: str, size: str, source: str, space: Space) -> None:
    """Copies to an address in scratch memory."""
    limit, room = scratch_bytes(gen), scratch_room(gen, to)
    gen.fault(f"{size} > {room} || {size} > {scratch_share(gen)}", FaultKind.BAD_SIZE, size)
    start = f"{gen.area('scratch', 0)} + dtl_bound({SCRATCH_USED} - {room}, {limit})"
    gen.read(start, gen.local(f"dtl_bound({size}, {scratch_share(gen)})", "size"), source, space)


def _copyin(gen: Emitter, call: Call) -> str:
    source, size = gen.values(call.arguments)
    copy = _allocate(gen, size)
    _fill(gen, copy, size, source, Space.USER)
    return copy


def _copyinto(gen: Emitter, call: Call) -> None:
    source, size, to = gen.values(call.arguments)
    _fill(gen, to, size, source, Space.USER)


def _bcopy(gen: Emitter, call: Call) -> None:
    source, to, size = gen.values(call.arguments)
    pointer = call.arguments[0].type
    assert isinstance(pointer, Pointer)
    _fill(gen, to, size, source, pointer.space)


def _copyinstr(gen: Emitter, call: Call) -> str:
    address, most, *_ = *gen.values(call.arguments), gen.options.strsize
    return read_text(gen, address, most, user=True)


def _formula(template: str, header: str = "") -> Callable[[Emitter, Call], str]:
    def emit(gen: Emitter, call: Call) -> str:
        if header:
            gen.include(header)
        return gen.local(template.format(*gen.values(call.arguments)), call.builtin.name)

    return emit


def _progenyof(gen: Emitter, call: Call) -> str:
    pid = gen.value(call.arguments[0])
    return gen.local(process_call(gen, "progeny_of", "dtl_task(f)", pid), "progeny")


def process_arguments(gen: Emitter, task: str) -> str:
    """Only the running process's memory can be read; for another task, this is its name."""
    gen.include("process.h")
    result = empty_text(gen)
    read = text_call(gen, "arguments", result)
    with gen.block(f"if ({task} != bpf_get_current_task() || {read})"):
        gen.line(f"dtl_name_of({task}, DTL_AT({result}), {gen.options.strsize});")
    return result


def _psargsof(gen: Emitter, call: Call) -> str:
    return process_arguments(gen, gen.value(call.arguments[0]))


def _plain(signature: str, summary: str, template: str, header: str = "") -> Builtin:
    return Builtin(Kind.SUBROUTINE, signature, summary, _formula(template, header))


BUILTINS = (
    Builtin(
        Kind.SUBROUTINE,
        "void *alloca(size_t)",
        "Zeroed scratch memory, which lasts at least until the clause ends.",
        _alloca,
        _check_allocation,
    ),
    Builtin(
        Kind.SUBROUTINE,
        "void bcopy(void *, void *, size_t)",
        "Copies from the first address to the second, which must be in scratch memory.",
        _bcopy,
        _check_destination(1),
    ),
    Builtin(
        Kind.SUBROUTINE,
        "void *copyin(uintptr_t, size_t)",
        "A copy, in scratch memory, of the process's bytes at that address.",
        _copyin,
        _check_allocation,
        Needs.USER_MEMORY,
    ),
    Builtin(
        Kind.SUBROUTINE,
        "void copyinto(uintptr_t, size_t, void *)",
        "Copies the process's bytes into scratch memory.",
        _copyinto,
        _check_destination(2),
        Needs.USER_MEMORY,
    ),
    Builtin(
        Kind.SUBROUTINE,
        "string copyinstr(uintptr_t, [size_t])",
        "The process's string at that address, of at most that many bytes.",
        _copyinstr,
        needs=Needs.USER_MEMORY,
    ),
    *(
        _plain(
            f"uint{bits}_t {name}{suffix}(uint{bits}_t)",
            f"From {order} byte order.",
            f"__builtin_bswap{bits}({{}})",
        )
        for name, order in (("hton", "the host's to network"), ("ntoh", "network to the host's"))
        for suffix, bits in (("s", 16), ("l", 32), ("ll", 64))
    ),
    _plain("int rand()", "A weak random number, 0 or more.", "bpf_get_prandom_u32() >> 1"),
    _plain("uint32_t getmajor(dev_t)", "A kernel device number's major part.", "{} >> 20"),
    _plain("uint32_t getminor(dev_t)", "A kernel device number's minor part.", "{} & 0xfffff"),
    Builtin(
        Kind.SUBROUTINE,
        "int progenyof(pid_t)",
        "Whether the process is that one, or descends from it.",
        _progenyof,
    ),
    _plain("pid_t pidof(void *)", "A task_struct's `pid`.", "dtl_task_pid({})", "fire.h"),
    _plain("pid_t tidof(void *)", "A task_struct's `tid`.", "dtl_task_tid({})", "fire.h"),
    Builtin(
        Kind.SUBROUTINE,
        "string psargsof(void *)",
        "The command line of the running task_struct, or the name of another.",
        _psargsof,
        needs=Needs.USER_MEMORY,
    ),
)
