"""A value of C++, Go or Rust in the place of one of D's, and the built-ins that look into one.

Wherever it is used, a `std::string` is a D string, a smart pointer is a pointer, and a reference
to a number is that number. The few operations that want the value as it was, such as `.` and
print(), ask for its `original`. The work is in modules that only such a script imports.
"""

from __future__ import annotations

from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.tree import Call, Expression
from dtl.lang import types as t


def _emit(gen: Emitter, call: Call) -> str:
    return gen.values(call.arguments)[0]


_STAND_IN = Builtin(Kind.SUBROUTINE, "any stand_in(any)", "What a value stands for.", _emit)


def standing_for(value: Expression, original: Expression) -> Expression:
    return Call(_STAND_IN, (value,), value.type, original.span, detail=original)


def original(value: Expression) -> Expression:
    is_stand_in = isinstance(value, Call) and value.builtin is _STAND_IN
    found: Expression = value.detail if isinstance(value, Call) and is_stand_in else value
    return found


def is_special(type: t.Type) -> bool:
    """Whether its language gives it rules that C does not have."""
    if isinstance(type, t.Pointer):
        return t.language_of(type.target) is not t.Language.C or type.is_reference
    return t.language_of(type) is not t.Language.C


def for_format(checker: Checking, value: Expression, letter: str) -> Expression:
    """%s takes a sequence of bytes too, and %p the address that a reference holds."""
    own = original(value)
    if letter == "s" and is_special(own.type):
        from dtl.builtins import target_values

        return target_values.as_text(checker, own) or value
    is_address = letter in "pA" or (letter in "xX" and not t.is_scalar(value.type))
    return own if is_address and isinstance(own.type, t.Pointer) else value


def _check(checker: Checking, call: Call) -> Expression:
    from dtl.builtins import target_values

    return target_values.FUNCTIONS[call.builtin.name](checker, call)


def _function(signature: str, summary: str) -> Builtin:
    """Its check leaves no call to emit."""
    return Builtin(Kind.SUBROUTINE, signature, summary, _emit, _check, yields=True)


BUILTINS = (
    _function("size_t lengthof(any)", "The length of a string, an array, a slice or a vector."),
    _function("string typeof(any)", "The name of the type that a Go interface holds."),
    _function("string variantof(any)", "The name of the variant that an enum holds."),
)
