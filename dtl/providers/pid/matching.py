"""From a description to the probes of one process."""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Iterator, Sequence

from dtl.abi.scope import Scope
from dtl.base.errors import DtlError
from dtl.base.tuples import NamedTuple
from dtl.binary.module import Module
from dtl.binary.symtab import DERIVED, Symbol, is_part
from dtl.providers.base import Description, Probe
from dtl.providers.by_file import provider_of
from dtl.providers.pid.names import is_glob, matcher, shown
from dtl.providers.pid.process import Process, Spot
from dtl.providers.pid.target import ENTRY, INLINE, RETURN, Knowledge, Place, some

ANY_ADDRESS = "-"
_MOST_CODE = 4 << 20  # about a million instructions


class Found(NamedTuple):
    """A function that a description names."""

    place: Place
    symbol: Symbol
    name: str  # as its probes show it


def parse_offset(name: str) -> int | None:
    return int(name, 16) if re.fullmatch(r"(0[xX])?[0-9a-fA-F]{1,16}", name) else None


class Matcher:
    """`titles` lasts for the session: a function keeps the name by which it was first found,
    so that two names for one address make one probe."""

    def __init__(
        self,
        knowledge: Knowledge,
        process: Process,
        description: Description,
        titles: dict[Place, str],
    ) -> None:
        self._knowledge, self._process, self._titles = knowledge, process, titles
        self._description, self._context = description, knowledge.context
        self._bindings = knowledge.bindings(process)
        self._modules = process.modules(description.module)
        self._skipped: list[str] = []
        self._doubtful: list[str] = []

    def probes(self) -> list[Probe]:
        description = self._description
        if description.function == ANY_ADDRESS:
            found = list(self._at_address())
        elif description.name == INLINE:
            found = list(self._inlined())
        elif (offset := parse_offset(description.name)) is not None:
            found = self._at_offset(self.functions(), offset)
        else:
            found = list(self._by_name(self.functions()))
        if self._skipped:
            self._context.warn(
                f"skipped {len(self._skipped)} instruction(s) that the kernel cannot probe safely: "
                + some(self._skipped)
            )
        if self._doubtful:
            self._context.warn(
                f"skipped {some(self._doubtful)}: nothing in the code confirms that a function "
                "starts where the table says, and a breakpoint there could harm the target"
            )
        return found

    def _probe(self, place: Place, function: str, name: str) -> Probe:
        pid = self._process.pid
        return Probe(
            provider_of("pid", pid), place.module.name, function, name, place, Scope.of_process(pid)
        )

    # Functions

    def functions(self) -> list[Found]:
        found: list[Found] = []
        claimed: set[Spot] = set()
        pattern = self._description.function
        for module in self._modules:
            symbols = self._knowledge.symbols(module, pattern) if module.open_path else ()
            # An IFUNC's name, which people know, goes before that of its implementation.
            for symbol in sorted(symbols, key=lambda symbol: not symbol.ifunc):
                for place in self._claim(module, symbol, claimed):
                    title = shown(symbol.name, self._context.options.nodemangle)
                    found.append(Found(place, symbol, self._titles.setdefault(place, title)))
            if symbols and not is_glob(pattern):
                self._remark(module, symbols)
        return found

    def _claim(self, module: Module, symbol: Symbol, claimed: set[Spot]) -> list[Place]:
        """The code that a symbol stands for, less what another name has been given."""
        spot = Spot(module, symbol.address)
        if not symbol.ifunc:
            code = self._knowledge.of(module).code
            if symbol.flags & DERIVED and code.is_doubtful(spot.address):
                self._doubtful.append(f"{module.name}`{symbol.name}")
                return []
            fresh = spot not in claimed and (
                module.is_code(spot.address) if symbol.size else code.is_entry(spot.address)
            )
            claimed.add(spot)
            return [Place(module, (spot.address,))] if fresh else []
        homes: dict[Module, list[int]] = {}
        for each in self._bindings.of_ifunc(spot):
            known = self._knowledge.of(each.module).code.is_entry(each.address)
            if known and each.module.open_path and each not in claimed:
                claimed.add(each)
                homes.setdefault(each.module, []).append(each.address)
        return [Place(home, tuple(addresses)) for home, addresses in homes.items()]

    def _remark(self, module: Module, symbols: Sequence[Symbol]) -> None:
        """Says what would surprise someone who asked for this function by name."""
        description, warn = self._description, self._context.warn
        for symbol in symbols:
            exporter = self._process.exporter(symbol.name) if symbol.exported else None
            if exporter and exporter not in self._modules:
                instead = description._replace(module=exporter.name)
                warn(
                    f"{module.name}`{symbol.name} is interposed by {exporter.name}, which gets "
                    f"its calls; the probe that will fire is {instead}"
                )
            if symbol.ifunc:
                self._remark_on_ifunc(module, symbol)

    def _remark_on_ifunc(self, module: Module, symbol: Symbol) -> None:
        name, warn = f"{module.name}`{symbol.name}", self._context.warn
        chosen = self._bindings.of_ifunc(Spot(module, symbol.address))
        if not chosen:
            warn(f"{name} is an IFUNC, and dtl cannot tell which implementation it will choose")
        elif not chosen[0].module.open_path:
            warn(f"{name} is an IFUNC that resolves into the vDSO, which cannot be probed")
        elif sharers := [
            other.name
            for other in module.functions
            if other.address != symbol.address
            and any(each.ifunc for each in other.symbols)
            and set(chosen) & set(self._bindings.of_ifunc(Spot(module, other.address)))
        ]:
            warn(f"{name} shares its implementation with {some(sharers)}, whose calls fire too")

    # Names

    def _by_name(self, functions: Sequence[Found]) -> Iterator[Probe]:
        pattern = self._description.name
        fits = matcher(pattern)
        names = [name for name in (ENTRY, RETURN) if fits(name)]
        offsets = is_glob(pattern) and re.fullmatch(r"(?:[0-9a-f*?]|\[.*?\])*", pattern)
        if offsets:
            self._refuse_too_much(functions)
        for place, symbol, title in functions:
            if not is_part(symbol.name):  # nothing calls one
                yield from (self._probe(place, title, name) for name in names)
            for entry in place.addresses if offsets else ():
                good, bad = self._knowledge.of(place.module).offsets(entry)
                self._skipped += [f"{title}+{each:#x}" for each in bad if fits(f"{each:x}")]
                for offset in good:
                    if fits(name := f"{offset:x}"):
                        yield self._probe(Place(place.module, (entry + offset,)), title, name)

    def _refuse_too_much(self, functions: Sequence[Found]) -> None:
        """Decoding it all would take minutes, only to find more probes than can be enabled."""
        extents = (
            self._knowledge.of(p.module).code.function(p.addresses[0]) for p, _, _ in functions
        )
        size = sum(each.size for each in extents if each)
        if size > _MOST_CODE:
            instead = self._description._replace(name=ENTRY)
            raise DtlError(
                f"'{self._description}' asks for every instruction in {size >> 20} MiB of code, "
                f"and the limit is {_MOST_CODE >> 20} MiB; did you mean {instead}?"
            )

    def _at_offset(self, functions: Sequence[Found], offset: int) -> list[Probe]:
        found, refusals = [], []
        for place, _, title in functions:
            for entry in place.addresses:
                if refusal := self._check(place.module, entry, offset, title, base=0):
                    refusals.append(refusal)
                elif offset in self._knowledge.of(place.module).offsets(entry)[0]:
                    site = Place(place.module, (entry + offset,))
                    found.append(self._probe(site, title, f"{offset:x}"))
        if refusals and not found and not is_glob(self._description.function):
            raise DtlError(refusals[0])
        return found

    def _check(self, module: Module, entry: int, offset: int, title: str, base: int) -> str:
        """Why an offset is no instruction, with offsets counted from `base`; or ""."""
        analysis = self._knowledge.of(module)
        good, bad = analysis.offsets(entry)
        if offset in bad:
            self._skipped.append(f"{title}+{offset:#x}")
        if offset in good or offset in bad:
            return ""
        function = analysis.code.function(entry)
        inside = function is not None and entry + offset < function.end
        at = bisect(good, offset)
        nearest = " and ".join(f"{base + each:x}" for each in good[max(at - 1, 0) : at + 1])
        return (
            f"{'address' if base else 'offset'} {base + offset:x} is "
            f"{'not the start of an instruction in' if inside else 'past the end of'} "
            f"{module.name}`{title}" + (f"; the nearest valid: {nearest}" if nearest else "")
        )

    def _at_address(self) -> Iterator[Probe]:
        """An address as a frame prints it, which is the file's; failing that, the process's."""
        given = parse_offset(self._description.name)
        if given is None:
            raise DtlError("a function of '-' takes a hexadecimal address as the probe's name")
        refusals, matched = [], False
        for module in self._modules:
            address = given if module.is_code(given) else given - self._process.loaded[module].bias
            if not module.open_path or not module.is_code(address):
                continue
            analysis = self._knowledge.of(module)
            function = analysis.code.function(address)
            if function is None:
                refusals.append(f"no function of {module.name} is known to hold {given:x}")
                continue
            entry, offset = function.address, address - function.address
            if refusal := self._check(module, entry, offset, function.name, given - offset):
                refusals.append(refusal)
            elif offset in analysis.offsets(entry)[0]:
                matched = True
                yield self._probe(Place(module, (address,)), ANY_ADDRESS, f"{given:x}")
        if refusals and not matched:
            raise DtlError(refusals[0])

    def _inlined(self) -> Iterator[Probe]:
        from dtl.providers.pid.inlined import inlined_functions

        for module in self._modules:
            analysis = self._knowledge.of(module)
            for name, addresses in inlined_functions(module, self._description.function).items():
                title = shown(name, self._context.options.nodemangle)
                good = tuple(each for each in addresses if analysis.can_probe(each))
                self._skipped += [f"{title} at {a:#x}" for a in addresses if a not in good]
                if good:
                    yield self._probe(Place(module, good, name), title, INLINE)
