"""`@name[keys] = function(...)`: declares the aggregation, gives it a map, and adds to a row."""

from __future__ import annotations

from collections.abc import Callable

from dtl.abi import layout
from dtl.abi.headers import header
from dtl.abi.layout import (
    KEYLESS_SLOT_BYTES,
    KEYLESS_SLOTS,
    ROW_WORDS,
    WORD,
    AggregationLayout,
    Shape,
    field_of,
)
from dtl.abi.linkage import Library, MapKind, MapSpec
from dtl.abi.scales import Linear, LogLinear, Powers, Scale
from dtl.base.tuples import NamedTuple
from dtl.builtins import scale_arguments
from dtl.builtins.stack_actions import locate
from dtl.config.memory import Share, row_bytes
from dtl.ir.builtin import Builtin, Checking, Emitter, Kind
from dtl.ir.tree import AggregationRef, Call, Expression
from dtl.lang import types
from dtl.lang.diagnostics import error

_MOST_KEY_BYTES = 64 * 1024
_DEFAULT_ROWS = 1 << 18
_BUCKETS_A_KEY = 4  # each bucket in use is a row, so a histogram has that many times the rows
_OWN_MAPS = 16  # a program can name only 64 maps, so later aggregations share
_LEAST_KEYLESS_ROWS = 1 << 16
_CUT_BYTES = header("aggregate.h").struct("dtl_cut").size


class Declared(NamedTuple):
    """An aggregation in the namespace."""

    id: int
    shape: Shape
    key_types: tuple[types.Type, ...]
    located: frozenset[int] = frozenset()  # integer keys that a printa() shows with %A
    kernel_keys: frozenset[int] = frozenset()  # and with %a


class _Update(NamedTuple):
    keys: tuple[Expression, ...]
    value: Expression | None
    increment: Expression | None  # of a histogram's bucket


def _checker(
    scale_of: Callable[[Checking, Call], Scale] | None, increment_at: int
) -> Callable[[Checking, Call], Call]:
    def check(checker: Checking, call: Call) -> Call:
        value = call.arguments[0] if call.arguments else None
        if value is not None and not types.is_scalar(value.type):
            message = f"{call.builtin.name}() takes an integer or a pointer, not {value.type.name}"
            raise error("D_AGG_SCALAR", value.span, message)
        keys = _declare(checker, call, scale_of(checker, call) if scale_of else None)
        increment = call.arguments[increment_at] if len(call.arguments) > increment_at else None
        return call._replace(detail=_Update(keys, value, increment))

    return check


def _declare(checker: Checking, call: Call, scale: Scale | None) -> tuple[Expression, ...]:
    """Gives the keys, as the aggregation's first use decided their types."""
    target, function = call.target, call.builtin.name
    assert target is not None
    known: Declared | None = checker.namespace.aggregations.get(target.name)
    if known is None:
        checker.namespace.aggregations[target.name] = _new(checker, target, function, scale)
        return target.keys
    if known.shape.function != function:
        message = f"@{target.name} is a {known.shape.function}(), and cannot also be a {function}()"
        raise error("D_AGG_REDEF", call.span, message, "give this one another name")
    if len(target.keys) != len(known.key_types):
        message = (
            f"@{target.name} has {len(target.keys)} keys here, but {len(known.key_types)} before"
        )
        raise error("D_PROTO_LEN", target.span, message)
    if scale is not None and known.shape.scale is not None:
        scale_arguments.require_same(call, known.shape.scale, scale)
    pairs = zip(target.keys, known.key_types, strict=True)
    return tuple(_as_key(checker, target, key, type) for key, type in pairs)


def _new(checker: Checking, target: AggregationRef, function: str, scale: Scale | None) -> Declared:
    key_types = tuple(key.type for key in target.keys)
    shape = Shape(f"@{target.name}", function, tuple(map(field_of, key_types)), scale)
    if sum(key.slot_size for key in shape.keys) > _MOST_KEY_BYTES:
        message = f"the keys of @{target.name} take more than {_MOST_KEY_BYTES} bytes"
        raise error("D_KEY_TYPE", target.span, message)
    id = checker.namespace.next_id("aggregation")
    if id >= (1 << layout.AGGREGATION_BITS) - 1:
        raise error("D_ID_OFLOW", target.span, f"a session can have only {id} aggregations")
    return Declared(id, shape, key_types)


def _as_key(
    checker: Checking, target: AggregationRef, key: Expression, type: types.Type
) -> Expression:
    if not checker.compatible(type, key):
        message = f"this key of @{target.name} is {key.type.name}, but was {type.name} before"
        raise error("D_PROTO_ARG", key.span, message)
    # An integer keeps all its bits, though the first key was narrower, so that none collide.
    both_scalar = types.is_scalar(type) and types.is_scalar(key.type)
    return key if both_scalar else checker.convert(key, type)


def _layout(gen: Emitter, declared: Declared) -> AggregationLayout:
    """Settled when code is first made for it, as a printa() further on can add to its key."""
    known = gen.allocator.aggregations
    if declared.id not in known:
        shape, located = declared.shape, tuple(sorted(declared.located))
        maps = {each.map.name: each.map for each in known.values()}
        spec = _map_for(declared, len(maps))
        spec = maps.get(spec.name) or _sized(gen, spec)
        known[declared.id] = AggregationLayout(declared.id, shape, spec, located)
    return known[declared.id]


def finish(gen: Emitter) -> None:
    """Showing a key as a kernel address takes no room in the map, so it can be asked for later."""
    known = gen.allocator.aggregations
    for declared in gen.namespace.aggregations.values():
        if declared.id in known:
            keys = tuple(sorted(declared.kernel_keys))
            known[declared.id] = known[declared.id]._replace(kernel_keys=keys)


def _map_for(declared: Declared, maps: int) -> MapSpec:
    """After that many others, and with the rows that it has by default if memory allows."""
    shape, rows, widest = declared.shape, _DEFAULT_ROWS, WORD * max(ROW_WORDS.values())
    if not shape.keys:
        return MapSpec(layout.KEYLESS_MAP, MapKind.HASH, 2 * WORD, widest, _LEAST_KEYLESS_ROWS)
    words = 1 + len(declared.located) + (shape.scale is not None)
    key_size = WORD * words + sum(key.slot_size for key in shape.keys)
    if maps >= _OWN_MAPS:
        size = 1 << (key_size - 1).bit_length()
        return MapSpec(f"agg_of_{size}", MapKind.HASH, size, widest, rows * _BUCKETS_A_KEY)
    if shape.scale is not None:
        rows *= _BUCKETS_A_KEY
    value_size = WORD * ROW_WORDS[shape.function]
    return MapSpec(f"agg_{maps}", MapKind.HASH, key_size, value_size, rows)


def _sized(gen: Emitter, spec: MapSpec) -> MapSpec:
    """To aggsize; or else all the maps lose the same share of their rows, so that they fit."""
    aggsize, rows = gen.options.aggsize, spec.entries
    fitting = aggsize // row_bytes(spec.key_size, spec.value_size)
    if spec.name == layout.KEYLESS_MAP:
        rows = max(rows, fitting)
    elif aggsize:
        rows = fitting * (_BUCKETS_A_KEY if spec.name.startswith("agg_of_") else 1)
    elif most := Share.AGGREGATIONS.bytes():
        maps: dict[str, MapSpec] = {}
        for declared in gen.namespace.aggregations.values():
            each = _map_for(declared, len(maps))
            maps[each.name] = each
        wanted = sum(x.entries * row_bytes(x.key_size, x.value_size) for x in maps.values())
        rows = min(rows, rows * most // wanted)
    return spec._replace(entries=max(rows, 1))


def cut_of(gen: Emitter, id: int) -> str:
    """C for the aggregation's `struct dtl_cut *`."""
    gen.include("aggregate.h")
    return f"(void *)DTL_AT({gen.area('cuts', _CUT_BYTES * (id + 1))} + {_CUT_BYTES * id})"


def _emit(gen: Emitter, call: Call) -> None:
    assert call.target is not None
    update: _Update = call.detail
    declared = gen.namespace.aggregations[call.target.name]
    id, shape, spec, located, _ = _layout(gen, declared)
    gen.require(Library(maps=(spec,)))
    key = gen.temporary(spec.key_size)
    offsets = [key + WORD]
    for expression, field in zip(update.keys, shape.keys, strict=True):
        gen.store(expression, offsets[-1])
        offsets.append(offsets[-1] + field.slot_size)
    operands = gen.values([each for each in (update.value, update.increment) if each is not None])
    words = [locate(gen, f"DTL_WORD({offsets[index]})") for index in located]
    function = shape.function
    if shape.scale is not None:
        words.append(_mark(shape.scale, operands[0]))
        function, operands = "sum", operands[1:] or ["1"]
    for n, word in enumerate(words):
        gen.line(f"DTL_WORD({offsets[-1] + WORD * n}) = {word};")
    end = offsets[-1] + WORD * len(words)
    if padding := key + spec.key_size - end:
        blank = f"dtl_zero(DTL_AT({end}), {padding});"
        gen.line(f"DTL_WORD({end}) = 0;" if padding == WORD else blank)
    gen.line(f"DTL_WORD({key}) = dtl_key_head({id}, {cut_of(gen, id)});")
    place = f"f, DTL_MAP({spec.name}), {key}"
    if shape.keys or shape.scale is not None:
        row = gen.local(f"dtl_row({place})", "row", "u64 *")
    else:
        gen.require(Library(maps=(KEYLESS_SLOTS,)))
        offset = id * KEYLESS_SLOT_BYTES % KEYLESS_SLOTS.value_size
        slot = f"DTL_DATA({KEYLESS_SLOTS.name}) + {offset}"
        row = gen.local(f"dtl_slot_row({place}, {slot})", "row", "u64 *")
    with gen.block(f"if ({row})"):
        gen.line(f"dtl_{function}({', '.join([row, *operands])});")


def _mark(scale: Scale, value: str) -> str:
    if isinstance(scale, Linear):
        return f"dtl_lquantize_mark({value}, {scale.base}, {scale.limit}, {scale.step})"
    if isinstance(scale, LogLinear):
        numbers = f"{scale.factor}, {scale.floor}, {scale.ceiling}, {scale.steps}"
        return f"dtl_llquantize_mark({value}, {numbers})"
    return f"dtl_quantize_mark({value})"


def _function(
    signature: str,
    summary: str,
    scale_of: Callable[[Checking, Call], Scale] | None = None,
    increment_at: int = 1,
) -> Builtin:
    check = _checker(scale_of, increment_at)
    return Builtin(Kind.AGGREGATING, f"void {signature}", summary, _emit, check)


BUILTINS = (
    _function("count()", "How often it was called."),
    _function("sum(any)", "The total of the values."),
    _function("min(any)", "The least value."),
    _function("max(any)", "The greatest value."),
    _function("avg(any)", "The mean of the values."),
    _function("stddev(any)", "The standard deviation of the values."),
    _function(
        "quantize(any, [int64_t])",
        "A histogram by powers of two: value, increment.",
        lambda checker, call: Powers(),
    ),
    _function(
        "lquantize(any, int64_t, int64_t, [any], [int64_t])",
        "A histogram in equal steps: value, base, limit, step, increment.",
        scale_arguments.linear,
        increment_at=4,
    ),
    _function(
        "llquantize(any, int64_t, int64_t, int64_t, int64_t, [int64_t])",
        "A log-linear histogram: value, factor, low and high magnitude, steps, increment.",
        scale_arguments.log_linear,
        increment_at=5,
    ),
)
