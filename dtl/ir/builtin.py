"""The record that describes a built-in, and what its check and its emission may call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from enum import Enum
from typing import TYPE_CHECKING, Protocol

from dtl.abi.layout import FaultKind
from dtl.abi.linkage import Library
from dtl.base.source import Span
from dtl.base.tuples import NamedTuple
from dtl.config.options import Options
from dtl.ir.playback import Playback
from dtl.ir.tree import Call, Clause, Expression
from dtl.lang.diagnostics import CompileError
from dtl.lang.types import Space, String, Type
from dtl.providers.base import Needs, Probe

if TYPE_CHECKING:
    from dtl.ir.allocation import Allocator
    from dtl.ir.namespace import Namespace
    from dtl.ir.world import World


class Kind(Enum):
    VARIABLE = "built-in variable"
    SUBROUTINE = "subroutine"
    ACTION = "action"  # a whole statement, unless it has a result, as ustack() has
    AGGREGATING = "aggregating function"  # only in `@name[keys] = function(...)`


class Checking(Protocol):
    """What a built-in's check sees. It rejects a call by raising `diagnostics.error(...)`."""

    options: Options
    namespace: Namespace  # a draft: changes last only if the whole script is right
    world: World
    string: String
    probes: Sequence[Probe] | None  # of the clause; None in an inline or a translator
    calls: list[Call]  # the clause's actions and aggregating functions so far
    needs: Needs  # of the clause so far; a check may add to it
    captures: dict[str, int]  # likewise, the named values that it reads

    def constant(self, expression: Expression) -> int | None:
        """The value of an integer constant expression, else None."""

    def compatible(self, wanted: Type, expression: Expression) -> bool:
        """Whether the expression may be assigned or passed to something of that type."""

    def convert(self, expression: Expression, type: Type) -> Expression:
        """A compatible expression as that type: a `char *` as a string, an int as a long."""

    def undefined(self, tag: str, name: str, span: Span, message: str, hint: str) -> CompileError:
        """The error for an unknown name. It is silent if the name's definition had one."""

    def present(self, expression: Expression, type_name: str) -> Expression:
        """As "string", or through a translator as a type such as "psinfo_t *"."""


class Emitter(Protocol):
    """Writes the C of one clause, in which `f` is the firing. builtins/c/script.h has the macros.

    An integer, a pointer or an opaque word is a C expression of type u64, extended by its sign
    and free of side effects. A string, struct or array lies in the firing's memory, at an offset
    for DTL_AT and DTL_WORD. A long clause is split into several functions between statements,
    so only an area outlasts a statement; a fault returns from the middle of one.
    """

    options: Options
    namespace: Namespace  # only to be read
    allocator: Allocator
    clause: Clause

    def line(self, text: str) -> None: ...

    def block(self, header: str = "") -> AbstractContextManager[None]:
        """`with gen.block("if (x)"):`"""

    def local(self, value: str, name: str = "value", type: str = "u64") -> str:
        """Declares a C variable, and gives its unique name."""

    def wrapped(self, value: str, type: Type) -> str:
        """Any 64 bits as a value of that type."""

    def value(self, expression: Expression) -> str:
        """Evaluates a scalar or an opaque word."""

    def values(self, expressions: Sequence[Expression]) -> list[str]:
        """Evaluates from left to right, each as by `value` or `memory`."""

    def memory(self, expression: Expression, *, nullable: bool = False) -> str:
        """Evaluates a string, struct or array to a temporary, and gives its offset.

        It is padded with zeros to `slot_size(type)`. A NULL string faults unless `nullable`.
        """

    def store(self, expression: Expression, offset: int | str) -> None:
        """Evaluates anything into `slot_size(type)` bytes of the firing's memory, at a word."""

    def temporary(self, size: int) -> int:
        """The offset of that many bytes, not zeroed, which last until the statement ends."""

    def area(self, name: str, size: int) -> str:
        """A C constant for the offset of memory that all clauses share; the largest size wins."""

    def read(self, offset: int | str, size: int | str, address: str, space: Space) -> None:
        """Copies to the firing's memory, or faults. The verifier must see a bound on `size`."""

    def fault(self, condition: str, fault: FaultKind, value: str = "0") -> None:
        """Abandons the clause if the C condition holds."""

    def include(self, header: str) -> None:
        """Puts `#include "header"` at the top of the script's unit."""

    def declare(self, text: str) -> None:
        """Puts a line, such as a DTL_IMPORT, above the clauses, once."""

    def require(self, library: Library) -> None:
        """Adds units, maps and constants to what the script is linked with."""


class Builtin(NamedTuple):
    """A variable or function of D.

    A signature reads `string substr(string, int, [int])`, `int64_t arg0` or
    `uint64_t uregs[int]`. Besides D's type names there are `any`, which is passed on as it is
    (an aggregation and void too), `...` for any number of those, and the names of the opaque
    types. The checker counts the arguments, and checks and converts each, before `check` runs.
    """

    kind: Kind
    signature: str
    summary: str  # one line, for the manual and the REPL
    emit: Callable[[Emitter, Call], str | None]  # gives the result, as `value` or `memory` would
    check: Callable[[Checking, Call], Expression] | None = None  # as `call._replace(detail=...)`
    needs: Needs = Needs.NOTHING
    playback: Playback = Playback()  # of an action that records something
    destructive: bool = False  # it needs -w
    ends_trace: bool = False  # its record goes where it cannot be dropped
    refusal: str = ""  # why dtl does not have this action of DTrace's
    yields: bool = False  # a variable that a script's own name hides, as it came after a release

    @property
    def name(self) -> str:
        return self.signature.partition("(")[0].partition("[")[0].split()[-1].lstrip("*")

    @property
    def result(self) -> str:
        head = self.signature.partition("(")[0].partition("[")[0]
        return head.removesuffix(self.name).strip()

    @property
    def parameters(self) -> list[str]:
        """An optional one is in brackets."""
        listed = self.signature.partition("[" if self.is_variable else "(")[2][:-1]
        return listed.split(", ") if listed else []

    @property
    def is_variable(self) -> bool:
        return self.kind is Kind.VARIABLE

    @property
    def is_statement(self) -> bool:
        return self.kind is Kind.ACTION and self.result == "void"
