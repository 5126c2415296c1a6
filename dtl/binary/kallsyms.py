"""The running kernel's symbols."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache, cached_property

from dtl.binary.symtab import Function
from dtl.model.frames import Image, ImageKind

KERNEL = "vmlinux"

_ADDRESS_DIGITS = 16
_CODE = b"tTwW"
_SECTION_MARK = re.compile(rb"_[se](init)?text$|_text$|__\w+_(start|end)$")
_FUNCTION = re.compile(r"^(\w+) [tTwW] (?!__pfx_|__cfi_)(\S+)(?:\t\[(\w+)\])?", re.M | re.ASCII)
_LONGEST_FUNCTION = 1 << 18  # the list has no sizes, and there are gaps between modules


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
        return not self._lines or not self._address(-1)

    def covering(self, address: int) -> Function | None:
        """The function that an address lies in."""
        end = self._after(address)
        if not end:
            return None
        start = self._address(end - 1)
        following = self._address(end) if end < len(self._lines) else 1 << 64
        size = min(following - start, _LONGEST_FUNCTION)
        for line in self._lines[self._after(start - 1) : end] if address < start + size else ():
            _, kind, name, *_ = line.split()
            if kind in _CODE and not _SECTION_MARK.match(name):
                return Function(start, size, name.decode(errors="replace"))
        return None

    def module_at(self, address: int) -> str:
        module = self._lines[self._after(address) - 1].split()[3:] if self.covering(address) else []
        return module[0].strip(b"[]").decode(errors="replace") if module else KERNEL

    def _after(self, address: int) -> int:
        return bisect_right(self._lines, b"%016x~" % address)

    def _address(self, line: int) -> int:
        return int(self._lines[line][:_ADDRESS_DIGITS], 16)

    def address_of(self, name: str) -> int | None:
        return next(self._addresses(re.escape(name)), 0) or None

    @cached_property
    def functions(self) -> dict[str, dict[str, list[int]]]:
        """By module and name, the addresses of all the functions that have it. They may be 0."""
        found: dict[str, dict[str, list[int]]] = {}
        for address, name, module in _FUNCTION.findall(self._text.decode(errors="replace")):
            found.setdefault(module or KERNEL, {}).setdefault(name, []).append(int(address, 16))
        return found

    @cached_property
    def boot_code(self) -> range:
        """The addresses of the code that is freed once the kernel has started."""
        return range(self.address_of("_sinittext") or 0, self.address_of("_einittext") or 0)

    def matching(self, pattern: str) -> list[Function]:
        """The functions whose names match a regular expression."""
        return [found for at in self._addresses(pattern) if at and (found := self.covering(at))]

    def _addresses(self, pattern: str) -> Iterator[int]:
        for found in re.finditer(rb" %s[\n\t]" % pattern.encode(), self._text):
            start = self._text.rfind(b"\n", 0, found.start()) + 1
            yield int(self._text[start : start + _ADDRESS_DIGITS], 16)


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
def kernel_image(module: str) -> Image:
    """The kernel moves at each boot, so its addresses mean something only with the boot's id."""
    boot = _read("/proc/sys/kernel/random/boot_id").decode().strip()
    return Image(ImageKind.KERNEL, module, key=boot)
