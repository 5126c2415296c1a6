"""How each version of V8 lays out its objects, on x86-64 without pointer compression.

The types of objects depend on how V8 was built, and so come from its v8dbg_ constants. Those lack
most of the offsets in one version or another. These are from V8's src/objects, and its code.
"""

from __future__ import annotations

from dtl.base.tuples import NamedTuple


class Offsets(NamedTuple):
    """The members of struct v8_layout that follow the types."""

    function_shared: int = 24
    shared_name: int = 16
    shared_script: int = 32
    shared_literal: int = 52
    script_url: int = 104
    scope_locals: int = 32
    bytecode_positions: int = 32
    bytecode_header: int = 56
    code_header: int = 128
    code_stream: int = 0
    code_deopt: int = 16
    code_positions: int = 24
    code_flags: int = 48
    code_size: int = 40
    code_metadata: int = 44
    deopt_literals: int = 32
    deopt_id: int = 56
    deopt_shared: int = 64
    deopt_inlinings: int = 72
    regexp_kind: int = 3
    baseline_kind: int = 11


class Deopt(NamedTuple):
    """The format of DeoptimizationData, and of src/deoptimizer/translation-opcode.h."""

    first_entry: int
    begin: int  # the first of the two opcodes that begin a translation
    operands: str  # how many each opcode has


class Version(NamedTuple):
    node: int
    offsets: Offsets
    builtin_bytes: int  # of a row in the table of built-ins
    safepoint_count: int = 0  # where a safepoint table has its number of entries
    has_flag_bits: bool = False  # a position table keeps two flags below each offset
    deopt: Deopt | None = None  # Node 18 and 20 have no Maglev


TYPES = {
    "function_type": "type_JSFunction__JS_FUNCTION_TYPE",
    "shared_type": "type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE",
    "script_type": "type_Script__SCRIPT_TYPE",
    "debug_type": "type_DebugInfo__DEBUG_INFO_TYPE",
    "scope_type": "type_ScopeInfo__SCOPE_INFO_TYPE",
    "code_type": "type_Code__CODE_TYPE",
    "bytecode_type": "type_BytecodeArray__BYTECODE_ARRAY_TYPE",
    "builtin_exit": "frametype_BuiltinExitFrame",
}

WITNESSES = {
    "function_shared": "class_JSFunction__shared__SharedFunctionInfo",
    "bytecode_header": "class_BytecodeArray__data__uintptr_t",
    "baseline_kind": "CodeKindBaseline",
}
"""Constants that every version has. A build that disagrees with one has another layout."""

_10 = Offsets()
_11 = _10._replace(
    script_url=112,
    bytecode_header=54,
    code_header=16,
    code_stream=32,
    code_size=56,
    code_metadata=60,
)
_12 = _11._replace(
    function_shared=32,
    bytecode_positions=24,
    bytecode_header=64,
    code_header=32,
    code_deopt=8,
    code_positions=16,
    code_size=52,
    code_metadata=56,
    baseline_kind=10,
)
_13 = _12._replace(
    shared_name=24,
    shared_script=40,
    shared_literal=60,
    scope_locals=48,
    code_flags=52,
    code_size=56,
    code_metadata=60,
    deopt_literals=40,
    deopt_id=64,
    deopt_shared=72,
    deopt_inlinings=80,
)
_14 = _13._replace(regexp_kind=4, baseline_kind=11)

_DEOPT_12 = Deopt(11, 12, "5333213432103311111111111111111101111121")
_DEOPT_13 = Deopt(12, 14, "643321343331003311101111111111111111101111121")

VERSIONS = {
    (10, 2): Version(18, _10, 28),
    (11, 3): Version(20, _11, 32),
    (12, 4): Version(22, _12, 12, deopt=_DEOPT_12),
    (13, 6): Version(24, _13, 12, 4, deopt=_DEOPT_13),
    (14, 6): Version(26, _14, 12, 4, True, _DEOPT_13),
}
