"""Code addresses and stacks: as the kernel reports them, and once they are named."""

from __future__ import annotations

from enum import StrEnum

from dtl.base.tuples import NamedTuple


class ImageKind(StrEnum):
    FILE = "file"
    VDSO = "vdso"
    ANONYMOUS = "anonymous"
    KERNEL = "kernel"


class Image(NamedTuple):
    """What identifies a body of code, also after its process is gone or on another machine."""

    kind: ImageKind
    name: str  # as printed: the soname, or the file's base name
    path: str = ""  # as the target saw it
    build_id: str = ""  # hexadecimal
    key: str = ""  # tells apart two images that agree in all the rest
    pid: int = 0  # the owner of anonymous code, whose perf map names it


class Location(NamedTuple):
    """An address as the image's own file has it; in anonymous and kernel code, as it ran."""

    image: Image
    address: int
    exact: bool = True  # False for a return address, which is looked up at minus one
    guessed: bool = False  # found by a method that can be wrong


class RuntimeFrame(NamedTuple):
    """A frame of Python, Java or the like. It is named at once, since no file holds its name."""

    runtime: str
    function: str | None = None  # None for one or more frames that could not be had or named
    file: str | None = None
    line: int | None = None
    inlined: bool = False  # into the next frame
    approximate: bool = False  # as in Frame


class RawStack(NamedTuple):
    """The real frames of one walk, innermost first. The native ones have no names yet."""

    locations: tuple[Location | RuntimeFrame, ...]
    end: str = ""  # why the walk stopped early; "" when it reached the outermost frame


class SymbolStyle(StrEnum):
    FUNCTION = "function"  # ufunc, usym, func, sym: module`function
    MODULE = "module"  # umod, mod
    ADDRESS = "address"  # uaddr, %a, %A: module`function+offset


class RawSymbol(NamedTuple):
    """One address that is yet to be named. With no location, it lay in no mapped code."""

    style: SymbolStyle
    location: Location | None
    address: int  # as the script gave it


class FrameKind(StrEnum):
    REAL = "real"
    GUESSED = "guessed"
    INLINED = "inlined"
    TAIL_CALL = "tail-call"
    UNKNOWN_TAIL_CALLS = "unknown-tail-calls"
    UNKNOWN = "unknown"  # frames of a runtime
    END = "end"


_MARKS = {
    FrameKind.GUESSED: " [guessed]",
    FrameKind.INLINED: " [inlined]",
    FrameKind.TAIL_CALL: " [tail call]",
}


class Frame(NamedTuple):
    """One line of a printed stack. `str(frame)` is that line."""

    kind: FrameKind
    module: str = ""
    address: int = 0
    function: str | None = None
    offset: int | None = None  # from the function's start; an inlined frame has none
    file: str | None = None
    line: int | None = None
    image: Image | None = None
    reason: str = ""  # of an END frame
    runtime: str | None = None  # None for a native frame. A runtime's has no address or offset.
    approximate: bool = False  # its line, and the frame itself if inlined, are a nearby address's

    @property
    def name(self) -> str:
        """module`function, or module`address where no symbol covers the address."""
        return f"{self.module}`{self.function or hex(self.address)}"

    def __str__(self) -> str:
        if self.kind is FrameKind.END:
            return f"[stack ends: {self.reason}]"
        if self.kind is FrameKind.UNKNOWN_TAIL_CALLS:
            return "[tail calls: unknown]"
        if self.kind is FrameKind.UNKNOWN:
            return f"[{self.runtime}: unknown]"
        if self.runtime:
            line = "" if self.line is None else f":{self.line}"
            marks = _MARKS.get(self.kind, "") + " [approximate]" * self.approximate
            return f"{self.name}{line} [{self.runtime}]{marks}"
        offset = f"+{self.offset:#x}" if self.function and self.offset else ""
        place = f" {self.file}:{self.line}" if self.file else ""
        return f"{self.name}{offset}{_MARKS.get(self.kind, '')}{place}"


class Stack(tuple[Frame, ...]):
    """Frames, innermost first. Its own type, so that a value says that it is a stack."""

    __slots__ = ()
