"""What the third field of a watch probe stands for: a variable, a part of one, or an address."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from dtl.base.errors import DtlError, did_you_mean
from dtl.base.tuples import NamedTuple
from dtl.binary.module import Module
from dtl.binary.symtab import Symbol
from dtl.lang import types
from dtl.lang.types import Array, Integer, Pointer, Struct, Type
from dtl.providers.pid import variables
from dtl.providers.pid.names import matcher, shown, spellings
from dtl.providers.pid.process import Process

MOST_BYTES = 8

_NUMBER = r"(?:0[xX][0-9a-fA-F]{1,16}|[1-9][0-9]{0,18}|0)"
_STEP = re.compile(rf"\.(?P<member>[A-Za-z_]\w*)|\[(?P<index>{_NUMBER})\]|\+(?P<bytes>{_NUMBER})")
_SIZED = re.compile(rf"(.+)/({_NUMBER})")
_ADDRESS = re.compile(r"0[xX][0-9a-fA-F]{1,16}")
_USER_ADDRESSES = 1 << 56
_MOST_LISTED = 6


class Subject(NamedTuple):
    name: str
    address: int  # in the process
    size: int
    module: Module | None = None
    symbol: Symbol | None = None  # if it is all of one; its type is then looked up only if needed
    type: Type | None = None
    bits: tuple[int, int] = (0, 0)  # of a bit-field: its first bit, and its width

    def find_type(self) -> Type:
        found = _declared_type(self)
        if found and (self.bits[1] or found.size == self.size):
            return found
        return variables.BY_SIZE.get(self.size, types.UINT64)

    def is_signed(self) -> bool:
        """An integer in a wrapper, as in std::atomic, is as signed as the integer."""
        kind = self.find_type()
        if isinstance(kind, Struct) and (inner := _leaf(self, 0)) and inner.size == self.size:
            kind = inner.find_type()
        return isinstance(kind, Integer) and kind.signed


def find_subjects(process: Process, pattern: str, text: str) -> list[Subject]:
    """Raises DtlError for what is there, but cannot be watched."""
    modules = process.modules(pattern)
    sized = _SIZED.fullmatch(text)
    written, size = (sized[1], int(sized[2], 0)) if sized else (text, None)
    if size is not None and not 0 < size <= MOST_BYTES:
        raise DtlError(f"cannot watch {size} bytes: a debug register covers from 1 to {MOST_BYTES}")
    if _ADDRESS.fullmatch(written):
        found = _at_address(process, modules if pattern else (), int(written, 16), size)
        return [found] if modules else []
    if ("*" in text or "?" in text or not text) and not any(
        variables.named(m, text) for m in modules
    ):
        return [each for module in modules for each in _matching(process, module, text)]
    for module in modules:
        for name, steps in _readings(written):
            if symbols := variables.named(module, name):
                symbol = variables.only(symbols, f"{module.name}`{name}")
                return [_within(_whole(process, module, symbol), steps, size)]
    return []


def _readings(text: str) -> Iterator[tuple[str, str]]:
    """As a name and the steps into it, longest name first. Go's names have dots of their own."""
    yield text, ""
    for found in reversed(list(re.finditer(r"[.\[+]|->", text))):
        if found.start():
            yield text[: found.start()], text[found.start() :]


def _whole(process: Process, module: Module, symbol: Symbol) -> Subject:
    name = shown(symbol.name, False)
    if symbol.thread_local:
        raise DtlError(
            f"{name} is thread-local, so it has another address in each thread; to watch one "
            f"thread's, print &{module.name}`{name} there, and give that address"
        )
    address = process.address(variables.in_use(process, module, symbol))
    return Subject(name, address, symbol.size, module, symbol)


def _matching(process: Process, module: Module, pattern: str) -> Iterator[Subject]:
    fits, writable = matcher(pattern), [each for each in module.segments if each.writable]
    for variable in module.variables:
        for symbol in variable.symbols:
            can_change = any(0 <= symbol.address - s.address < s.memory_size for s in writable)
            is_small = 0 < symbol.size <= MOST_BYTES and not symbol.thread_local
            if can_change and is_small and any(map(fits, spellings(symbol.name))):
                yield _whole(process, module, symbol)
                break


def _within(whole: Subject, steps: str, size: int | None) -> Subject:
    found = whole
    while steps:
        step = _STEP.match(steps)
        if step is None:
            problem = _follows(found) if steps.startswith("->") else f"cannot read '{steps}'"
            raise DtlError(f"{problem}; a part of a variable is written as in a.b[2] or a+16")
        if step["bytes"]:
            found = _skip(found, int(step["bytes"], 0))
        else:
            found = _part(found, step["member"], int(step["index"] or "0", 0))
        steps = steps[step.end() :]
    if size is not None:
        return Subject(f"{found.name}/{size}", found.address, size, found.module)
    if not 0 < found.size <= MOST_BYTES:
        raise DtlError(_too_large(found))
    return found


def _follows(pointer: Subject) -> str:
    return f"a watchpoint stays at one address, and cannot follow the pointer {pointer.name}"


def _declared_type(subject: Subject) -> Type | None:
    if subject.type is None and subject.module and subject.symbol:
        return variables.declared_type(subject.module, subject.symbol)
    return subject.type


def _skip(whole: Subject, offset: int) -> Subject:
    if offset >= whole.size > 0:
        raise DtlError(f"{whole.name} has only {whole.size} bytes, so +{offset} lies outside it")
    found = _leaf(whole, offset) or _aligned(whole.address + offset, whole.size - offset)
    return found._replace(name=f"{whole.name}+{offset}", module=whole.module)


def _part(whole: Subject, member: str | None, index: int) -> Subject:
    kind, name = _declared_type(whole), whole.name + (f".{member}" if member else f"[{index}]")
    if kind is None:
        raise DtlError(
            f"there is no debug information to say where {name} lies; give an offset and a size, "
            f'as in "{whole.name}+8/4"'
        )
    if isinstance(kind, Pointer):
        raise DtlError(f"{_follows(whole)}; print the address that it holds, and watch that")
    if not member:
        if not isinstance(kind, Array):
            raise DtlError(f'{whole.name} is "{kind.name}", and not an array')
        if index >= kind.length > 0:
            raise DtlError(f"there is no {name}: the array has {kind.length} elements")
        size = kind.element.size
        return Subject(name, whole.address + index * size, size, whole.module, type=kind.element)
    found = kind.member(member) if isinstance(kind, Struct) else None
    if found is None:
        known = [each.name for each in kind.fields()] if isinstance(kind, Struct) else []
        hint = did_you_mean(member, known)
        raise DtlError(f'"{kind.name}" has no member {member}' + (hint and f"; {hint}"))
    bits = (found.bit_offset % 8, found.bits) if found.bits else (0, 0)
    size = -(-sum(bits) // 8) or found.type.size
    return Subject(name, whole.address + found.offset, size, whole.module, None, found.type, bits)


def _too_large(subject: Subject) -> str:
    name, kind = subject.name, _declared_type(subject)
    if not subject.size:
        return f'the size of {name} is not known; give it, as in "{name}/4"'
    if isinstance(kind, Struct) and kind.fields():
        members = [each.name for each in kind.fields()]
        listed = ", ".join(members[:_MOST_LISTED]) + ", ..." * (len(members) > _MOST_LISTED)
        advice = f"watch one of its members ({listed}), as in {name}.{members[0]}"
    elif isinstance(kind, Array):
        advice = f"watch one element, as in {name}[0]"
    else:
        advice = f'watch a part, as in "{name}+0/8"'
    return (
        f"{name} is too large to watch: it has {subject.size} bytes, and a debug register covers "
        f"at most {MOST_BYTES}; {advice}"
    )


def _leaf(whole: Subject, offset: int) -> Subject | None:
    """The scalar that starts at an offset, by the debug information."""
    kind, rest = _declared_type(whole), offset
    while isinstance(kind, Struct | Array) and kind.size:
        if isinstance(kind, Array):
            rest %= kind.element.size
            kind = kind.element
            continue
        holders = (m for m in kind.members if 0 <= rest - m.offset < m.type.size and not m.bits)
        if (member := next(holders, None)) is None:
            return None
        kind, rest = member.type, rest - member.offset
    if kind is None or rest or not 0 < kind.size <= MOST_BYTES:
        return None
    return Subject("", whole.address + offset, kind.size, type=kind)


def _aligned(address: int, room: int = 0) -> Subject:
    """As many bytes as one register can cover there, within the room if that is known."""
    sizes = (n for n in (8, 4, 2, 1) if not address % n and (room <= 0 or n <= room))
    return Subject("", address, next(sizes))


def _at_address(
    process: Process, named: Sequence[Module], address: int, size: int | None
) -> Subject:
    """With a module named, an address that its file has is taken as `nm` prints it."""
    name = hex(address) + (f"/{size}" if size else "")
    if home := next((module for module in named if _holds(module, address)), None):
        address += process.loaded[home].bias
    if not 0 < address < _USER_ADDRESSES - MOST_BYTES:
        raise DtlError(f"{name} is no address in a process; dtl watches only a process's memory")
    places = ((module, address - loaded.bias) for module, loaded in process.loaded.items())
    home, inside = next((place for place in places if _holds(*place)), (None, 0))
    found = _aligned(address)
    if home and (variable := home.variables.covering(inside)):
        symbol = variable.symbols[0]
        if not symbol.thread_local:
            offset = inside - symbol.address
            found = _skip(Subject("", address - offset, symbol.size, home, symbol), offset)
    if size and size != found.size:
        found = Subject("", address, size)
    return found._replace(name=name, module=home)


def _holds(module: Module, address: int) -> bool:
    return any(0 <= address - each.address < each.memory_size for each in module.segments)
