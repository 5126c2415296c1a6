"""Names for stacks and addresses, with the frames that the compiler removed put back."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence, Set
from itertools import chain, filterfalse, tee
from typing import Protocol

from dtl.base.errors import Warn
from dtl.binary.module import Module
from dtl.binary.modules import Modules
from dtl.binary.symtab import Function
from dtl.config.options import Options
from dtl.model.frames import (
    Frame,
    FrameKind,
    Image,
    Location,
    RawStack,
    RawSymbol,
    RuntimeFrame,
    Stack,
    SymbolStyle,
)
from dtl.symbols.functions import function_to_name
from dtl.symbols.namer import Namer, plain_frame, spell
from dtl.symbols.routes import Step
from dtl.symbols.sandbox import DEMANGLER
from dtl.symbols.tail_calls import missing_calls

_MAX_REMEMBERED = 1 << 20
_FEW_CALLS, _RARE_TO_STEADY = 4096, 4
_MANY_ADDRESSES = 8
_UNKNOWN = Frame(FrameKind.UNKNOWN_TAIL_CALLS)


class Packer(Protocol):
    def pack(self, frames: Sequence[Frame], /) -> str:
        """A character for each."""


class Symbolizer:
    """Stacks share most of their frames, so each address and each call is worked out once."""

    def __init__(self, modules: Modules, options: Options, warn: Warn) -> None:
        self._modules, self._options, self._warn = modules, options, warn
        self._namers: dict[Module, Namer] = {}
        self._by_location: dict[Location, list[Frame]] = {}
        self._by_call: dict[tuple[Location, Location | None], list[Frame]] = {}
        # The same, by the very objects, which the keys above keep alive. A place is slow to hash.
        self._by_ids: dict[tuple[int, int], list[Frame]] = {}
        self._met: set[int] = set()  # the ids of the callers among those
        self._pieces: dict[tuple[int, int], str] = {}  # and as the last packer has them
        self._packer: Packer | None = None
        self._in_steady_use = 0

    @property
    def options(self) -> Options:
        return self._options

    @options.setter
    def options(self, options: Options) -> None:
        if options != self._options:
            self._options = options
            self._forget()

    def prepare(self, stacks: Iterable[RawStack]) -> None:
        """For stacks that are about to be named, so that their DWARF is read side by side."""
        every = [raw.locations for raw in stacks]
        if self._met.issuperset(map(id, chain.from_iterable(every))):
            return
        keys, locations = tee(chain.from_iterable(every))
        by_image: dict[Image, set[int]] = {}
        for each in dict(zip(map(id, keys), locations, strict=True)).values():
            if isinstance(each, Location) and each not in self._by_location:
                by_image.setdefault(each.image, set()).add(each.address - (not each.exact))
        for image, addresses in by_image.items():
            if len(addresses) >= _MANY_ADDRESSES and (module := self._modules.of_image(image)):
                self._namer(module).prepare(addresses, self._options)

    def stack(self, raw: RawStack) -> Stack:
        ids = [*map(id, raw.locations)]
        try:
            calls = map(self._by_ids.__getitem__, zip(ids, [id(None), *ids], strict=False))
            frames = [*chain.from_iterable(calls)]
        except KeyError:
            frames = self._frames(raw)
        if raw.end:
            frames.append(Frame(FrameKind.END, reason=raw.end))
        return Stack(frames)

    def packed(self, raw: RawStack, packer: Packer) -> str:
        """`packer.pack` of the stack, put together from those of its calls."""
        if packer is not self._packer:
            self._packer, self._pieces = packer, {}
        ids = [*map(id, raw.locations)]
        callees = [id(None), *ids]
        try:
            if not raw.end:
                return "".join(map(self._pieces.__getitem__, zip(ids, callees, strict=False)))
        except KeyError:
            pass
        whole, calls = packer.pack(self.stack(raw)), [*zip(ids, callees, strict=False)]
        if not raw.end and all(map(self._by_ids.__contains__, calls)):
            fresh = filterfalse(self._pieces.__contains__, calls)
            self._pieces.update([(call, packer.pack(self._by_ids[call])) for call in fresh])
        return whole

    def _frames(self, raw: RawStack) -> list[Frame]:
        frames: list[Frame] = []
        callee = None
        for location in raw.locations:
            if isinstance(location, RuntimeFrame):
                # It stands for a native frame that is not known, so no tail call can be worked out.
                frames.append(_runtime_frame(location))
                callee = None
                continue
            frames += self._by_call.get((location, callee)) or self._call(location, callee)
            callee = location
        return frames

    def symbol(self, raw: RawSymbol) -> str:
        location = raw.location
        if location is None:
            return hex(raw.address)
        image, address = location.image, location.address
        if raw.style is SymbolStyle.MODULE:
            return image.name
        module = self._modules.of_image(image)
        function = self._function(module, image, address if location.exact else address - 1)
        if raw.style is SymbolStyle.FUNCTION:
            return (
                f"{image.name}`{spell(function.name, self._options) if function else hex(address)}"
            )
        if module and function and not function.symbols:
            function = None
        return str(plain_frame(FrameKind.REAL, image, address, function, self._options))

    def forget(self, modules: Set[Module]) -> None:
        """Drops what it has worked out for modules that are no longer needed."""
        _runtime_frame.cache_clear()
        self._shed()
        if not (gone := {each.image for each in modules if self._namers.pop(each, None)}):
            return
        self._by_location = {x: own for x, own in self._by_location.items() if x.image not in gone}
        self._by_call = {
            call: frames
            for call, frames in self._by_call.items()
            if not any(each and each.image in gone for each in call)
        }
        self._by_ids = {(id(at), id(callee)): x for (at, callee), x in self._by_call.items()}
        self._met, self._pieces = {caller for caller, _ in self._by_ids}, {}

    def close(self) -> None:
        if DEMANGLER.close():
            self._warn("some names could not be demangled within bounds, and were left as they are")

    def _shed(self) -> None:
        """A long trace goes on meeting rare addresses. Once they outnumber those in steady use, it
        starts afresh. What comes back by the next call shows how many those are."""
        self._in_steady_use = self._in_steady_use or len(self._by_call)
        if len(self._by_call) > max(_FEW_CALLS, _RARE_TO_STEADY * self._in_steady_use):
            self._in_steady_use = 0
            self._namers.clear()
            self._forget()

    def _forget(self) -> None:
        self._by_location.clear()
        self._by_ids.clear()
        self._met.clear()
        self._pieces.clear()
        self._by_call.clear()

    def _call(self, location: Location, callee: Location | None) -> list[Frame]:
        """The frames after the callee's, up to and with the caller's own."""
        if len(self._by_call) > _MAX_REMEMBERED:
            self._forget()
        module = self._modules.of_image(location.image)
        if module is None:  # not remembered, since a JIT compiler can name its code later
            return [self._fileless(location)]
        frames = self._by_location.get(location)
        if frames is None:
            frames = self._by_location[location] = self._namer(module).frames(
                _kind(location), location.image, location.address, location.exact, self._options
            )
        if callee and not location.exact and not self._options.rawstacks:
            steps = missing_calls(
                self._modules, lambda m: self._namer(m).transfers, location, callee
            )
            if steps:
                frames = [frame for step in reversed(steps) for frame in self._step(step)] + frames
        self._by_call[location, callee] = self._by_ids[id(location), id(callee)] = frames
        self._met.add(id(location))
        return frames

    def _step(self, step: Step) -> list[Frame]:
        module = step.node and self._modules.of_image(step.node.image)
        if not (step.node and module):
            return [_UNKNOWN]
        namer, (image, start) = self._namer(module), step.node
        if step.site:
            return namer.frames(FrameKind.TAIL_CALL, image, step.site, False, self._options)
        function = namer.symbol(start, True)
        return [plain_frame(FrameKind.TAIL_CALL, image, start, function, self._options)]

    def _fileless(self, location: Location) -> Frame:
        image, address, exact, _ = location
        function = self._function(None, image, address if exact else address - 1)
        return plain_frame(_kind(location), image, address, function, self._options)

    def _function(self, module: Module | None, image: Image, address: int) -> Function | None:
        if module:
            return function_to_name(module, address) or module.variables.covering(address)
        names = self._modules.names(image)
        return names.covering(address) if names else None

    def _namer(self, module: Module) -> Namer:
        if module not in self._namers:
            self._namers[module] = Namer(module, whole_units=self._options.nolazy)
        return self._namers[module]


@functools.lru_cache(maxsize=1 << 13)
def _runtime_frame(frame: RuntimeFrame) -> Frame:
    runtime, function, file, line, inlined, approximate = frame
    if not function:
        return Frame(FrameKind.UNKNOWN, runtime=runtime)
    kind = FrameKind.INLINED if inlined else FrameKind.REAL
    module = (file or "").rpartition("/")[2] or runtime
    named = Frame(kind, module, function=function, file=file, line=line, runtime=runtime)
    return named._replace(approximate=approximate)


def _kind(location: Location) -> FrameKind:
    return FrameKind.GUESSED if location.guessed else FrameKind.REAL
