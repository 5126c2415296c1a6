"""Works out C's constant expressions, and lays out its structs and unions, for headers.py."""

from __future__ import annotations

import operator
import re
import struct
from collections.abc import Callable, Mapping, Sequence

from dtl.base.tuples import NamedTuple

_TOKEN = re.compile(r"\w+|<<|>>|\S")
_OPERATORS: dict[str, tuple[int, Callable[[int, int], int]]] = {  # with their precedence
    "|": (1, operator.or_),
    "&": (2, operator.and_),
    "<<": (3, operator.lshift),
    ">>": (3, operator.rshift),
    "+": (4, operator.add),
    "-": (4, operator.sub),
    "*": (5, operator.mul),
    "/": (5, operator.floordiv),
}


class CType(NamedTuple):
    size: int
    alignment: int
    code: str = ""  # for the struct module, if this is a scalar or an array of them
    members: Mapping[str, tuple[int, CType]] = {}  # each with its offset
    length: int = 0  # of an array, whose `members` are those of its first element

    def offset(self, path: str) -> int:
        """A path is a member's name, or names with dots between them."""
        return self._find(path)[0]

    def member(self, path: str) -> CType:
        return self._find(path)[1]

    def codec(self, *paths: str) -> struct.Struct:
        """Packs and unpacks the whole type, with a value for each of these members in turn.

        An array gives a value for each element, except that one of `char` is one `bytes`.
        """
        codes, end = ["<"], 0
        for path in paths:
            offset, member = self._find(path)
            if offset < end or not member.code:
                raise ValueError(f"{path} is out of order, or is not made of scalars")
            codes.append(f"{offset - end}x{member.code}")
            end = offset + member.size
        return struct.Struct("".join([*codes, f"{self.size - end}x"]))

    def _find(self, path: str) -> tuple[int, CType]:
        total, found = 0, self
        for name in path.split("."):
            offset, found = found.members[name]
            total += offset
        return total, found


_CODES = {"u8": "B", "u16": "H", "u32": "I", "u64": "Q", "s8": "b", "s16": "h", "s32": "i"}
_CODES |= {"s64": "q", "int": "i", "char": "s"}
_SCALARS = {name: CType(size := struct.calcsize(c), size, c) for name, c in _CODES.items()}
_POINTER = _SCALARS["u64"]


class Declarations:
    """Holds declarations as text, and evaluates one only when it is asked for."""

    def __init__(self, included: Sequence[Declarations]) -> None:
        self.expressions: dict[str, str] = {}
        self.aggregates: dict[str, str] = {}
        self._laid_out: dict[str, CType] = {}
        for other in included:
            self.expressions |= other.expressions
            self.aggregates |= other.aggregates

    def add_enum(self, body: str) -> list[str]:
        names, following = [], "0"
        for enumerator in filter(str.strip, body.split(",")):
            name, _, value = map(str.strip, enumerator.partition("="))
            self.expressions[name] = value or following
            following = f"{name} + 1"
            names.append(name)
        return names

    def number(self, name: str) -> int:
        tokens = _Tokens(self.expressions[name])
        value = self._expression(tokens)
        tokens.expect("")
        return value

    def aggregate(self, tag: str) -> CType:
        if tag not in self._laid_out:
            self._laid_out[tag] = self._type(_Tokens(self.aggregates[tag]))
        return self._laid_out[tag]

    def _expression(self, tokens: _Tokens, above: int = 0) -> int:
        value = self._operand(tokens)
        while (found := _OPERATORS.get(tokens.next)) and found[0] > above:
            tokens.take()
            value = found[1](value, self._expression(tokens, found[0]))
        return value

    def _operand(self, tokens: _Tokens) -> int:
        token = tokens.take()
        if token == "-":
            return -self._operand(tokens)
        if token == "sizeof":
            tokens.expect("(")
            value = self._type(tokens).size
        elif token == "(":
            value = self._expression(tokens)
        elif token[:1].isdigit():
            digits = token.rstrip("uUlL")
            return int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
        else:
            return self.number(token)
        tokens.expect(")")
        return value

    def _type(self, tokens: _Tokens) -> CType:
        tokens.skip("const")
        keyword = tokens.take()
        if keyword not in ("struct", "union"):
            return _POINTER if keyword == "void" else _SCALARS[keyword]
        tag = "" if tokens.next == "{" else tokens.take()
        if not tokens.skip("{"):
            return _POINTER if tokens.next == "*" else self.aggregate(tag)
        members: dict[str, tuple[int, CType]] = {}
        size, alignment = 0, 1
        while not tokens.skip("}"):
            base = self._type(tokens)
            while True:
                name, member = self._declarator(tokens, base)
                offset = 0 if keyword == "union" else _aligned(size, member.alignment)
                size, alignment = max(size, offset + member.size), max(alignment, member.alignment)
                brought = {name: (0, member)} if name else member.members
                members |= {key: (offset + at, type) for key, (at, type) in brought.items()}
                if not tokens.skip(","):
                    break
            tokens.expect(";")
        return CType(_aligned(size, alignment), alignment, members=members)

    def _declarator(self, tokens: _Tokens, type: CType) -> tuple[str, CType]:
        while tokens.skip("*"):
            type = _POINTER
        name = "" if tokens.next == ";" else tokens.take()
        lengths, count = [], 1
        while tokens.skip("["):
            lengths.append(0 if tokens.next == "]" else self._expression(tokens))
            count *= lengths[-1]
            tokens.expect("]")
        if not lengths:
            return name, type
        code = type.code and f"{count}{type.code}"
        return name, CType(type.size * count, type.alignment, code, type.members, lengths[0])


class _Tokens:
    def __init__(self, text: str) -> None:
        self._rest = iter(_TOKEN.findall(text))
        self.next: str = next(self._rest, "")

    def take(self) -> str:
        taken, self.next = self.next, next(self._rest, "")
        return taken

    def skip(self, token: str) -> bool:
        return self.next == token and self.take() == token

    def expect(self, token: str) -> None:
        if not self.skip(token):
            raise ValueError(f"dtl cannot read its own C: {self.next!r} in place of {token!r}")


def _aligned(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment
