"""The running kernel's symbols."""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import cache, cached_property
from typing import NamedTuple

from dtl.frames import Image, ImageKind, Location

KERNEL = "vmlinux"

_ADDRESS_DIGITS = 16
_CODE = b"tTwW"
_SECTION_MARK = re.compile(rb"_[se](init)?text$|_text$|__\w+_(start|end)$")
_LONGEST_FUNCTION = 1 << 18  # the list has no sizes, and there are gaps between modules


class KernelSymbol(NamedTuple):
    address: int
    name: str
    module: str


class KernelSymbols:
    """The lines of /proc/kallsyms. Addresses have one width, so lines sort as addresses do."""

    def __init__(self, text: bytes) -> None:
        self._text = text

    @cached_property
    def _lines(self) -> list[bytes]:
        return sorted(self._text.splitlines())

    @property
    def hidden(self) -> bool:
        """Whether the kernel withholds the addresses, as it does without CAP_SYSLOG."""
        return not self._lines or not int(self._lines[-1][:_ADDRESS_DIGITS], 16)

    def covering(self, address: int) -> KernelSymbol | None:
        """The function that an address lies in."""
        end = bisect_right(self._lines, b"%016x~" % address)
        if not end:
            return None
        digits = self._lines[end - 1][:_ADDRESS_DIGITS]
        start = int(digits, 16)
        if address - start >= _LONGEST_FUNCTION:
            return None
        for line in self._lines[bisect_right(self._lines, digits) : end]:
            _, kind, name, *module = line.split()
            if kind in _CODE and not _SECTION_MARK.match(name):
                owner = module[0].strip(b"[]").decode() if module else KERNEL
                return KernelSymbol(start, name.decode(errors="replace"), owner)
        return None

    def address_of(self, name: str) -> int | None:
        found = re.search(rb" %s[\n\t]" % re.escape(name.encode()), self._text)
        if not found:
            return None
        start = self._text.rfind(b"\n", 0, found.start()) + 1
        return int(self._text[start : start + _ADDRESS_DIGITS], 16) or None


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


@cache
def kernel_symbols() -> KernelSymbols:
    return KernelSymbols(_read("/proc/kallsyms"))


@cache
def kernel_image(module: str = KERNEL) -> Image:
    """The kernel moves at each boot, so its addresses mean something only with the boot's id."""
    boot = _read("/proc/sys/kernel/random/boot_id").decode().strip()
    return Image(ImageKind.KERNEL, module, key=boot)


def kernel_location(address: int, exact: bool = True) -> Location | None:
    """None for an address that is not the kernel's."""
    if not address >> 63:
        return None
    symbol = kernel_symbols().covering(address - (not exact))
    return Location(kernel_image(symbol.module if symbol else KERNEL), address, exact)
