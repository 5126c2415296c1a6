"""Help for someone whose description matched nothing, or less than they may think."""

from __future__ import annotations

from dtl.base.errors import did_you_mean
from dtl.providers.base import Description
from dtl.providers.pid.definitions import is_defined_without_symbol
from dtl.providers.pid.inlined import inlined_functions, is_quickly_read
from dtl.providers.pid.matching import ANY_ADDRESS, parse_offset
from dtl.providers.pid.names import find_symbols, function_names, is_glob, matcher, needs_quotes
from dtl.providers.pid.process import Process
from dtl.providers.pid.source_names import go_source_names, without_generics
from dtl.providers.pid.target import ENTRY, INLINE, RETURN, Knowledge, some

_NAMES = (ENTRY, RETURN, INLINE)


def _joined(*parts: str) -> str:
    return "; ".join(filter(None, parts))


def _as_written(name: str) -> str:
    return f'"{name}"' if needs_quotes(name) else name


def explain(knowledge: Knowledge, process: Process, description: Description) -> str:
    if not process.loaded:
        return process.why_empty()
    modules, name = process.modules(description.module), description.name
    if not modules:
        known = [module.name for module in process.loaded]
        short = [each.partition(".")[0] for each in known]
        return _joined(
            f"process {process.pid} has no module '{description.module}'",
            did_you_mean(description.module, known + short) or f"it has {', '.join(known[:12])}",
            "use -Z for one that is loaded later",
        )
    if not any(module.open_path for module in modules):
        return "the vDSO has no file, so it cannot be probed; the profile provider can sample it"
    if not is_glob(name) and name not in _NAMES and parse_offset(name) is None:
        return _joined(
            f"a pid probe's name is {', '.join(_NAMES)} or a hexadecimal offset, not '{name}'",
            did_you_mean(name, _NAMES),
        )
    if description.function == ANY_ADDRESS:
        return (
            f"{name} is not an instruction that can be probed in {some([m.name for m in modules])}"
        )
    if name == INLINE:
        if any(module.dwarf_file for module in modules):
            return "the debug information shows no inlined copies of such a function"
        return f"{some([m.name for m in modules])} has no debug information, which inline needs"
    return _explain_function(knowledge, process, description)


def _explain_function(knowledge: Knowledge, process: Process, description: Description) -> str:
    modules, pattern = process.modules(description.module), description.function
    homes = [module for module in process.loaded if find_symbols(module, pattern)]
    if here := [module for module in homes if module in modules and module.open_path]:
        return (
            f"{here[0].name} has that function, but no probe '{description.name}' can be put in it"
        )
    missing = f"no function '{pattern}' in {some([module.name for module in modules])}"
    if homes and homes[0].open_path:
        return f"{missing}; did you mean {description._replace(module=homes[0].name)}?"
    if not is_glob(pattern) and any(
        inlined_functions(m, pattern) for m in modules if is_quickly_read(m)
    ):
        return f"{missing}: it is always inlined; did you mean {description._replace(name=INLINE)}?"
    if not is_glob(pattern) and any(is_defined_without_symbol(m, pattern) for m in modules):
        return (
            f"{missing}: the source defines it, but the compiler or the linker has removed it, or "
            "merged it with an identical function"
        )
    bare, _, version = pattern.partition("@")
    if versions := [s.version for m in modules for s in find_symbols(m, bare) if version]:
        return (
            f"{missing}; the versions of {bare} are {', '.join(filter(None, versions)) or 'none'}"
        )
    names = [n for m in modules for n in function_names(m, knowledge.context.options.nodemangle)]
    names = [go_source_names(n)[0] if "." in n else without_generics(n) for n in names]
    is_member = matcher(f"*[:./]{pattern}")
    members = [name for name in names if is_member(name) or is_member(go_source_names(name)[1])]
    if members:
        return f"{missing}; did you mean {_as_written(members[0])}?"
    plain = (go_source_names(name)[1] for name in names)
    similar = (_as_written(n) for n in plain if abs(len(n) - len(pattern)) < 8)
    if near := did_you_mean(pattern, similar):
        return f"{missing}; {near}"
    stripped = any(not m.section(".symtab") and not m.debug_file for m in modules)
    return _joined(missing, "without symbols, 'sub_*' lists a module's functions" * stripped)
