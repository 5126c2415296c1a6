"""Expressions and statements to C. It is what a built-in knows as `Emitter`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from dtl.abi.layout import WORD, FaultKind
from dtl.abi.linkage import Library
from dtl.builtins import support
from dtl.codegen import arithmetic
from dtl.codegen.arithmetic import bare, condition, converted, is_signed, literal, wrapped
from dtl.codegen.loops import Loops
from dtl.codegen.places import Place, Places, name_of
from dtl.codegen.writer import Writer
from dtl.config.options import Options
from dtl.ir.allocation import Allocator
from dtl.ir.conversions import COMPARISONS, is_character, is_null
from dtl.ir.namespace import Namespace
from dtl.ir.tree import (
    Address,
    Assign,
    Binary,
    Bind,
    Call,
    Compound,
    Conditional,
    Constant,
    Convert,
    Dereference,
    Element,
    Expression,
    Field,
    If,
    Jump,
    Late,
    Loop,
    Parameter,
    Statement,
    Stored,
    Text,
)
from dtl.lang import types as t
from dtl.lang.types import Array, Floating, Pointer, Space, String, Struct, Type, Void

_TESTS = (*COMPARISONS, "&&", "||", "^^")
_SHORT_TEXT = 32  # a constant up to this long is compared in line


def in_memory(type: Type) -> bool:
    return isinstance(type, String | Struct | Array) or (
        isinstance(type, Floating) and type.size > WORD
    )


class ClauseEmitter(Writer):
    def __init__(self, namespace: Namespace, options: Options, allocator: Allocator) -> None:
        super().__init__(namespace, options, allocator)
        self.places = Places(self, self)
        self.loops = Loops(self)
        self._parameters: dict[int, str] = {}

    # Statements

    def statement(self, statement: Statement, action: int) -> None:
        self.locate(action, statement.span)
        with self.temporaries():
            if isinstance(statement, If):
                self._if(statement, action)
            elif isinstance(statement, Loop):
                self.loops.loop(statement, action)
            elif isinstance(statement, Jump):
                self.loops.jump(statement)
            else:
                self.code.comment(statement.span.text)
                self._any(statement)

    def _if(self, statement: If, action: int) -> None:
        self.code.comment(f"if ({statement.condition.span.text})")
        with self.temporaries():
            header = f"if ({condition(self.value(statement.condition))})"
        for opening, branch in ((header, statement.then), ("else", statement.otherwise)):
            if branch or opening is header:
                with self.block(opening):
                    for inner in branch:
                        self.line("DTL_FORGET();")
                        self.statement(inner, action)

    # Values of any type

    def _any(self, expression: Expression) -> str:
        if in_memory(expression.type):
            return self.memory(expression, nullable=True)
        return self.value(expression)

    def values(self, expressions: Sequence[Expression]) -> list[str]:
        results = []
        with ExitStack() as held:
            for number, expression in enumerate(expressions):
                if in_memory(expression.type):
                    results.append(self.memory(expression))
                elif all(isinstance(later, Constant) for later in expressions[number + 1 :]):
                    results.append(self.value(expression))
                else:
                    results.append(held.enter_context(self.holding(self.value(expression))))
        return results

    def store(self, expression: Expression, offset: int | str) -> None:
        size = t.slot_size(expression.type)
        if isinstance(expression, Text):
            self._write_text(expression, f"DTL_AT({offset})", size)
        elif in_memory(expression.type):
            self.line(f"dtl_copy(DTL_AT({offset}), DTL_AT({self.memory(expression)}), {size});")
        else:
            self.line(f"DTL_WORD({offset}) = {bare(self.value(expression))};")

    def read(self, offset: int | str, size: int | str, address: str, space: Space) -> None:
        if space is Space.OWN:
            room = support.scratch_room(self, address)
            self.fault(f"{size} > {room}", FaultKind.BAD_ADDRESS, address)
        helper = "DTL_READ_USER" if space is Space.USER else "bpf_probe_read_kernel"
        failed = f"{helper}(DTL_AT({offset}), {size}, {bare(address)})"
        barred = "dtl_is_stand_in(f) || " * (space is Space.USER)
        self.fault(barred + failed, FaultKind.BAD_ADDRESS, address)

    @contextmanager
    def _bound(self, bind: Bind) -> Iterator[None]:
        saved = self._parameters
        with ExitStack() as held:
            values = [held.enter_context(self.holding(self._any(each))) for each in bind.arguments]
            self._parameters = saved | {
                p.id: v for p, v in zip(bind.parameters, values, strict=True)
            }
            yield
        self._parameters = saved

    # Integers, pointers and opaque words

    def value(self, expression: Expression) -> str:
        """For an expression of type void, only its effects matter."""
        match expression:
            case Constant(number):
                return literal(number)
            case Late(name, number):
                if number is not None:
                    self.require(Library(constants={name: number}))
                return self.local(f"DTL_CONST({name})", name)
            case Stored() | Dereference() | Field() | Element():
                with self.places.find(expression) as place:
                    return self.places.load(place, name_of(expression))
            case Address(operand):
                return self._address(operand)
            case Convert(operand, type):
                value = self._any(operand)
                return (
                    "0"
                    if isinstance(type, Void)
                    else self._short(converted(value, operand.type, type))
                )
            case Binary():
                return self._short(self._binary(expression))
            case Conditional():
                return self._choose(expression)
            case Assign():
                return self._update(expression) if expression.operator else self._assign(expression)
            case Parameter(number):
                return self._parameters[number]
            case Bind(_, _, body):
                with self._bound(expression):
                    return self.value(body)
            case Call(builtin):
                return builtin.emit(self, expression) or "0"
        raise AssertionError(f"the checker let through {expression}")

    def _short(self, value: str) -> str:
        """Puts a long C expression in a variable, or nested operators that each repeat an operand
        would double its length at every level."""
        return self.local(value) if len(value) > 80 else value

    def _address(self, operand: Expression) -> str:
        if isinstance(operand, Text):
            block, offset = self.storage.literal(operand.value)
            pointer = self.local(f"(u8 *)DTL_DATA({block}) + {offset}", "text", "u8 *")
            self._write_words(operand.value[: self.options.strsize], pointer)
            return self.local(f"dtl_address(f, {pointer})", "address")
        if isinstance(operand, Stored) and isinstance(operand.type, String):
            copy = self.memory(operand)  # which faults if it is NULL
            if operand.keys:
                return self.places.address(Place(operand.type, base=copy))
        with self.places.find(operand) as place:
            return self.places.address(place)

    def _binary(self, node: Binary) -> str:
        sign, left, right = node.operator, node.left, node.right
        if sign == ",":
            self._any(left)
            return self.value(right)
        if sign in ("&&", "||"):
            result = self.local(self._truth(left), "holds")
            with self.block(f"if ({'!' * (sign == '||')}{result})"):
                self.line(f"{result} = {self._truth(right)};")
            return result
        if isinstance(left.type, String):
            return self._compare_text(sign, left, right)
        first, second = self.values((left, right))
        if sign == "^^":
            return f"((u64)(!{first} != !{second}))"
        if sign in COMPARISONS:
            return arithmetic.comparison(sign, first, second, is_signed(left.type))
        return self._operate(sign, first, second, right, node.type)

    def _truth(self, expression: Expression) -> str:
        """0 or 1."""
        value = self.value(expression)
        is_test = isinstance(expression, Binary) and expression.operator in _TESTS
        return condition(value) if is_test else f"{value} != 0"

    def _operate(self, sign: str, first: str, second: str, right: Expression, type: Type) -> str:
        if sign in ("/", "%") and not (isinstance(right, Constant) and right.value):
            self.fault(f"!{second}", FaultKind.DIVIDE_BY_ZERO)
        return arithmetic.operation(sign, first, second, type)

    def _compare_text(self, sign: str, left: Expression, right: Expression) -> str:
        text = self.memory(left, nullable=True)
        tests = self._tests_of_equality(text, right) if sign in ("==", "!=") else []
        if tests:
            return self.local(f"{'!' * (sign == '!=')}({' && '.join(tests)})", "holds")
        order = support.text_call(self, "compare", text, self.memory(right, nullable=True))
        return self.local(f"(s64){order} {sign} 0", "holds")

    def _tests_of_equality(self, text: str, other: Expression) -> list[str]:
        state = support.state(self, text)
        if isinstance(other, Convert) and is_null(other.operand):
            return [f"{state} != DTL_TEXT"]
        if not isinstance(other, Text) or len(other.value) > _SHORT_TEXT:
            return []
        words = _words(other.value[: self.options.strsize])
        tests = [f"DTL_WORD({text} + {at}) == {literal(word)}" for at, word in words]
        return tests if other.value else [*tests, f"{state} != DTL_NULL"]

    def _choose(self, node: Conditional) -> str:
        header = f"if ({condition(self.value(node.condition))})"
        result = self.local("", "chosen")
        for opening, branch in ((header, node.then), ("else", node.otherwise)):
            with self.block(opening):
                self.line(f"{result} = {bare(self.value(branch))};")
        return result

    def _assign(self, node: Assign) -> str:
        if isinstance(node.target, Element) and is_character(node.target):
            return self._assign_character(node.target, node.value)
        with self.holding(self.value(node.value)) as value, self.places.find(node.target) as place:
            return self.places.store(place, value)

    def _assign_character(self, target: Element, character: Expression) -> str:
        """The string is stored anew, as only zeros may follow its end."""
        last = target.base.type.size
        with (
            self.holding(self.value(character)) as value,
            self.holding(self.value(target.subscript)) as index,
            self.places.find(target.base) as place,
        ):
            self.fault(f"{index} > {last}", FaultKind.BAD_INDEX, index)
            copy = self.places.fetch(place)
            self.fault(f"{support.state(self, copy)} == DTL_NULL", FaultKind.BAD_ADDRESS)
            self.line(f"*DTL_AT({copy} + dtl_bound({index}, {last})) = {bare(value)};")
            address = self.places.address(Place(place.type, base=copy))
            self.places.put(place, self.places.text_at(address, Space.KERNEL, last))
        return value

    def _update(self, node: Assign) -> str:
        sign, working = node.operator, node.value.type
        with self.places.find(node.target) as place:
            if sign in ("+", "-") and not node.effects and self.places.is_shared(place):
                with self.holding(self.value(node.value)) as amount:
                    old = self.places.add(place, amount if sign == "+" else f"(-{amount})")
                return old if node.postfix else wrapped(f"({old} {sign} {amount})", node.type)
            with self.holding(self.places.load(place, name_of(node.target))) as old:
                first, second = converted(old, node.type, working), self.value(node.value)
                new = self._operate(sign, first, second, node.value, working)
                new = self.places.store(place, self.local(converted(new, working, node.type)))
        return old if node.postfix else new

    # Strings, structs and arrays

    def memory(self, expression: Expression, *, nullable: bool = False) -> str:
        offset = self._memory(expression)
        if isinstance(expression.type, String) and not nullable and _may_be_null(expression):
            self.fault(f"{support.state(self, offset)} == DTL_NULL", FaultKind.BAD_ADDRESS)
        return offset

    def _size(self, type: Type) -> int:
        return support.string_bytes(self) if isinstance(type, String) else t.slot_size(type)

    def _memory(self, expression: Expression) -> str:
        size = self._size(expression.type)
        match expression:
            case Text():
                offset = self.temporary(size)
                self._write_text(expression, f"DTL_AT({offset})", size)
                return str(offset)
            case Stored() | Dereference() | Field() | Element():
                with self.places.find(expression) as place:
                    return self.places.fetch(place)
            case Convert(operand):
                return self._to_text(operand)
            case Binary(_, left, right):
                self._any(left)
                return self._memory(right)
            case Conditional():
                result = self.temporary(size)
                self._memory_into(expression, result)
                return str(result)
            case Assign(target, _, value):
                return self._assign_memory(target, value)
            case Parameter(number):
                return self._parameters[number]
            case Bind(_, _, body):
                with self._bound(expression):
                    return self._memory(body)
            case Compound():
                return self._compound(expression)
            case Call(builtin):
                return builtin.emit(self, expression) or ""
        raise AssertionError(f"the checker let through {expression}")

    def _memory_into(self, expression: Expression, result: int) -> None:
        """Evaluates into a given temporary, so that all the arms of a chain of ?: share one."""
        size = self._size(expression.type)
        with self.temporaries():
            if isinstance(expression, Text):
                self._write_text(expression, f"DTL_AT({result})", size)
            elif isinstance(expression, Conditional):
                with self.block(f"if ({condition(self.value(expression.condition))})"):
                    self._memory_into(expression.then, result)
                with self.block("else"):
                    self._memory_into(expression.otherwise, result)
            else:
                self.line(
                    f"dtl_copy(DTL_AT({result}), DTL_AT({self._memory(expression)}), {size});"
                )

    def _write_text(self, text: Text, pointer: str, size: int) -> None:
        self.line(f"dtl_zero({pointer}, {size});")
        self._write_words(text.value[: self.options.strsize], pointer)

    def _write_words(self, text: bytes, pointer: str) -> None:
        for at, word in _words(text):
            if word:
                self.line(f"*(u64 *)({pointer} + {at}) = {literal(word)};")

    def _to_text(self, operand: Expression) -> str:
        if is_null(operand):
            result = support.empty_text(self)
            self.line(f"{support.state(self, result)} = DTL_NULL;")
            return result
        if isinstance(operand.type, Array):
            with self.places.find(operand) as place:
                return self.places.text(place)
        space = operand.type.space if isinstance(operand.type, Pointer) else Space.KERNEL
        return self.places.text_at(self.value(operand), space, self.options.strsize)

    def _assign_memory(self, target: Expression, value: Expression) -> str:
        if is_null(value):
            with self.places.find(target) as place:
                self.places.clear(place)
            return self._compound(Compound((), target.type, target.span))
        copy = self._memory(value)
        with self.places.find(target) as place:
            self.places.put(place, copy)
        return copy

    def _compound(self, node: Compound) -> str:
        result = self.temporary(node.type.size)
        self.line(f"dtl_zero(DTL_AT({result}), {t.slot_size(node.type)});")
        for member, value in node.members:
            place = Place(node.type, base=str(result)).member(member)
            with self.temporaries():
                if in_memory(value.type):
                    shorter = min(member.type, value.type, key=lambda type: type.size)
                    self.places.put(place._replace(type=shorter), self._memory(value))
                else:
                    self.places.store(place, self.local(self.value(value), member.name))
        return str(result)


def _words(text: bytes) -> list[tuple[int, int]]:
    """With its NUL, each at its offset."""
    starts = range(0, len(text) + 1, WORD)
    return [(at, int.from_bytes(text[at : at + WORD], "little")) for at in starts]


def _may_be_null(text: Expression) -> bool:
    if isinstance(text, Conditional):
        return _may_be_null(text.then) or _may_be_null(text.otherwise)
    if isinstance(text, Convert):
        return is_null(text.operand)
    return not (isinstance(text, Text) or (isinstance(text, Call) and text.builtin.is_variable))
