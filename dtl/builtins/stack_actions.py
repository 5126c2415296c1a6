"""ustack(), ufunc() and their kin. Each gives a word to keep, or prints if it stands alone."""

from __future__ import annotations

from collections.abc import Callable

from dtl.abi.headers import header
from dtl.builtins.records import at, begin_entry, entry
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.playback import ONE_VALUE
from dtl.ir.tree import Call, Constant, Expression
from dtl.lang.diagnostics import error
from dtl.lang.types import INT64, USER_ADDRESS
from dtl.providers.base import Needs

MOST_FRAMES = header("ustack.h")["DTL_MOST_FRAMES"]

_Word = Callable[[Emitter, Call], str]


def _keep(checker: Checking, call: Call) -> Call:
    return entry(call, [call]) if call.alone else call


def _emitter(word: _Word) -> Callable[[Emitter, Call], str]:
    def emit(gen: Emitter, call: Call) -> str:
        value = word(gen, call)
        if call.alone:
            gen.line(f"DTL_WORD({at(gen, begin_entry(gen, call).fields[0])}) = {value};")
        return value

    return emit


def _with_frames(checker: Checking, call: Call, tag: str, default: int) -> Call:
    """The call with one argument: its depth, as a constant."""
    frames: int | None = default
    if call.arguments:
        frames = checker.constant(call.arguments[0])
    if frames is None or frames <= 0:
        message = f"{call.builtin.name}() takes a number of frames that is a positive constant"
        raise error(tag, call.arguments[0].span, message)
    depth = Constant(min(frames, MOST_FRAMES), INT64, call.span)
    return _keep(checker, call._replace(arguments=(depth,)))


def _check_ustack(checker: Checking, call: Call) -> Call:
    own = checker.options.jstackframes if call.builtin.name == "jstack" else 0
    checked = _with_frames(checker, call, "D_USTACK_FRAMES", own or checker.options.ustackframes)
    for room in call.arguments[1:]:
        size = checker.constant(room)
        if size is None or size < 0:
            message = f"{call.builtin.name}() takes a string size that is a constant, 0 or more"
            raise error("D_USTACK_STRSIZE", room.span, message)
    return checked


def _check_stack(checker: Checking, call: Call) -> Call:
    return _with_frames(checker, call, "D_STACK_SIZE", checker.options.stackframes)


def use_unwinder(gen: Emitter, *, interpreted: bool = False) -> None:
    from dtl.runtimes.registry import RUNTIMES
    from dtl.unwind.library import library

    gen.include("ustack.h")
    gen.require(library(gen.options, RUNTIMES, interpreted=interpreted))


def _user_stack(gen: Emitter, call: Call) -> str:
    name = call.builtin.name
    use_unwinder(gen, interpreted=name == "jstack")
    return gen.local(f"dtl_{name}(f, {gen.value(call.arguments[0])})", "stack")


def _kernel_stack(gen: Emitter, call: Call) -> str:
    from dtl.providers.kernel_builtins import kernel_stack_library

    gen.include("kstack.h")
    gen.require(kernel_stack_library(gen.options))
    return gen.local(f"dtl_kstack(f, {gen.value(call.arguments[0])})", "stack")


def locate(gen: Emitter, address: str) -> str:
    """The word for a user address: its module and offset, or itself if it is in no code."""
    use_unwinder(gen)
    return gen.local(f"dtl_locate(f, {address}) ?: {address} & ~DTL_LOCATED", "place")


def _user_symbol(gen: Emitter, call: Call) -> str:
    return locate(gen, gen.value(call.arguments[0]))


def _kernel_symbol(gen: Emitter, call: Call) -> str:
    return gen.value(call.arguments[0])


def _stack(signature: str, summary: str, more: Needs = Needs.NOTHING) -> Builtin:
    emit, needs = _emitter(_user_stack), Needs.USER_STACK | more
    return Builtin(Kind.ACTION, signature, summary, emit, _check_ustack, needs, ONE_VALUE)


def _user(signature: str, summary: str) -> Builtin:
    return Builtin(
        Kind.ACTION, signature, summary, _emitter(_user_symbol), _keep, Needs.USER_STACK, ONE_VALUE
    )


def _kernel(signature: str, summary: str) -> Builtin:
    return Builtin(
        Kind.ACTION, signature, summary, _emitter(_kernel_symbol), _keep, playback=ONE_VALUE
    )


_UADDR = _user("uaddr uaddr(uintptr_t)", "A user address as module`function+offset.")

BUILTINS = (
    _stack(
        "ustack ustack([int64_t], [int64_t])",
        "The thread's user stack, of at most that many frames. The second argument has no effect.",
    ),
    _stack(
        "ustack jstack([int64_t], [int64_t])",
        "Like ustack(), with the frames that a runtime is running in place of its interpreter's.",
        Needs.RUNTIME_FRAMES,
    ),
    Builtin(
        Kind.ACTION,
        "stack stack([int64_t])",
        "The kernel's stack, of at most that many frames.",
        _emitter(_kernel_stack),
        _check_stack,
        Needs.KERNEL_STACK,
        ONE_VALUE,
    ),
    _user("usym ufunc(uintptr_t)", "The function that holds a user address."),
    _user("usym usym(uintptr_t)", "The same as ufunc()."),
    _user("umod umod(uintptr_t)", "The module that holds a user address."),
    _UADDR,
    _kernel("sym func(uintptr_t)", "The function that holds a kernel address."),
    _kernel("sym sym(uintptr_t)", "The same as func()."),
    _kernel("mod mod(uintptr_t)", "The module that holds a kernel address."),
)


def user_address(checker: Checking, address: Expression) -> Call:
    """`uaddr(address)`."""
    checker.needs |= _UADDR.needs
    return Call(_UADDR, (address,), USER_ADDRESS, address.span)
