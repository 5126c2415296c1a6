"""C++ and Rust names as people write them."""

from __future__ import annotations

import re
from functools import lru_cache

from dtl.symbols.sandbox import DEMANGLER

_PREFIXES = ("_Z", "_R")
_MAX_MANGLED = 16384
# A reference to an earlier part can double the result, and nesting takes the demangler's stack.
_SAFE_LENGTH, _SAFE_REFERENCES = 512, 14
_REFERENCE = r"[ST](?:L\d+_)?[0-9A-Z]*_|Dp"
_RUST_REFERENCE = r"B[0-9a-zA-Z]*_"
_RUST_LEGACY = r"_ZN(.+)17h[0-9a-f]{16}E(\..*)?"
_RUST_ESCAPES = dict(zip("SP BP RF LT GT LP RP C".split(), "@*&<>(),", strict=True))  # noqa: SIM905
_OPERATOR = r"\boperator(?:\(\)|\[\]|<=>|<<=?(?=[(<])|>>=?|->\*?|[<>]=?)"


@lru_cache(maxsize=1 << 16)
def demangle(name: str) -> str:
    """Unchanged if it is not mangled, or is mangled beyond reason."""
    if not name.startswith(_PREFIXES) or len(name) > _MAX_MANGLED or not name.isascii():
        return name
    mangled, at, suffix = name.partition("@")
    return (_rust_legacy(mangled) or _by_llvm(mangled) or mangled) + at + suffix


def _by_llvm(name: str) -> str | None:
    references = re.findall(_RUST_REFERENCE if name.startswith("_R") else _REFERENCE, name)
    if len(name) > _SAFE_LENGTH or len(references) > _SAFE_REFERENCES:
        return DEMANGLER.demangle(name)
    import pycxxfilt

    try:
        result: str | None = pycxxfilt.demangle(name)
    except ValueError:
        return None
    return result if result and len(result) <= 4 * _MAX_MANGLED else None


def _rust_legacy(name: str) -> str | None:
    """Rust's first scheme is C++'s, with escapes for punctuation and a hash at the end."""
    match = re.fullmatch(_RUST_LEGACY, name) if "17h" in name else None
    if match is None:
        return None
    parts, rest = [], match[1]
    while length := re.match(r"[1-9]\d{0,4}", rest):
        end = length.end() + int(length[0])
        part, rest = rest[length.end() : end], rest[end:]
        parts.append(part[1:] if part.startswith("_$") else part)
    if rest:
        return None
    text = re.sub(
        r"\$(u[0-9a-f]{2,5}|[A-Z]{1,2})\$", _unescape, "::".join(parts).replace("..", "::")
    )
    return text if not match[2] or match[2].startswith(".llvm.") else text + match[2]


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if code[0] == "u" else _RUST_ESCAPES.get(code, match[0])


def qualified_name(name: str) -> str:
    """What all overloads share: `ns::Widget::draw`, with no return type, parameters or ABI tag."""
    if "@" in name:
        mangled, _, suffix = name.partition("@")
        return f"{qualified_name(mangled)}@{suffix}"
    text = demangle(name)
    if text == name:
        return name
    text = re.sub(r" \(\.[^()]*\)$|\[abi:\w+\]", "", text)
    if name.startswith("_R") or _rust_legacy(name):
        return text
    # Blank out what would pass for a bracket or for the space after a return type.
    plain = re.sub(_OPERATOR + r"|\(anonymous namespace\)", lambda m: "_" * len(m[0]), text)
    end = _parameters_start(plain)
    head = plain[:end]
    if conversion := re.search(r"\boperator[ \"]", head):
        head = head[: conversion.start()]
    start = depth = parentheses = 0
    for index, character in enumerate(head):
        # Between parentheses, as in `enable_if<(A > B)>`, these are no brackets.
        parentheses += (character == "(") - (character == ")")
        depth += 0 if parentheses else (character in "<{") - (character in ">}")
        if character == " " and not depth + parentheses and head[index + 1 : index + 2] != "<":
            start = index + 1
    # Only templates have a return type; elsewhere a space is as in "non-virtual thunk to".
    return text[start if plain[:end].endswith(">") else 0 : end]


def _parameters_start(text: str) -> int:
    depth = 0
    for index in range(text.rfind(")"), -1, -1):
        depth += (text[index] == ")") - (text[index] == "(")
        if not depth:
            return index
    return len(text)
