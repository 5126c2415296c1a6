"""What a generic function or a method is called in its source, from what its symbol says."""

from __future__ import annotations

import re
from collections.abc import Iterator

# `operator<<int>` is an instance of `operator<`.
_OPERATOR = re.compile(r"\boperator(?:\(\)|\[\]|<=>|<<=?(?=$|[(< ])|>>=?|->\*?|[<>]=?)")
# Namespaces that a caller does not write.
_UNWRITTEN = re.compile(r"\(anonymous namespace\)::|(?<=::)(?:__cxx11|__1|__ndk1)::")
_RUST_IMPL = re.compile(r"(?:[\w:]+::)?<impl (.*)>((?:::[^<>]+))")
_RUST_QUALIFIED = re.compile(r"<(.*)>((?:::[^<>]+))")
_GO_POINTER_RECEIVER = re.compile(r"\.\(\*(\w+)\)\.")
_GO_ESCAPE = re.compile(r"%([0-9a-f]{2})")


def without_generics(name: str) -> str:
    """`ns::Box::get` for `ns::Box<int>::get<char>`, and `app::max` for Rust's `app::max::<u8>`."""
    kept: list[str] = []
    at = 0
    while at < len(name):
        if operator := _OPERATOR.match(name, at):
            kept.append(operator[0])
            at = operator.end()
        elif name[at] == "<" and _follows_name(name, at):
            at = _after_brackets(name, at, "<", ">")
            while kept and kept[-1] in (":", " "):
                kept.pop()
        else:
            kept.append(name[at])
            at += 1
    return "".join(kept)


def _follows_name(text: str, at: int) -> bool:
    """Whether the `<` there opens generic arguments, and not Rust's `<Type as Trait>`."""
    if text.startswith("<impl ", at) or not at:
        return False
    return text[at - 1] not in " <(&[" or text[:at].rstrip("< ").endswith("operator")


def _after_brackets(text: str, start: int, opening: str, closing: str) -> int:
    """What stands in parentheses is skipped, since `(a > b)` can be a template's argument."""
    depth = parentheses = 0
    for at in range(start, len(text)):
        character = text[at]
        parentheses += (character == "(") - (character == ")")
        if not parentheses and text[at - 1 : at + 1] != "->":
            depth += (character == opening) - (character == closing)
            if not depth:
                return at + 1
    return len(text)


def source_names(qualified: str) -> Iterator[str]:
    """For the demangled name of a C++ or Rust function, less its parameters.

    A trait's method answers to its type and to its trait, which Rust's two manglings and its
    default methods would otherwise spell differently.
    """
    yield (plain := without_generics(qualified))
    if _UNWRITTEN.search(plain):
        yield _UNWRITTEN.sub("", plain)
    if found := _RUST_IMPL.fullmatch(plain):
        owners = found[1].split(" for ")[::-1]
    elif found := _RUST_QUALIFIED.fullmatch(plain):
        owners = found[1].rsplit(" as ", 1)
    else:
        return
    yield from (owner + found[2] for owner in owners)
    yield f"<{' as '.join(owners)}>{found[2]}"


def go_source_names(symbol: str) -> tuple[str, str]:
    """`main.(*List).Push` and `main.List.Push`, for `main.(*List[go.shape.int]).Push`."""
    name = symbol.removesuffix(".abi0")
    while (start := name.find("[")) >= 0:
        name = name[:start] + name[_after_brackets(name, start, "[", "]") :]
    if "%" in name:
        name = _GO_ESCAPE.sub(lambda found: chr(int(found[1], 16)), name)
    return name, _GO_POINTER_RECEIVER.sub(r".\1.", name)
