"""What records and aggregations hold, and where. The emitter and the decoder both read this.

Field, Shape and Action say what the data means, and are all that a recording keeps. The layouts
say where its bytes lie. Every value starts on a word, and an integer fills one.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum, StrEnum

from dtl.abi.headers import header
from dtl.abi.linkage import MapSpec, data_map
from dtl.abi.scales import Scale
from dtl.base.tuples import NamedTuple
from dtl.lang import types
from dtl.model.frames import SymbolStyle

WORD = 8

_C = header("aggregate.h")
_SCRIPT = header("script.h")

# Every record starts with these. In place of a layout, it can have one of the next two numbers.
RECORD_HEADER = _C.struct("dtl_header").codec("layout", "probe", "cpu", "thread")
FAULT_RECORD = _C["DTL_FAULT_RECORD"]
COMMIT_RECORD = _C["DTL_COMMIT_RECORD"]
HEADER_BYTES = RECORD_HEADER.size
MAX_RECORD_BYTES = _C["DTL_MAX_RECORD"]
OUTPUT = _C.struct("dtl_output")
LOSSES_A_CPU = OUTPUT.member("drops").size // WORD // _C["DTL_MOST_CPUS"]
# A key's first word has the aggregation's id in this many bits, and above it the epoch.
AGGREGATION_BITS = _C["DTL_AGGREGATION_BITS"]
ROW_WORDS = {
    **dict.fromkeys(("count", "sum", "min", "max", "quantize", "lquantize", "llquantize"), 1),
    "avg": _C["DTL_AVG_WORDS"],
    "stddev": _C["DTL_STDDEV_WORDS"],
}
KEYLESS_MAP = "agg_keyless"
KEYLESS_SLOT_BYTES = _C.struct("dtl_slot").size
# Rows of KEYLESS_MAP that lie outside it, where no hashing is needed to find them.
KEYLESS_SLOTS = data_map("agg_slots", 64 * KEYLESS_SLOT_BYTES)
LOCATED = _C["DTL_LOCATED"]  # set in the word for a user address if that lay in mapped code


class Kind(StrEnum):
    INTEGER = "integer"
    FLOAT = "float"
    STRING = "string"
    CHARACTERS = "characters"  # an array of char, which may or may not be text
    BYTES = "bytes"
    TYPED = "typed"  # what print() shows with its members' names
    USER_STACK = "ustack"
    KERNEL_STACK = "stack"
    USER_SYMBOL = "usym"
    USER_MODULE = "umod"
    USER_ADDRESS = "uaddr"
    KERNEL_SYMBOL = "sym"
    KERNEL_MODULE = "mod"
    KERNEL_ADDRESS = "addr"


STYLES = {
    Kind.USER_SYMBOL: SymbolStyle.FUNCTION,
    Kind.USER_MODULE: SymbolStyle.MODULE,
    Kind.USER_ADDRESS: SymbolStyle.ADDRESS,
    Kind.KERNEL_SYMBOL: SymbolStyle.FUNCTION,
    Kind.KERNEL_MODULE: SymbolStyle.MODULE,
    Kind.KERNEL_ADDRESS: SymbolStyle.ADDRESS,
}
STACKS = frozenset({Kind.USER_STACK, Kind.KERNEL_STACK})
USER_SYMBOLS = frozenset({Kind.USER_SYMBOL, Kind.USER_MODULE, Kind.USER_ADDRESS})
SYMBOLS = frozenset(STYLES)
HANDLES = STACKS | USER_SYMBOLS  # see builtins/c/handles.h


class Field(NamedTuple):
    kind: Kind
    size: int = WORD  # of the type; a string's includes its NUL
    signed: bool = False
    trusted: bool = False  # the script's own text, which no target chose

    @property
    def slot_size(self) -> int:
        return -(-self.size // WORD) * WORD


def field_of(type: types.Type) -> Field:
    if isinstance(type, types.Integer):
        return Field(Kind.INTEGER, type.size, type.signed)
    if isinstance(type, types.Pointer):
        return Field(Kind.INTEGER)
    if isinstance(type, types.Floating):
        return Field(Kind.FLOAT, type.size)
    if isinstance(type, types.String):
        return Field(Kind.STRING, type.size + 1)
    if isinstance(type, types.Opaque):
        return Field(Kind(type.name))
    return Field(Kind.CHARACTERS if types.is_text(type) else Kind.BYTES, type.size)


class Shape(NamedTuple):
    """An aggregation. Two of one shape are one, as when recordings are merged."""

    name: str  # with its @
    function: str
    keys: tuple[Field, ...]
    scale: Scale | None = None


class Action(NamedTuple):
    """One action's part in a record.

    Its values are: whether it ran, if it is conditional; an epoch for each aggregation, up to
    which the action sees that aggregation; and then its fields.
    """

    name: str
    fields: tuple[Field, ...] = ()
    format: bytes | None = None
    aggregations: tuple[Shape, ...] = ()
    conditional: bool = False

    @property
    def all_fields(self) -> tuple[Field, ...]:
        return (Field(Kind.INTEGER),) * (self.conditional + len(self.aggregations)) + self.fields


STAMP = Action("stamp", (Field(Kind.INTEGER),) * 4 + (Field(Kind.CHARACTERS, 16),) * 2)
"""With the option `timeline`, every record starts with this. Its fields are those of a Stamp."""


class Slot(NamedTuple):
    field: Field
    offset: int
    guard: int = 0  # the offset of the word that says whether the action ran, if it may not
    type: types.Type | None = None  # of a TYPED field


class RecordLayout(NamedTuple):
    actions: tuple[Action, ...]
    slots: tuple[Slot, ...]  # of all the actions' values, in order
    size: int
    tail: Slot | None  # a string that lies last, so that its padding need not be sent
    cuts: tuple[tuple[int, int], ...]  # an aggregation's id, and the index of its epoch's slot


class AggregationLayout(NamedTuple):
    """A key is: a word for id and epoch; the keys; a word for each of `located`; a mark."""

    id: int
    shape: Shape
    map: MapSpec  # may be shared, and so have longer keys and values than this needs
    located: tuple[int, ...]  # integer keys that a printa() shows as user addresses
    kernel_keys: tuple[int, ...] = ()  # and as kernel addresses


class FaultKind(IntEnum):
    """Why a clause was abandoned, by DTrace's numbers: `arg4` of ERROR."""

    BAD_ADDRESS = _SCRIPT["DTL_BAD_ADDRESS"]
    ILLEGAL_OPERATION = _SCRIPT["DTL_ILLEGAL_OPERATION"]
    DIVIDE_BY_ZERO = _SCRIPT["DTL_DIVIDE_BY_ZERO"]
    NO_SCRATCH = _SCRIPT["DTL_NO_SCRATCH"]
    BAD_SIZE = _SCRIPT["DTL_BAD_SIZE"]
    BAD_INDEX = _SCRIPT["DTL_BAD_INDEX"]
    BAD_ARGUMENT = _SCRIPT["DTL_BAD_ARGUMENT"]  # from here on they are dtl's own
    BAD_VALUE = _SCRIPT["DTL_BAD_VALUE"]
    NOT_LOCATED = _SCRIPT["DTL_NOT_LOCATED"]
    NO_GOROUTINE = _SCRIPT["DTL_NO_GOROUTINE"]
    TOO_MANY_TURNS = _SCRIPT["DTL_TOO_MANY_TURNS"]
    LOOP_TOO_SLOW = _SCRIPT["DTL_LOOP_TOO_SLOW"]
    NO_THREAD_STORAGE = _SCRIPT["DTL_NO_THREAD_STORAGE"]
    DAMAGED_VALUE = _SCRIPT["DTL_DAMAGED_VALUE"]
    OTHER_VARIANT = _SCRIPT["DTL_OTHER_VARIANT"]
    UNNAMED_TYPE = _SCRIPT["DTL_UNNAMED_TYPE"]

    def describe(self, value: int) -> str:
        if self is FaultKind.NOT_LOCATED:
            return _LACKS.get(value, _LACKS[_SCRIPT["LACK_PLACE"]])
        return _FAULTS[self].format(value, types.wrap(value, types.INT64))


_FAULTS = {
    FaultKind.BAD_ADDRESS: "invalid address ({0:#x})",
    FaultKind.ILLEGAL_OPERATION: "illegal operation",
    FaultKind.DIVIDE_BY_ZERO: "divide-by-zero",
    FaultKind.NO_SCRATCH: "out of scratch space",
    FaultKind.BAD_SIZE: "invalid size ({1})",
    FaultKind.BAD_INDEX: "index out of bounds ({1})",
    FaultKind.BAD_ARGUMENT: "argument #{0} is not available at this probe",
    FaultKind.BAD_VALUE: "a named value is not available at this probe",
    FaultKind.NO_GOROUTINE: "no goid: no goroutine of a traced Go process is running",
    FaultKind.DAMAGED_VALUE: "damaged value: impossible length or tag ({0:#x})",
    FaultKind.OTHER_VARIANT: "the optional is empty, or the enum holds another variant",
    FaultKind.UNNAMED_TYPE: "the Go type at {0:#x} is not one that the program's file names",
    FaultKind.TOO_MANY_TURNS: "loops ran past the limit of {0} turns (-x maxloops)",
    FaultKind.LOOP_TOO_SLOW: "loops ran for more than a second",
    FaultKind.NO_THREAD_STORAGE: "this thread has no copy of the thread-local variable yet",
}
_LACKS = {
    _SCRIPT["LACK_PLACE"]: "the value was optimized away in this copy of the code",
    _SCRIPT["LACK_ENTRY"]: "the value is known only from its function's entry, which was not seen",
    _SCRIPT["LACK_MEMORY"]: "the value's memory cannot be read",
}


class FaultSite(NamedTuple):
    clause: int  # counted from 1
    action: int  # counted from 1; 0 is the predicate
    source: str
    line: int


class Loss(IntEnum):
    """What the kernel counts when it cannot keep it."""

    RECORD = _C["DTL_DROP_RECORD"]
    AGGREGATION = _C["DTL_DROP_AGGREGATION"]
    DYNAMIC = _C["DTL_DROP_DYNAMIC"]
    SPECULATIVE = _C["DTL_DROP_SPECULATIVE"]
    SPECULATION = _C["DTL_DROP_SPECULATION"]
    EARLY_WALK = _C["DTL_DROP_EARLY_WALK"]
    BROKEN_WALK = _C["DTL_DROP_BROKEN_WALK"]


class Layouts(NamedTuple):
    """All that the reader needs to decode a session's data, by the ids that the data carries.

    A later one holds all that an earlier did, since old records can still be on their way.
    """

    records: Mapping[int, RecordLayout] = {}
    aggregations: Mapping[int, AggregationLayout] = {}
    fault_sites: tuple[FaultSite, ...] = ()
