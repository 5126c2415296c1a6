"""The built-in variables."""

from __future__ import annotations

import time
from collections.abc import Callable

from dtl.abi.headers import header
from dtl.abi.layout import WORD, FaultKind
from dtl.abi.linkage import Library
from dtl.builtins import located_values
from dtl.builtins.stack_actions import use_unwinder
from dtl.builtins.subroutines import process_arguments
from dtl.builtins.support import empty_text
from dtl.ir import conversions as c
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.tree import Call, Dereference, Expression
from dtl.lang.diagnostics import error
from dtl.lang.types import Array, Floating, Pointer, Space, Struct
from dtl.providers.base import Argument, Needs

_NAME_BYTES = header("fire.h")["DTL_NAME_BYTES"]
_TYPED_BIT = header("firing.h")["DTL_BAD_TYPED"]

_Emit = Callable[[Emitter, Call], str]


def _reading(value: str, header: str = "") -> _Emit:
    def emit(gen: Emitter, call: Call) -> str:
        if header:
            gen.include(header)
        return gen.local(value, call.builtin.name)

    return emit


def _argument(number: int) -> Builtin:
    def emit(gen: Emitter, call: Call) -> str:
        gen.fault(f"f->bad_args & 1 << {number}", FaultKind.BAD_ARGUMENT, str(number))
        return gen.local(f"f->arg[{number}]", call.builtin.name)

    summary = f"The probe's argument {number}, as a plain word."
    return Builtin(Kind.VARIABLE, f"int64_t arg{number}", summary, emit, needs=Needs(1 << number))


def _constant_index(checker: Checking, call: Call) -> int:
    number = checker.constant(call.arguments[0])
    if number is None:
        message = f"the index of {call.builtin.name}[] must be an integer constant"
        raise error("D_PROTO_ARG", call.arguments[0].span, message)
    return number


def _common_argument(checker: Checking, call: Call, number: int) -> Argument:
    """What all of the clause's probes agree that the argument is."""
    plain = f"arg{number} gives it as a plain integer" if 0 <= number <= 9 else ""
    if not checker.probes:
        raise error("D_ARGS_NONE", call.span, "args[] has no type without a probe", plain)
    first: Argument | None = None
    for probe in checker.probes:
        arguments = checker.world.arguments(probe)
        if not 0 <= number < len(arguments):
            message = f"{probe} has no args[{number}]"
            if not arguments and probe.scope.is_user_code:
                message += ": types come from debug information, and none is known for it"
            raise error("D_ARGS_IDX", call.span, message, plain)
        argument = arguments[number]
        if argument.unavailable:
            message = f"args[{number}] cannot be read at {probe}: {argument.unavailable}"
            raise error("D_ARGS_TYPE", call.span, message)
        if argument.doubt:
            checker.world.warn(f"args[{number}] may be false at {probe}: {argument.doubt}")
        first = first or argument
        if first.translated != argument.translated or not c.same(first.native, argument.native):
            message = (
                f'args[{number}] is "{first.native.name}" at {checker.probes[0]}, '
                f'but "{argument.native.name}" at {probe}'
            )
            raise error("D_ARGS_MULTI", call.span, message, plain)
    assert first
    return first


def _check_args(checker: Checking, call: Call) -> Expression:
    number = _constant_index(checker, call)
    native, translated, *_ = _common_argument(checker, call, number)
    offered = [checker.world.arguments(probe)[number] for probe in checker.probes or ()]
    if any(each.located for each in offered):
        return located_values.value(checker, f"args[{number}]", offered, call.span)
    value: Expression = call._replace(arguments=(), type=native, detail=number)
    if all(each.in_word for each in offered):
        return value
    if isinstance(native, Struct | Array) or (isinstance(native, Floating) and native.size > WORD):
        space = (
            Space.USER if checker.probes and checker.probes[0].scope.is_user_code else Space.KERNEL
        )
        value = Dereference(value._replace(type=Pointer(native, space)), native, call.span)
        checker.needs |= Needs.USER_MEMORY
    return checker.present(value, translated) if translated else value


def _emit_args(gen: Emitter, call: Call) -> str:
    number = call.detail
    gen.fault(f"f->bad_args & 1u << {_TYPED_BIT + number}", FaultKind.BAD_ARGUMENT, str(number))
    if isinstance(call.type, Struct | Array):
        copy = gen.temporary(WORD)
        gen.line(f"DTL_WORD({copy}) = f->typed[{number}];")
        return str(copy)
    return gen.local(gen.wrapped(f"f->typed[{number}]", call.type), "argument")


def _check_uregs(checker: Checking, call: Call) -> Expression:
    from dtl.arch.machines import host

    number = _constant_index(checker, call)
    if not 0 <= number < len(host().registers):
        hint = "use a name such as R_PC or R_SP"
        raise error("D_REGS_IDX", call.span, f"this machine has no register {number}", hint)
    return call._replace(detail=number)


def _emit_uregs(gen: Emitter, call: Call) -> str:
    gen.fault("dtl_is_stand_in(f)", FaultKind.ILLEGAL_OPERATION)
    gen.line("dtl_load_regs(f);")
    return gen.local(f"f->regs[{call.detail}]", "register")


def _check_curthread(checker: Checking, call: Call) -> Expression:
    task = checker.world.kernel_type("struct task_struct")
    return call._replace(type=Pointer(task)) if task else call


def _probe_name(field: int) -> _Emit:
    def emit(gen: Emitter, call: Call) -> str:
        gen.include("fire.h")
        result, size = empty_text(gen), min(gen.options.strsize, _NAME_BYTES)
        gen.line(
            f"bpf_probe_read_kernel(DTL_AT({result}), {size}, (u64)dtl_probe_name(f, {field}));"
        )
        return result

    return emit


def _execname(gen: Emitter, call: Call) -> str:
    gen.include("process.h")
    result = empty_text(gen)
    gen.line(f"dtl_name_of(dtl_task(f), DTL_AT({result}), {gen.options.strsize});")
    return result


def _execargs(gen: Emitter, call: Call) -> str:
    return process_arguments(gen, "dtl_task(f)")


def _epid(gen: Emitter, call: Call) -> str:
    return f"{gen.clause.id + 1}ull"


def _walltimestamp(gen: Emitter, call: Call) -> str:
    gen.require(Library(constants={"epoch_offset": time.time_ns() - time.monotonic_ns()}))
    return gen.local("dtl_timestamp(f) + DTL_CONST(epoch_offset)", "walltimestamp")


def _vtimestamp(gen: Emitter, call: Call) -> str:
    from dtl.providers.kernel_builtins import VTIMESTAMP

    gen.require(VTIMESTAMP)
    gen.declare("DTL_IMPORT(dtl_vtimestamp, struct dtl_firing *f);")
    return gen.local("dtl_vtimestamp(f)", "vtimestamp")


def _unwound(gen: Emitter, call: Call) -> str:
    use_unwinder(gen)
    gen.include("record.h")
    value = gen.local(f"dtl_{call.builtin.name}(f)", call.builtin.name)
    # An error for each would flood the terminal while a large table is being built.
    loss = f"{value} == DTL_WALK_BROKEN ? DTL_DROP_BROKEN_WALK : DTL_DROP_EARLY_WALK"
    gen.line(f"if ({value} >= DTL_WALK_TOO_EARLY)")
    gen.line(f"\treturn dtl_drop({loss}), 0;")
    return value


def _variable(signature: str, summary: str, emit: _Emit, needs: Needs = Needs.NOTHING) -> Builtin:
    return Builtin(Kind.VARIABLE, signature, summary, emit, needs=needs)


_WALKED = Needs.USER_STACK | Needs.WHOLE_WALK

BUILTINS = (
    *map(_argument, range(10)),
    Builtin(
        Kind.VARIABLE,
        "any args[int]",
        "The probe's arguments, with their own types.",
        _emit_args,
        _check_args,
        Needs.TYPED,
    ),
    Builtin(
        Kind.VARIABLE,
        "uint64_t uregs[int]",
        "The thread's user registers, by names such as R_PC and R_SP.",
        _emit_uregs,
        _check_uregs,
        Needs.REGISTERS,
    ),
    *(
        _variable(f"string probe{name}", f"The probe's {part}.", _probe_name(field), Needs.NAMES)
        for field, (name, part) in enumerate(
            (("prov", "provider"), ("mod", "module"), ("func", "function"), ("name", "name"))
        )
    ),
    _variable("uint_t id", "The probe's id.", _reading("f->probe")),
    _variable("uint_t epid", "The clause's number, from 1.", _epid),
    _variable("pid_t pid", "The process's id.", _reading("dtl_pid(f)", "fire.h")),
    _variable("pid_t tid", "The thread's id.", _reading("dtl_tid(f)", "fire.h")),
    _variable(
        "pid_t ppid",
        "The parent process's id.",
        _reading("dtl_task_pid(dtl_parent(dtl_task(f)))", "process.h"),
    ),
    _variable("uid_t uid", "The real user's id.", _reading("(u32)dtl_uid_gid(f)", "process.h")),
    _variable("gid_t gid", "The real group's id.", _reading("dtl_uid_gid(f) >> 32", "process.h")),
    _variable("string execname", "The process's name, of at most 15 bytes.", _execname),
    _variable("string execargs", "The process's command line.", _execargs, Needs.USER_MEMORY),
    Builtin(
        Kind.VARIABLE,
        "struct task_struct *curthread",
        "The kernel's record of the thread.",
        _reading("dtl_task(f)", "fire.h"),
        _check_curthread,
    ),
    _variable("processorid_t cpu", "The CPU's number.", _reading("bpf_get_smp_processor_id()")),
    _variable("uint_t ipl", "The interrupt level: always 0, as Linux has none.", _reading("0")),
    _variable(
        "int errno",
        "In a system call's return probe, its error number; otherwise 0.",
        _reading("f->error_number"),
        Needs.ERRNO,
    ),
    _variable(
        "uint64_t timestamp",
        "Nanoseconds of the monotonic clock. It stands still within a clause.",
        _reading("dtl_timestamp(f)"),
    ),
    _variable("int64_t walltimestamp", "Nanoseconds since 1970.", _walltimestamp),
    _variable(
        "uint64_t vtimestamp",
        "Nanoseconds that the thread has spent on a CPU.",
        _vtimestamp,
        Needs.VTIMESTAMP,
    ),
    _variable("uint64_t ucaller", "The innermost user return address.", _unwound, _WALKED),
    _variable("uint32_t ustackdepth", "Real frames on the user stack.", _unwound, _WALKED),
    _variable(
        "uint64_t caller",
        "The innermost kernel return address, or 0.",
        _reading("f->kernel_depth > 1 ? f->kernel_stack[1] : 0"),
        Needs.KERNEL_STACK,
    ),
    _variable(
        "uint32_t stackdepth",
        "Frames on the kernel stack.",
        _reading("f->kernel_depth"),
        Needs.KERNEL_STACK,
    ),
)
