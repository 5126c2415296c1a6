"""A target's type as its programmers write it, without the paths and defaults that DWARF adds."""

from __future__ import annotations

import re
from functools import lru_cache

from dtl.lang.types import BOOL, Array, Language, Pointer, Struct, Type

_INLINE_NAMESPACE = r"\b__(cxx11|\d|Cr|ndk1)::"
_DEFAULT_ARGUMENT = r", std::(allocator|char_traits|default_delete)<"
_STRINGS = {"char": "", "wchar_t": "w", "char8_t": "u8", "char16_t": "u16", "char32_t": "u32"}


@lru_cache(maxsize=4096)
def spelling(type: Type, language: Language = Language.C) -> str:
    """`language` is that of what holds it, as a number has none of its own."""
    if isinstance(type, Pointer) and type.alias:
        return _rust(type.alias) if type.language is Language.RUST else _go(type.alias)
    if isinstance(type, Pointer) and type.language is Language.CPP:
        space = "" if isinstance(type.target, Pointer) else " "
        return spelling(type.target, type.language) + space + "*&"[type.is_reference]
    if isinstance(type, Array) and type.language is Language.GO:
        return f"[{type.length}]{spelling(type.element, type.language)}"
    if isinstance(type, Array) and type.language is Language.RUST:
        return f"[{spelling(type.element, type.language)}; {type.length}]"
    if isinstance(type, Array) and type.language is Language.CPP:
        element = type.element
        if isinstance(element, Struct):
            return f"{spelling(element)} [{type.length}]"
    if isinstance(type, Struct):
        return _struct(type)
    return "bool" if type == BOOL and language is not Language.C else type.name


def _struct(type: Struct) -> str:
    bare = type.name.removeprefix("struct ")
    if type.language is Language.GO:
        return _go(bare)
    if type.language is Language.RUST:
        return _rust(bare.removeprefix("union "))
    if type.language is Language.C:
        return type.name
    from dtl.lang import forms  # which a script with only C's types never needs

    is_plain = isinstance(type.form, forms.Heir | forms.Wide | None)
    return _cpp(type.name if is_plain else f"std::{bare}")


def _go(name: str) -> str:
    """`net/http.Request` is `http.Request`."""
    return re.sub(r"\w[\w.%~-]*/", "", name)


def _rust(name: str) -> str:
    return re.sub(r"(\w+|\{[\w#]+\})::", "", name).replace(", Global>", ">")


def _cpp(name: str) -> str:
    name = re.sub(_INLINE_NAMESPACE, "", name)
    while found := re.search(_DEFAULT_ARGUMENT, name):
        end, depth = found.end(), 1
        while depth and end < len(name):
            depth += (name[end] == "<") - (name[end] == ">")
            end += 1
        name = name[: found.start()] + name[end:]
    name = re.sub(r", 18446744073709551615(UL)?(?=>)| (?=>)|(?<=\d)UL\b", "", name)
    return re.sub(
        rf"basic_(string(?:_view)?)<({'|'.join(_STRINGS)})>",
        lambda found: _STRINGS[found[2]] + found[1],
        name,
    )
