"""All that a session's scripts have declared. It outlives any one of them, and only grows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dtl.base.tuples import NamedTuple
from dtl.ir.tree import Clause, Constant, Expression, Parameter, Variable
from dtl.lang.types import Space, Struct, Type
from dtl.providers.base import Needs


class Expansion(NamedTuple):
    """An expression that is checked once and stands in for each use."""

    body: Expression
    needs: Needs
    weight: int  # nodes that a use adds to a clause
    depth: int


class Inline(NamedTuple):
    parameters: tuple[Parameter, ...]
    expansion: Expansion


class Translator(NamedTuple):
    output: Struct
    input: Parameter
    members: Mapping[str, Expansion]


class Extern(NamedTuple):
    """Declared, but with no storage that D could reach."""

    type: Type


Entity = Variable | Inline | Constant | Extern


class Namespace:
    """Only the checker writes one, and only a draft. The code generator reads it.

    Values are immutable, so a draft needs only its own copy of each table.
    """

    def __init__(self) -> None:
        self.names: dict[str, Entity] = {}  # as written: "x", "self->x"
        self.types: dict[str, Type] = {}  # "struct stat", "enum colour", "my_t"
        self.translators: dict[int, Translator] = {}
        self.aggregations: dict[str, Any] = {}  # by name without the @; delete one to forget it
        self.clauses: dict[int, Clause] = {}
        self.spaces: dict[int, Space] = {}  # where each pointer variable has been made to point
        self.member_spaces: dict[tuple[str, ...], Space] = {}  # the same for variables' parts
        self.value_slots: dict[str, int] = {}  # where a firing holds each `locals->name`
        self.from_library: dict[tuple[int, int], str] = {}  # what is loaded, by part and position
        self._counters: dict[str, int] = {}

    def next_id(self, kind: str) -> int:
        """0, 1, 2 and so on, for each kind of thing."""
        number = self._counters.get(kind, 0)
        self._counters[kind] = number + 1
        return number

    def incomplete_structs(self) -> list[Struct]:
        return [t for t in self.types.values() if isinstance(t, Struct) and not t.complete]

    def draft(self) -> Namespace:
        copy = Namespace()
        copy.adopt(self)
        return copy

    def adopt(self, draft: Namespace) -> None:
        """Becomes equal to the other. The tables stay the same objects, for those who hold one."""
        for name, table in vars(self).items():
            source = getattr(draft, name)
            table.update(source)
            for key in table.keys() - source.keys():
                del table[key]
