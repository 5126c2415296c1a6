"""C for operators on integers, each of which is a u64 that is extended by its sign."""

from __future__ import annotations

from dtl.lang.types import Integer, Type


def is_signed(type: Type) -> bool:
    return isinstance(type, Integer) and type.signed


def c_type(type: Type) -> str:
    return f"{'s' if is_signed(type) else 'u'}{8 * type.size}"


def literal(value: int) -> str:
    if value < 0:
        return f"(-{-value}ull)"
    return f"{value}ull" if value < 1 << 31 else f"{value:#x}ull"


def bare(value: str) -> str:
    """Without the parentheses around all of it."""
    depth = 0
    for character in value[:-1]:
        depth += (character == "(") - (character == ")")
        if not depth:
            return value
    return value[1:-1] if depth else value


def condition(value: str) -> str:
    """As it reads best in an `if`: a comparison needs no widening there."""
    inner = bare(value).removeprefix("(u64)")
    return bare(inner) if bare(inner) != inner else bare(value)


def negated(value: str) -> str:
    return f"!{value}" if value.isidentifier() else f"!({condition(value)})"


def wrapped(value: str, type: Type) -> str:
    return f"as_{c_type(type)}({bare(value)})" if 0 < type.size < 8 else value


def converted(value: str, given: Type, wanted: Type) -> str:
    widens = given.size < wanted.size and (is_signed(wanted) or not is_signed(given))
    return value if widens or c_type(given) == c_type(wanted) else wrapped(value, wanted)


def comparison(sign: str, left: str, right: str, signed: bool) -> str:
    if signed and sign not in ("==", "!="):
        left, right = f"(s64){left}", f"(s64){right}"
    return f"((u64)({left} {sign} {right}))"


def operation(sign: str, left: str, right: str, type: Type) -> str:
    """A divisor must be known not to be 0. A shift counts modulo 64."""
    if sign in ("<<", ">>") and not (right[:-3].isdigit() and int(right[:-3]) < 64):
        right = f"({right} & 63)"
    if sign in ("/", "%") and is_signed(type):
        function = "dtl_quotient" if sign == "/" else "dtl_remainder"
        return wrapped(f"{function}({bare(left)}, {bare(right)})", type)
    if sign == ">>" and is_signed(type):
        return f"((u64)((s64){left} >> {right}))"
    result = f"({left} {sign} {right})"
    return wrapped(result, type) if sign in ("+", "-", "*", "<<") else result


def bit_field(word: str, shift: int, bits: int, type: Type) -> str:
    cast = "(s64)" if is_signed(type) else ""
    return f"((u64)({cast}({word} << {64 - shift - bits}) >> {64 - bits}))"
