"""A target's global variables, as in a.out`counter."""

from __future__ import annotations

import re

from dtl.abi.scope import Extent
from dtl.base.errors import DtlError, did_you_mean
from dtl.binary.mappings import read_mappings
from dtl.binary.module import Module
from dtl.binary.symtab import Symbol
from dtl.lang import types
from dtl.lang.types import Type
from dtl.providers.base import Context
from dtl.providers.pid.debug_info import debug_info
from dtl.providers.pid.names import shown, spellings
from dtl.providers.pid.process import Process, Spot
from dtl.providers.pid.target import some
from dtl.providers.variable import LibraryPlace, Variable

_ERRNO = "errno"
BY_SIZE = {1: types.CHAR, 2: types.SHORT, 4: types.INT, 8: types.LONG}


def target_variable(context: Context, module: str, name: str) -> Variable | None:
    """None if there is no such module."""
    if context.reach() is Extent.CGROUP:
        raise DtlError(
            f"{module}`{name} can be at another address in each process of a cgroup; trace one"
            " with -p"
        )
    processes = (Process(pid, context) for pid in context.targets())
    found = [each for process in processes if (each := _in_process(process, module, name))]
    if any((each.address, each.thread) != (found[0].address, found[0].thread) for each in found):
        raise DtlError(f"{module}`{name} is at a different address in each target; trace just one")
    return found[0] if found else None


def _in_process(process: Process, pattern: str, name: str) -> Variable | None:
    modules = process.modules(pattern)
    for module in modules:
        if symbols := named(module, name):
            symbol = only(symbols, f"{module.name}`{name}")
            spot, found = in_use(process, module, symbol), Variable(type_of(module, symbol), 0)
            if symbol.thread_local:
                from dtl.providers.pid.thread_locals import thread_place

                place = thread_place(process, spot, symbol.name)
                copies = process.copies[module]
                return found._replace(library=module.name, copies=copies, thread=place)
            found = found._replace(address=process.address(spot))
            return _in_library(process, module, symbol, found)
        if name == _ERRNO:
            from dtl.providers.pid.thread_locals import errno_place

            if own := errno_place(module):
                return Variable(types.INT, 0, thread=own)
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


def named(module: Module, name: str) -> list[Symbol]:
    """By its symbol, or else as the source has it, or else by the last part of that."""
    table = module.variables
    if (exact := table.named(name)) or not name:
        return exact
    word = (re.findall(r"\w+", name.rpartition("::")[2].partition("<")[0]) or [name])[-1]
    near = sorted({each for each in table.names if word in each})
    close = [each for each in near if name in _spellings(each) or name == _own_name(each)]
    close = close or [each for each in near if _spellings(each)[-1].endswith(f"::{name}")]
    return [symbol for each in close for symbol in table.named(each)]


def _own_name(symbol: str) -> str:
    """gcc numbers a function's static variables, and clang puts the function's name in front."""
    return re.sub(r"(?:(?:\.(?:lto_priv|llvm|__uniq))?\.\d+)+$", "", symbol).rpartition(".")[2]


def _spellings(symbol: str) -> tuple[str, ...]:
    """The last has no ABI tags, nor the parameters of a function that the variable is in."""
    known = spellings(symbol)
    whole = known[min(1, len(known) - 1)].replace("(anonymous namespace)::", "")
    return *known[:2], whole, re.sub(r"\[abi:\w+\]|\(.*\)( const)?(?=::)", "", whole)


def only(symbols: list[Symbol], label: str) -> Symbol:
    symbol = next((s for s in symbols if s.exported and s.default_version), None)
    names = list(dict.fromkeys(shown(each.name, False) for each in symbols))
    if len({each.address for each in symbols}) > 1 and (symbol is None or len(names) > 1):
        if len(names) > 1:
            raise DtlError(f"{label} is ambiguous; write one of these in quotes: {some(names)}")
        raise DtlError(f"{label} is ambiguous: {len(symbols)} static variables have that name")
    return symbol or symbols[0]


def in_use(process: Process, home: Module, symbol: Symbol) -> Spot:
    """A program can hold the live copy of a library's variable, as it does of `stdout`."""
    for module in process.loaded if symbol.exported else ():
        if module is home:
            break
        for each in module.variables.named(symbol.name):
            if each.exported:
                return Spot(module, each.address)
    return Spot(home, symbol.address)


def is_being_loaded(process: Process, module: Module) -> bool:
    """A process is held once a module's code is mapped, which comes before its data."""
    bias = process.loaded[module].bias
    ends = [bias + each.address + each.memory_size - 1 for each in module.segments if each.writable]
    writable = (each for each in read_mappings(process.pid) if each.permissions[1] == "w")
    return bool(ends) and not any(each.start <= max(ends) < each.end for each in writable)


def declared_type(module: Module, symbol: Symbol) -> Type | None:
    info = debug_info(module)
    if info is None:
        return None

    def read() -> Type | None:
        if symbol.thread_local:
            from dtl.providers.pid.thread_locals import thread_local_type

            return thread_local_type(module, info, symbol)
        entry = info.catalogue.variable(symbol.address)
        return info.types.of(entry) if entry else None

    return info.attempt(read, None)


def type_of(module: Module, symbol: Symbol) -> Type:
    """Without debug information, the symbol's size is all there is to go by."""
    if (symbol.name, symbol.size) == (_ERRNO, types.INT.size):
        return types.INT  # which spares a pass over all of the C library's DWARF
    by_size: Type = BY_SIZE.get(symbol.size) or types.Array(types.CHAR, min(symbol.size, 1 << 20))
    return declared_type(module, symbol) or by_size
