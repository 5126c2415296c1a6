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
from dtl.providers.variable import LibraryPlace, Variable

_BY_SIZE = {1: types.CHAR, 2: types.SHORT, 4: types.INT, 8: types.LONG}


def target_variable(context: Context, module: str, name: str) -> Variable | None:
    """None if there is no such module."""
    processes = (Process(pid, context) for pid in context.targets())
    found = [each for process in processes if (each := _in_process(process, module, name))]
    if any(each.address != found[0].address for each in found):
        raise DtlError(f"{module}`{name} is at a different address in each target; trace just one")
    return found[0] if found else None


def _in_process(process: Process, pattern: str, name: str) -> Variable | None:
    modules = process.modules(pattern)
    for module in modules:
        if symbols := _named(module, name):
            symbol = _only(symbols, f"{module.name}`{name}")
            address = process.address(_in_use(process, module, symbol))
            return _in_library(process, module, symbol, Variable(_type_of(module, symbol), address))
    if not modules:
        return None
    hint = did_you_mean(name, (each for module in modules for each in module.variables.names))
    raise DtlError(f"no variable '{name}' in {pattern or 'the target'}" + (hint and f"; {hint}"))


def _in_library(process: Process, module: Module, symbol: Symbol, found: Variable) -> Variable:
    code = next((each for each in module.segments if each.executable), None)
    if process.loaded[module].is_program or code is None:
        return found
    own, start, header = (
        process.address(Spot(module, address))
        for address in (symbol.address, code.address, module.segments[0].address)
    )
    place = LibraryPlace(own, start, code.file_size, header)
    return found._replace(library=module.name, copies=process.copies[module], place=place)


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
