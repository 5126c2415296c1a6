"""The symbols of a module that a description's function field stands for."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import translate
from functools import partial

from dtl.binary.module import Module
from dtl.binary.symtab import DERIVED, Symbol, SymbolTable, is_part
from dtl.providers.pid.code import Code
from dtl.providers.pid.source_names import go_source_names, source_names, without_generics

MANGLED = ("_Z", "_R")
# What compilers add to the name of a copy. A bare number tells apart namesakes in C, but in Go,
# whose names all have a package before a dot, it stands for a closure.
_CLONE = re.compile(r"(?:\.(?:isra|constprop|lto_priv|llvm|__uniq|specialized)\.\d+)+$")
_NUMBERED = re.compile(r"^([^.]+)\.\d+$")
_GO_BODY = "[go.shape."  # in the name of the code that instances of a generic function share
_UNQUOTED = re.compile(r"[-+$\w.?*\[\]!@~^]*")
# Words of a C++ name that its mangled form does not spell out.
_ABBREVIATED = ("std", "string", "allocator", "stream", "operator")


def is_glob(pattern: str) -> bool:
    return not pattern or any(character in pattern for character in "*?[")


def matcher(pattern: str) -> Callable[[str], object]:
    return re.compile(translate(pattern or "*")).match


def shown(name: str, nodemangle: bool) -> str:
    if nodemangle or not name.startswith(MANGLED):
        return name
    from dtl.symbols.demangle import demangle

    return demangle(name)


def spellings(name: str) -> tuple[str, ...]:
    """The ways to write a symbol in a description."""
    if not name.startswith(MANGLED):
        return (name,)
    from dtl.symbols.demangle import demangle, qualified_name

    qualified = qualified_name(name)
    return name, demangle(name), qualified, *source_names(qualified)


def needs_quotes(name: str) -> bool:
    return not _UNQUOTED.fullmatch(name)


def find_symbols(module: Module, pattern: str) -> list[Symbol]:
    """In order of address, and there with the name that people write first."""
    if pattern in ("", "*"):
        return [symbol for function in module.functions for symbol in function.symbols]
    if pattern.endswith("@plt"):
        return [stub.symbols[0] for stub in module.imports.stubs if matcher(pattern)(stub.name)]
    # `*` and `[` are also parts of names, as in `operator[]` and Go's `main.(*T).f`.
    found = _named(module, _literal_names(module.functions, pattern))
    if not found and "." in pattern:
        found = _by_go_source_name(module, pattern)
    if not found and "@" in pattern:
        name, _, version = pattern.partition("@")
        fits = matcher(version.lstrip("@"))
        return [symbol for symbol in find_symbols(module, name) if fits(symbol.version)]
    if not found and is_glob(pattern):
        fits = matcher(pattern)
        names = (name for name in module.functions.names if any(map(fits, spellings(name))))
        found = _named(module, names)
    if not found and not is_glob(pattern):
        found = [
            each for each in module.labels.named(pattern) if Code(module).is_entry(each.address)
        ]
    return found + list(_unnamed(module, pattern))


def _named(module: Module, names: Iterable[str]) -> list[Symbol]:
    wanted = set(names)
    addresses = {symbol.address for name in wanted for symbol in module.functions.named(name)}
    functions = filter(None, map(module.functions.at, sorted(addresses)))
    return [symbol for each in functions for symbol in each.symbols if symbol.name in wanted]


def _literal_names(functions: SymbolTable, wanted: str) -> Iterator[str]:
    """Demangles only the names that hold the wanted one's last word."""
    plain = without_generics(wanted).replace("(anonymous namespace)", "")
    words = re.findall(r"[A-Za-z_]\w*", plain.partition("(")[0])
    word = words[-1] if words else ""
    if "operator" in wanted or any(each in word for each in _ABBREVIATED):
        word = ""
    for name in functions.names_with(word):
        whole = _NUMBERED.sub(r"\1", _CLONE.sub("", name)) if "." in name else name
        if wanted == name or (not is_part(name) and wanted in spellings(whole)):
            yield name


def _by_go_source_name(module: Module, wanted: str) -> list[Symbol]:
    """A call can reach a generic function or a method through a wrapper, which is left out so
    that it counts once. A wrapper that has the body inlined stands for the function itself."""
    word = wanted.rpartition(".")[2]
    names = (n for n in module.functions.names if word in n and wanted in go_source_names(n))
    found = _named(module, names)
    code, entries = Code(module), {symbol.address for symbol in found}

    def calls_another(symbol: Symbol) -> bool:
        run = code.decode(symbol.address, symbol.address + symbol.size)
        return any(each.target in entries and each.target != symbol.address for each in run)

    suspects = [s for s in found if len(found) > 1 and _GO_BODY not in s.name and calls_another(s)]
    wrappers = set(_written_by_go(module, suspects)) if suspects else ()
    return [symbol for symbol in found if symbol not in wrappers]


def _written_by_go(module: Module, symbols: Iterable[Symbol]) -> Iterator[Symbol]:
    """Those that have no source. Where old releases name all instances `[...]`, lines tell."""
    from dtl.binary.pclntab import find_pclntab

    table = module.attempt("Go lines", lambda: find_pclntab(module.elf), None)
    for symbol in symbols:
        place = table and module.attempt("Go lines", partial(table.line, symbol.address), None)
        is_instance = "[" in symbol.name and "[...]" not in symbol.name
        if is_instance or (place and place[0] == "<autogenerated>"):
            yield symbol


def _unnamed(module: Module, pattern: str) -> Iterator[Symbol]:
    if pattern.startswith("sub_"):
        from dtl.symbols.functions import unnamed_functions

        fits = matcher(pattern)
        for function in unnamed_functions(module):
            if fits(function.name):
                yield Symbol(function.address, function.size, function.name, flags=DERIVED)


def function_names(module: Module, nodemangle: bool = False) -> list[str]:
    """Every name that a description can use, sorted. C++ overloads share one."""
    names = {name for name in module.functions.names if not is_part(name)}
    if not nodemangle:
        names = {spellings(name)[2] if name.startswith(MANGLED) else name for name in names}
    return sorted(names)
