"""Subroutines that take or give strings."""

from __future__ import annotations

from collections.abc import Callable

from dtl.abi.layout import FaultKind
from dtl.builtins.support import empty_text, new_text, string_bytes, text_call
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.conversions import constant, is_null
from dtl.ir.tree import Call, Convert, Expression, Text
from dtl.lang.diagnostics import error
from dtl.lang.types import Pointer

_FAR = 1 << 40  # beyond the end of any string
AF_INET, AF_INET6 = 2, 10
ARPHRD_ETHER, ARPHRD_INFINIBAND = 1, 32

_Emit = Callable[[Emitter, Call], str]


def _routine(name: str, *extra: int | str) -> _Emit:
    """A routine of text.h that takes the call's arguments as they are."""

    def emit(gen: Emitter, call: Call) -> str:
        return new_text(gen, name, *gen.values(call.arguments), *extra)

    return emit


def _strlen(gen: Emitter, call: Call) -> str:
    return gen.local(text_call(gen, "strlen", gen.memory(call.arguments[0])), "length")


def _substr(gen: Emitter, call: Call) -> str:
    text, start, count, *_ = *gen.values(call.arguments), _FAR
    return new_text(gen, "substr", text, start, count)


def _index(start: int, step: int) -> _Emit:
    def emit(gen: Emitter, call: Call) -> str:
        text, wanted, first, *_ = *gen.values(call.arguments), start
        return gen.local(text_call(gen, "index", text, wanted, first, step), "index")

    return emit


def _strstr(gen: Emitter, call: Call) -> str:
    text, wanted = gen.values(call.arguments)
    return new_text(gen, "slice", text, text_call(gen, "index", text, wanted, 0, 1), _FAR)


def _strchr(start: int, step: int) -> _Emit:
    def emit(gen: Emitter, call: Call) -> str:
        text, character = gen.values(call.arguments)
        wanted = empty_text(gen)
        gen.line(f"*DTL_AT({wanted}) = {character};")
        # NUL is found at the end, as the empty string is when the search starts there.
        first = f"*DTL_AT({wanted}) ? {start} : {_FAR}"
        return new_text(
            gen, "slice", text, text_call(gen, "index", text, wanted, first, step), _FAR
        )

    return emit


def _strtok(gen: Emitter, call: Call) -> str:
    kept = gen.area("tokens", string_bytes(gen))
    first = call.arguments[0]
    if isinstance(first, Convert) and is_null(first.operand):
        separators = gen.memory(call.arguments[1])
        gen.fault("!DTL_SCRIPT->token_at", FaultKind.BAD_ADDRESS)
    else:
        text, separators = gen.values(call.arguments)
        gen.line(f"dtl_copy(DTL_AT({kept}), DTL_AT({text}), {string_bytes(gen)});")
        gen.line("DTL_SCRIPT->token_at = 1;")
    return new_text(gen, "strtok", kept, separators)


def _path_part(name: str) -> _Emit:
    def emit(gen: Emitter, call: Call) -> str:
        slash = Text(b"/", call.type, call.span)
        return new_text(gen, name, *gen.values((*call.arguments, slash)))

    return emit


def _cleanpath(gen: Emitter, call: Call) -> str:
    copy = new_text(gen, "slice", gen.memory(call.arguments[0]), 0, _FAR)
    return new_text(gen, "cleanpath", copy)


def _lltostr(gen: Emitter, call: Call) -> str:
    number, *base = gen.values(call.arguments)
    if base:
        gen.fault(f"{base[0]} - 2 > 34", FaultKind.ILLEGAL_OPERATION)
    return new_text(gen, "lltostr", number, *base or ["10"])


def _read_address(gen: Emitter, pointer: Expression, address: str, size: str, most: int) -> int:
    assert isinstance(pointer.type, Pointer)
    data = gen.temporary(most)
    gen.read(data, gen.local(f"dtl_bound({size}, {most})", "size"), address, pointer.type.space)
    return data


def _inet_ntoa(gen: Emitter, call: Call) -> str:
    (pointer,) = call.arguments
    data = _read_address(gen, pointer, gen.value(pointer), "4", 16)
    return new_text(gen, "inet_ntop", data, "DTL_IPV4")


def _check_inet_ntoa6(checker: Checking, call: Call) -> Call:
    for strict in call.arguments[1:]:
        if checker.constant(strict) is None:
            raise error("D_PROTO_ARG", strict.span, "argument 2 of inet_ntoa6 must be a constant")
    return call


def _inet_ntoa6(gen: Emitter, call: Call) -> str:
    pointer, *strict = call.arguments
    data = _read_address(gen, pointer, gen.value(pointer), "16", 16)
    form = "DTL_IPV6" if any(map(constant, strict)) else "DTL_IPV6_OR_IPV4"
    return new_text(gen, "inet_ntop", data, form)


def _inet_ntop(gen: Emitter, call: Call) -> str:
    family, address = gen.values(call.arguments)
    is_ipv6 = gen.local(f"{family} == {AF_INET6}", "is_ipv6")
    gen.fault(f"!{is_ipv6} && {family} != {AF_INET}", FaultKind.ILLEGAL_OPERATION)
    data = _read_address(gen, call.arguments[1], address, f"{is_ipv6} ? 16 : 4", 16)
    return new_text(gen, "inet_ntop", data, f"{is_ipv6} ? DTL_IPV6 : DTL_IPV4")


def _link_ntop(gen: Emitter, call: Call) -> str:
    kind, address = gen.values(call.arguments)
    size = gen.local(f"{kind} == {ARPHRD_ETHER} ? 6 : {kind} == {ARPHRD_INFINIBAND} ? 20 : 0")
    gen.fault(f"!{size}", FaultKind.ILLEGAL_OPERATION, kind)
    return new_text(
        gen, "link_ntop", _read_address(gen, call.arguments[1], address, size, 32), size
    )


def _subroutine(signature: str, summary: str, emit: _Emit) -> Builtin:
    return Builtin(Kind.SUBROUTINE, signature, summary, emit)


BUILTINS = (
    _subroutine("size_t strlen(string)", "The length in bytes.", _strlen),
    _subroutine("string strjoin(string, string)", "The two, joined.", _routine("strjoin")),
    _subroutine(
        "string substr(string, int, [int])",
        "From an index, so many bytes or the rest. Negative numbers count from the end.",
        _substr,
    ),
    _subroutine(
        "int index(string, string, [int])",
        "Where the second first occurs in the first, from a position on; or -1.",
        _index(0, 1),
    ),
    _subroutine(
        "int rindex(string, string, [int])",
        "Where the second last occurs in the first, up to a position; or -1.",
        _index(_FAR, -1),
    ),
    _subroutine(
        "string strstr(string, string)", "The first from where the second occurs, or NULL.", _strstr
    ),
    _subroutine(
        "string strchr(string, char)", "From a character's first place on, or NULL.", _strchr(0, 1)
    ),
    _subroutine(
        "string strrchr(string, char)",
        "From a character's last place on, or NULL.",
        _strchr(_FAR, -1),
    ),
    _subroutine(
        "string strtok(string, string)",
        "The first word between those separators; with NULL for the text, the next. Then NULL.",
        _strtok,
    ),
    _subroutine("string basename(string)", "A path's last name.", _path_part("basename")),
    _subroutine("string dirname(string)", "A path without its last name.", _path_part("dirname")),
    _subroutine("string cleanpath(string)", "A path without `.`, `..` and `//`.", _cleanpath),
    _subroutine("string toupper(string)", "In ASCII capitals.", _routine("change_case", "'a'")),
    _subroutine("string tolower(string)", "In ASCII lower case.", _routine("change_case", "'A'")),
    _subroutine(
        "string lltostr(int64_t, [int])", "A number in decimal, or in base 2 to 36.", _lltostr
    ),
    _subroutine("string inet_ntoa(void *)", "The IPv4 address there, as text.", _inet_ntoa),
    Builtin(
        Kind.SUBROUTINE,
        "string inet_ntoa6(void *, [int])",
        "The IPv6 address there. One that holds an IPv4 address is just that, unless given a 1.",
        _inet_ntoa6,
        _check_inet_ntoa6,
    ),
    _subroutine(
        "string inet_ntop(int, void *)", "The AF_INET or AF_INET6 address there.", _inet_ntop
    ),
    _subroutine(
        "string link_ntop(int, void *)",
        "The ARPHRD_ETHER or ARPHRD_INFINIBAND address there.",
        _link_ntop,
    ),
)
