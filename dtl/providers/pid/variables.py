"""A target's global variables, as in a.out`counter."""

from __future__ import annotations

from dtl.base.errors import DtlError, did_you_mean
from dtl.binary.module import Module
from dtl.binary.symtab import Symbol
from dtl.lang import types
from dtl.lang.types import Type
from dtl.providers.base import Context
from dtl.providers.pid.debug_info import debug_info
from dtl.providers.pid.names import spellings
from dtl.providers.pid.process import Process, Spot

_BY_SIZE = {1: types.CHAR, 2: types.SHORT, 4: types.INT, 8: types.LONG}


def target_variable(context: Context, module: str, name: str) -> tuple[Type, int] | None:
    """A variable's type, and its address in the target. None if there is no such module."""
    processes = (Process(pid, context) for pid in context.targets())
    found = [each for process in processes if (each := _in_process(process, module, name))]
    if any(address != found[0][1] for _, address in found):
        raise DtlError(f"{module}`{name} is at a different address in each target; trace just one")
    return found[0] if found else None


def _in_process(process: Process, pattern: str, name: str) -> tuple[Type, int] | None:
    modules = process.modules(pattern)
    for module in modules:
        if symbols := _named(module, name):
            symbol = _only(symbols, f"{module.name}`{name}")
            return _type_of(module, symbol), process.address(_in_use(process, module, symbol))
    if not modules:
        return None
    hint = did_you_mean(name, (each for module in modules for each in module.variables.names))
    raise DtlError(f"no variable '{name}' in {pattern or 'the target'}" + (hint and f"; {hint}"))


def _named(module: Module, name: str) -> list[Symbol]:
    table = module.variables
    # gcc numbers a function's static variables, and clang puts the function's name in front.
    close = {
        each
        for each in table.names
        if name in each and (name in spellings(each) or name in each.split("."))
    }
    return table.named(name) or [symbol for each in sorted(close) for symbol in table.named(each)]


def _only(symbols: list[Symbol], label: str) -> Symbol:
    symbol = next((s for s in symbols if s.exported and s.default_version), None)
    if symbol is None and len({each.address for each in symbols}) > 1:
        raise DtlError(f"{label} is ambiguous: {len(symbols)} static variables have that name")
    symbol = symbol or symbols[0]
    if symbol.thread_local:
        raise DtlError(f"{label} is thread-local, and dtl can read only global variables")
    return symbol


def _in_use(process: Process, home: Module, symbol: Symbol) -> Spot:
    """A program can hold the live copy of a library's variable, as it does of `stdout`."""
    for module in process.loaded if symbol.exported else ():
        if module is home:
            break
        for each in module.variables.named(symbol.name):
            if each.exported:
                return Spot(module, each.address)
    return Spot(home, symbol.address)


def _type_of(module: Module, symbol: Symbol) -> Type:
    """Without debug information, the symbol's size is all there is to go by."""
    by_size: Type = _BY_SIZE.get(symbol.size) or types.Array(types.CHAR, min(symbol.size, 1 << 20))
    info = debug_info(module)
    if info is None:
        return by_size

    def read() -> Type:
        entry = info.catalogue.variable(symbol.address)
        return info.types.of(entry) if entry else by_size

    return info.attempt(read, by_size)
