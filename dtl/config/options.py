"""The options that `-x`, `#pragma D option` and `setopt()` set."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from dtl.base.errors import DtlError, did_you_mean
from dtl.base.tuples import NamedTuple

KIB = 1024
MIB = 1024 * KIB

_STABILITY = "(internal|private|obsolete|external|unstable|evolving|stable|standard)"
ATTRIBUTES = f"(?i:{_STABILITY}(/{_STABILITY}(/(unknown|cpu|platform|group|isa|common))?)?)"
VERSION = r"[12]\.[0-9]{1,3}(\.[0-9]{1,3})?"

_SECOND = 1_000_000_000
_TIME_UNITS = {
    name: nanoseconds
    for names, nanoseconds in (
        ("ns nsec", 1),
        ("us usec", 1_000),
        ("ms msec", 1_000_000),
        ("s sec", _SECOND),
        ("m min", 60 * _SECOND),
        ("h hour", 3600 * _SECOND),
        ("d day", 86400 * _SECOND),
    )
    for name in names.split()
}


class OptionError(DtlError):
    """An option that does not exist, or a value that it cannot take."""


class Options(NamedTuple):
    """Every option that has an effect. docs/options.md says what each one does."""

    aggsize: int = 0  # 0: a number of rows, as memory allows
    aggskipzero: bool = False
    aggsortkey: bool = False
    aggsortkeypos: int = 0
    aggsortpos: int = 0
    aggsortrev: bool = False
    argref: bool = False
    budget: float = 0  # percent of a CPU; 0: no limit
    bufpolicy: str = "switch"
    bufsize: int = 0  # 0: chosen to suit the script
    cpp: bool = False
    cppargs: tuple[str, ...] = ()
    cpppath: str = "cpp"
    debugdir: tuple[str, ...] = ()
    defaultargs: bool = False
    destructive: bool = False
    dynvarsize: int = 128 * MIB
    empty: bool = False
    errtags: bool = False
    flowindent: bool = False
    follow: bool = False
    hits: bool = False
    jstackframes: int = 0  # 0 stands for ustackframes
    lines: bool = False
    maxloops: int = 10_000
    maxseries: int = 10_000
    maxstacks: int = 262_144
    nodemangle: bool = False
    noguard: bool = False
    nolazy: bool = False
    nomulti: bool = False
    noslide: bool = False
    nspec: int = 1024
    percentiles: bool = False
    printdepth: int = 4
    printlength: int = 32
    printsize: int = 16 * KIB
    quiet: bool = False
    rawbytes: bool = False
    rawstacks: bool = False
    scratchsize: int = 4 * KIB
    specsize: int = 32 * KIB
    stackframes: int = 100
    stackindent: int = 14
    stats: bool = False
    stdc: str = "a"
    strsize: int = 256
    switchrate: int = 20_000_000
    timeline: bool = False
    uretprobes: bool = False
    ustackframes: int = 100
    zdefs: bool = False

    def set(self, name: str, value: str | None = None) -> Options:
        """These options with one changed, from its text as the user wrote it."""
        if name == "cppargs" and value:
            return self._replace(cppargs=(*self.cppargs, *value.split()))
        if name in _CPP_FLAGS:
            name, value = "cppargs", value and _CPP_FLAGS[name] + value
        if name not in NAMES:
            hint = did_you_mean(name, NAMES)
            raise OptionError(f"there is no option '{name}'" + (f"; {hint}" if hint else ""))
        try:
            if name in IGNORED:
                _check_ignored(name, value)
                return self
            changes: dict[str, Any] = {name: _parse(name, getattr(self, name), value)}
        except ValueError as error:
            raise OptionError(f"option '{name}' {error}") from None
        return self._replace(**changes)


_CPP_FLAGS = {"define": "-D", "undef": "-U", "incdir": "-I"}


def parse_period(text: str) -> int:
    """Nanoseconds between events, from a rate (`97`, `97hz`) or an interval (`10ms`)."""
    found = re.fullmatch(r"([0-9]{1,20})([a-z]*)", text.lower())
    if not found or not int(found[1]) or found[2] not in ("", "hz", *_TIME_UNITS):
        raise ValueError(f"takes a rate such as 10hz or an interval such as 5ms, not '{text}'")
    number, unit = int(found[1]), found[2]
    return number * _TIME_UNITS[unit] if unit in _TIME_UNITS else _SECOND // number


def parse_duration(text: str) -> float:
    """Seconds, from `10s`, `500ms`, `1.5m` or a plain number of them."""
    found = re.fullmatch(r"([0-9]{1,12}\.?[0-9]{0,12}|\.[0-9]{1,12})([a-z]*)", text.lower())
    if not found or not float(found[1]) or (found[2] or "s") not in _TIME_UNITS:
        raise ValueError(f"takes a number of seconds, or a time such as 500ms or 2m, not '{text}'")
    return float(found[1]) * _TIME_UNITS[found[2] or "s"] / _SECOND


def _rate(text: str) -> int:
    """To DTrace, 0 is its default."""
    return Options().switchrate if re.fullmatch("0+(hz)?", text.lower()) else parse_period(text)


def _size(text: str) -> int:
    found = re.fullmatch(r"(0x[0-9a-f]{1,16}|[0-9]{1,20})([kmgt]?)b?", text.lower())
    if not found:
        raise ValueError(f"takes a number such as 512, 64k or 4m, not '{text}'")
    number = int(found[1], 16 if found[1].startswith("0x") else 10)
    return number << 10 * " kmgt".index(found[2] or " ")


def _percentage(text: str) -> float:
    if text == "none":
        return 0
    found = re.fullmatch(r"([0-9]{1,5}(\.[0-9]{1,4})?)%?", text)
    if not found or not 0.01 <= float(found[1]) <= 10_000:
        raise ValueError(f"takes a share of one CPU, from 0.01% to 10000%, not '{text}'")
    return float(found[1])


def _flag(text: str | None) -> bool:
    if text is None or text.lower() in ("1", "yes", "true", "on", "set", "enable", "enabled"):
        return True
    if text.lower() in ("0", "no", "false", "off", "unset", "disable", "disabled"):
        return False
    if text.isascii() and text.isdigit():
        return bool(text.strip("0"))
    raise ValueError(f"is on or off, not '{text}'")


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"is {', '.join(choices[:-1])} or {choices[-1]}, not '{text}'")
        return text

    return parse


_PARSERS: Mapping[str, Callable[[str], object]] = {
    "budget": _percentage,
    "bufpolicy": _one_of("switch", "fill", "ring"),
    "jstackframes": _size,
    "printsize": _size,
    "stdc": _one_of("a", "c", "s", "t"),
    "cpppath": str,
    "switchrate": _rate,
}
_RANGES = {
    "aggsize": (1, 8192 * MIB),
    "bufsize": (1, 1024 * MIB),
    "dynvarsize": (1, 8192 * MIB),
    "maxloops": (1, MIB),
    "maxseries": (1, 1 << 24),
    "maxstacks": (1, 1 << 26),
    "nspec": (0, 1 << 20),
    "printdepth": (0, 16),
    "printlength": (1, 4096),
    "scratchsize": (0, MIB),
    "specsize": (0, 16 * MIB),
    "stackframes": (1, 1024),
    "stackindent": (0, 256),
    "strsize": (1, 32 * KIB),
    "ustackframes": (1, 1024),
}


def _parse(name: str, current: object, text: str | None) -> object:
    if isinstance(current, bool):
        return _flag(text)
    if not text:
        raise ValueError(f"needs a value, as in {name}=VALUE")
    if isinstance(current, tuple):
        return (*current, text)
    if name in _PARSERS:
        return _PARSERS[name](text)
    low, high = _RANGES.get(name, (0, 1 << 31))
    if not low <= (number := _size(text)) <= high:
        raise ValueError(f"must be from {low} to {high}, not {text}")
    return number


def _check_ignored(name: str, text: str | None) -> None:
    """A wrong value is a mistake in the script even where a right one would change nothing."""
    form = IGNORED[name]
    if form is _flag:
        _flag(text)
    elif not text:
        raise ValueError(f"needs a value, as in {name}=VALUE")
    elif callable(form):
        form(text)
    elif not re.fullmatch(form, text):
        raise ValueError(f"cannot be '{text}'")


_IGNORED_BY_FORM: Mapping[str, Callable[[str], object] | str] = {
    "agghist aggpack aggpercpu aggzoom bpflog core cpphdrs debug debugassert droptags grabanon "
    "kdefs knodefs lazyload linknommap nolibs noresolve pspec quietresize strip temporal udefs "
    "unodefs verbose": _flag,
    "bpflogsize cpu disasm iregs jstackstrsize maxframes pcapsize pgmax preallocate "
    "tree tregs useruid": _size,
    "aggrate cleanrate statusrate": _rate,
    "btfpath ctfpath ctypes dofstashpath dtypes ldpath libdir lockmem modpath procfspath "
    "syslibdir sysslice": ".*",
    "amin": ATTRIBUTES,
    "bufresize": "auto|manual",
    "encoding": "ascii|utf8",
    "evaltime": "exec|preinit|postinit|main",
    "late": "dynamic|static",
    "linkmode": "kernel|primary|dynamic|static",
    "linktype": "elf|dof",
    "version": VERSION,
}
IGNORED = {name: form for names, form in _IGNORED_BY_FORM.items() for name in names.split()}
"""DTrace's options that mean nothing here. Scripts that set them still run."""

NAMES = frozenset((*Options._fields, *IGNORED, *_CPP_FLAGS))


OUTPUT_OPTIONS = (
    "aggskipzero",
    "aggsortkey",
    "aggsortkeypos",
    "aggsortpos",
    "aggsortrev",
    "flowindent",
    "percentiles",
    "quiet",
    "rawbytes",
    "stackindent",
    "switchrate",
)
"""What setopt() can change. The other options are built into the programs."""
