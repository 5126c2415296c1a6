"""The actions that dtl carries out on its own machine: system, freopen, ftruncate and setopt."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dtl.abi import formats
from dtl.abi.layout import Action
from dtl.base.errors import DtlError
from dtl.builtins.printing import check_formatted, formatted_printer
from dtl.builtins.records import check_plain, emit_entry
from dtl.config.options import IGNORED, OUTPUT_OPTIONS
from dtl.ir.builtin import Builtin, Checking, Kind
from dtl.ir.playback import Command, Occurrence, Playback, Stage
from dtl.ir.tree import Call
from dtl.lang.diagnostics import error
from dtl.output.printf import conversion_printer

_Done = tuple[tuple[Any, ...], bytes]


def _command(action: Action, fields: Sequence[Any]) -> Command:
    for piece in formats.parse(action.format or b"").pieces:
        if isinstance(piece, bytes):
            yield piece, True
            continue
        field = action.fields[piece.argument]
        number = piece.letter in formats.INTEGER_LETTERS + formats.FLOAT_LETTERS + "p"
        yield conversion_printer(piece, field, 0, False)(fields), number or field.trusted


def _system(stage: Stage, this: Occurrence) -> _Done:
    return this.values, stage.run(_command(this.action, this.fields))


def _check_freopen(checker: Checking, call: Call) -> Call:
    checked = check_formatted(checker, call, may_be_empty=True)
    if checked.detail.action.format == b".":
        raise error("D_FREOPEN_INVALID", call.span, 'freopen() cannot open "."', 'use freopen("")')
    return checked


def _freopen(stage: Stage, this: Occurrence) -> _Done:
    path = formatted_printer(this.action, 0, stage.options, False)(this.fields)
    stage.divert(b"" if path == b"." else path)
    return this.values, b""


def _ftruncate(stage: Stage, this: Occurrence) -> _Done:
    stage.truncate()
    return this.values, b""


def _setopt(stage: Stage, this: Occurrence) -> _Done:
    name, *value = this.values
    try:
        changed = stage.options.set(name, value[0] if value else None)
    except DtlError as problem:
        raise DtlError(f"setopt() error: {problem}") from None
    if name not in OUTPUT_OPTIONS and name not in IGNORED:
        raise DtlError(f"setopt() error: option '{name}' cannot change while tracing")
    stage.options = changed
    return this.values, b""


BUILTINS = (
    Builtin(
        Kind.ACTION,
        "void system(any, ...)",
        "Runs a shell command, made by a format. It needs -w.",
        emit_entry,
        check_formatted,
        playback=Playback(perform=_system, command=_command),
        destructive=True,
    ),
    Builtin(
        Kind.ACTION,
        "void freopen(any, ...)",
        "Sends the output to the file that a format names. It needs -w.",
        emit_entry,
        _check_freopen,
        playback=Playback(perform=_freopen),
        destructive=True,
    ),
    Builtin(
        Kind.ACTION,
        "void setopt(string, [string])",
        "Sets an option that shapes the output, from here on.",
        emit_entry,
        check_plain,
        playback=Playback(perform=_setopt),
    ),
    Builtin(
        Kind.ACTION,
        "void ftruncate()",
        "Empties the file that the text output goes to.",
        emit_entry,
        check_plain,
        playback=Playback(perform=_ftruncate),
    ),
)
