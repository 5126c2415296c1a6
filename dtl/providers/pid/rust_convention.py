"""Whether rustc treats a type as one scalar, as a pair of them, or as bytes in memory.

The language promises none of this. The rules are those of rustc_abi's layout calculator, as far as
debug information shows what they depend on. It does not show `repr(C)`, which makes bytes of a
struct around one scalar.
"""

from __future__ import annotations

from dtl.base.tuples import NamedTuple
from dtl.lang import forms, types
from dtl.lang.types import Array, Floating, Integer, Struct, Type
from dtl.providers.pid.signature import Signature

_MOST_LEVELS = 16
_OWN_WRAPPERS = ("struct (", "struct NonNull<", "struct Unique<", "struct NonZero")


class Scalar(NamedTuple):
    offset: int
    bits: int  # 1 for a truth value, of whose register no other bit is defined
    size: int
    floating: bool = False


class Scalars(NamedTuple):
    parts: tuple[Scalar, ...] = ()  # none, for bytes in memory
    certain: bool = True

    def moved(self, offset: int) -> Scalars:
        return self._replace(parts=tuple(p._replace(offset=p.offset + offset) for p in self.parts))


def may_go_as_in_c(signature: Signature, kind: Type) -> bool:
    """Whether it could be a `repr(C)` struct of an `extern "C"` function."""
    is_plain = isinstance(kind, Struct) and not kind.form and not kind.name.startswith("struct (")
    is_mangled = signature.name.startswith(("_R", "_ZN"))
    return is_plain and (not is_mangled or signature.address in signature.analysis.pointed_to)


def holds_wide_integer(kind: Type, levels: int = _MOST_LEVELS) -> bool:
    """Such a scalar takes two registers, and so a pair of 32 bytes can take four."""
    if not isinstance(kind, Struct) or not 16 <= kind.size <= 32 or not levels:
        return False
    inner = (holds_wide_integer(each.type, levels - 1) for each in kind.members)
    return isinstance(kind.form, forms.Wide) or any(inner)


def scalars(kind: Type, levels: int = _MOST_LEVELS) -> Scalars:
    if isinstance(kind, Array):
        return Scalars()
    if not isinstance(kind, Struct):
        values = {value for _, value in kind.enumerators} if isinstance(kind, Integer) else None
        is_truth = kind == types.BOOL or (kind.size == 1 and values == {0, 1})
        bits = 1 if is_truth else 8 * kind.size
        return Scalars((Scalar(0, bits, kind.size, isinstance(kind, Floating)),))
    if kind.union or not levels or kind.size > 16:
        return Scalars(certain=kind.size > 16)
    if isinstance(kind.form, forms.Choice):
        return _of_enum(kind, kind.form, levels - 1)
    found = _of_fields(kind, levels - 1)
    may_be_c = len(found.parts) == 1 and not (kind.form or kind.name.startswith(_OWN_WRAPPERS))
    return found._replace(certain=found.certain and not may_be_c)


def _fields(kind: Struct, levels: int) -> list[Scalars]:
    """Those that have a size, in the order of their offsets."""
    sized = sorted((each for each in kind.members if each.type.size), key=lambda m: m.offset)
    return [scalars(each.type, levels).moved(each.offset) for each in sized]


def _of_fields(kind: Struct, levels: int) -> Scalars:
    fields = _fields(kind, levels)
    if len(fields) == 1:
        fills = any(each.type.size == kind.size for each in kind.members)
        return fields[0] if fills else Scalars()
    if len(fields) == 2 and all(len(each.parts) == 1 for each in fields):
        return Scalars(fields[0].parts + fields[1].parts, all(each.certain for each in fields))
    return Scalars(certain=len(fields) != 2 or all(each.certain or each.parts for each in fields))


def _of_enum(kind: Struct, form: forms.Choice, levels: int) -> Scalars:
    variants = {each.name: each.type for each in kind.members if isinstance(each.type, Struct)}
    fields = {name: _fields(variant, levels) for name, variant in variants.items()}
    tests, last = form.variants[0].tests, form.variants[-1]
    if not last.tests:  # the tag, if there is one, is a niche in this variant
        if any(fields[name] for name in variants if name != last.name):
            return Scalars()
        found = _of_fields(variants[last.name], levels)
        niche = tests[0].part.offset if tests else None
        whole = (p._replace(bits=8 * p.size) if p.offset == niche else p for p in found.parts)
        return found._replace(parts=tuple(whole))
    (start, bits), values = tests[0].part, {each.tests[0].value for each in form.variants}
    tag = Scalar(start // 8, 1 if bits == 8 and values == {0, 1} else bits, bits // 8)
    payloads = [each for own in fields.values() for each in own]
    certain = all(each.certain for each in payloads)
    if any(len(own) > 1 for own in fields.values()) or any(len(p.parts) != 1 for p in payloads):
        return Scalars(certain=all(each.certain or each.parts for each in payloads))
    kinds = {each.parts[0]._replace(bits=8 * each.parts[0].size) for each in payloads}
    return Scalars((tag, *kinds), certain) if len(kinds) <= 1 else Scalars()
