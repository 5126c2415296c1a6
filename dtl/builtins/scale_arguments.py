"""The constant arguments of lquantize() and llquantize(), checked and made into scales."""

from __future__ import annotations

from dtl.abi.scales import MOST_STEPS, Linear, LogLinear, Scale
from dtl.ir.builtin import Checking
from dtl.ir.tree import Call, Expression
from dtl.lang.diagnostics import error

_INT32 = range(-(1 << 31), 1 << 31)
_UINT16 = range(MOST_STEPS + 1)


def _constant(checker: Checking, argument: Expression, tag: str, what: str, allowed: range) -> int:
    value = checker.constant(argument)
    if value is None:
        raise error(f"{tag}TYPE", argument.span, f"{what} must be an integer constant")
    if value not in allowed:
        message = f"{what} must be from {allowed[0]} to {allowed[-1]}, not {value}"
        raise error(f"{tag}VAL", argument.span, message)
    return value


def _step(checker: Checking, argument: Expression, tag: str, what: str) -> int:
    if (checker.constant(argument) or 0) <= 0:
        raise error(f"{tag}TYPE", argument.span, f"{what} must be a positive integer constant")
    return _constant(checker, argument, tag, what, _UINT16[1:])


def linear(checker: Checking, call: Call) -> Linear:
    _, low, high, *rest = call.arguments
    base = _constant(checker, low, "D_LQUANT_BASE", "lquantize()'s base", _INT32)
    limit = _constant(checker, high, "D_LQUANT_LIM", "lquantize()'s limit", _INT32)
    if limit <= base:
        raise error("D_LQUANT_MISMATCH", high.span, "lquantize()'s limit must be above its base")
    step = _step(checker, rest[0], "D_LQUANT_STEP", "lquantize()'s step") if rest else 1
    levels = (limit - base) // step
    if not levels:
        message = "lquantize()'s step is larger than the distance from its base to its limit"
        raise error("D_LQUANT_STEPLARGE", rest[0].span, message)
    if levels > MOST_STEPS:
        message = f"lquantize() would have {levels} buckets, and the limit is {MOST_STEPS}"
        raise error("D_LQUANT_STEPSMALL", call.span, message, "give it a larger step")
    return Linear(base, step, levels)


def log_linear(checker: Checking, call: Call) -> LogLinear:
    base, lowest, highest, count = call.arguments[1:5]
    factor = _constant(checker, base, "D_LLQUANT_FACTOR", "llquantize()'s factor", _UINT16[2:])
    low = _constant(checker, lowest, "D_LLQUANT_LMAG", "llquantize()'s low magnitude", _UINT16)
    above = _UINT16[low:]
    high = _constant(checker, highest, "D_LLQUANT_HMAG", "llquantize()'s high magnitude", above)
    steps = _step(checker, count, "D_LLQUANT_STEP", "llquantize()'s number of steps")
    if high > 62 or factor ** (high + 1) >= 1 << 63:
        message = f"llquantize() would reach {factor} to the power {high + 1}, which overflows"
        raise error("D_LLQUANT_HMAGVAL", highest.span, message)
    if max(factor, steps) % min(factor, steps):
        message = "llquantize()'s number of steps must divide its factor, or be a multiple of it"
        raise error("D_LLQUANT_STEPVAL", count.span, message)
    # Magnitude 0 has too few integers to be cut finely, so the next is the first that must fit.
    span = factor ** (max(low, 1) + 1)
    if span % steps:
        message = f"llquantize() cannot cut {span} into {steps} equal steps"
        raise error("D_LLQUANT_STEPVAL", count.span, message)
    return LogLinear(factor, low, high, steps)


_DIFFERENCES = {
    Linear: (
        ("D_LQUANT_MATCHBASE", "base"),
        ("D_LQUANT_MATCHLIM", "limit"),
        ("D_LQUANT_MATCHSTEP", "step"),
    ),
    LogLinear: (
        ("D_LLQUANT_MATCHFACTOR", "factor"),
        ("D_LLQUANT_MATCHLMAG", "low_magnitude"),
        ("D_LLQUANT_MATCHHMAG", "high_magnitude"),
        ("D_LLQUANT_MATCHSTEPS", "steps"),
    ),
}


def require_same(call: Call, before: Scale, now: Scale) -> None:
    for tag, member in _DIFFERENCES.get(type(now), ()):
        old, new = getattr(before, member), getattr(now, member)
        if old != new:
            what = f"{call.builtin.name}()'s {member.replace('_', ' ')}"
            raise error(tag, call.span, f"{what} is {new} here, but was {old} for this aggregation")
