"""Reading and writing variables, their members and elements, and what pointers point to.

Finding a place has two steps. `find` evaluates its keys, subscripts and address, which can run
any code. The pointer to it is only taken at the moment of use, so none is held across other code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from dtl.abi.headers import header
from dtl.abi.layout import WORD, FaultKind
from dtl.abi.linkage import Library, data_map
from dtl.base.tuples import NamedTuple
from dtl.builtins import located_values, support
from dtl.codegen.arithmetic import bare, bit_field, c_type, literal, negated, wrapped
from dtl.codegen.owners import Owners
from dtl.codegen.storage import is_handle, is_hashed, keys_start, size_of
from dtl.codegen.writer import Writer
from dtl.ir.builtin import Emitter
from dtl.ir.conversions import root, space_of
from dtl.ir.tree import (
    Constant,
    Dereference,
    Element,
    Expression,
    Field,
    Lifetime,
    Stored,
    Variable,
)
from dtl.lang.types import Array, Member, Space, String, Type, slot_size

_DROP = "dtl_drop(DTL_DROP_DYNAMIC);"
_ZERO_SHARE = 64  # counters that are back at 0 may fill 1/64 of a table before any is freed
_LAST_WORD = header("script.h").struct("dtl_script").offset("word")


class Place(NamedTuple):
    """It lies in a variable, at an address in a space, or else in a temporary."""

    type: Type
    variable: Variable | None = None
    space: Space | None = None
    base: str = ""  # the address, the temporary, or the temporary that holds an element's key
    offset: int = 0
    extra: str = ""  # further bytes, known only at run time
    most_extra: int = 0
    shift: int = 0
    bits: int = 0
    is_part: bool = False

    @property
    def is_dynamic(self) -> bool:
        """Whether it takes memory only while it is not 0."""
        return bool(
            self.variable and (self.variable.keys or self.variable.lifetime is Lifetime.THREAD)
        )

    @property
    def is_element(self) -> bool:
        return bool(self.variable and is_hashed(self.variable)) and not self.is_part

    def member(self, member: Member) -> Place:
        """A bit-field is reached through the unit of its type that holds it, if one does."""
        start, unit = member.offset, 8 * member.type.size
        if member.bits and member.bit_offset % unit + member.bits <= unit:
            start -= start % member.type.size
        return self._replace(
            type=member.type,
            offset=self.offset + start,
            shift=member.bit_offset - 8 * start,
            bits=member.bits,
            is_part=True,
        )


class Places:
    def __init__(self, out: Writer, gen: Emitter) -> None:
        self._out = out
        self._gen = gen
        self.owners = Owners(out, gen)
        self.writes_through_pointers = False

    @contextmanager
    def find(self, expression: Expression) -> Iterator[Place]:
        expression = located_values.narrowed(expression)
        with ExitStack() as held:
            yield self._find(expression, lambda value: held.enter_context(self._out.holding(value)))

    def _find(self, expression: Expression, hold: Callable[[str], str]) -> Place:
        gen, type = self._gen, expression.type
        match expression:
            case Stored(variable, keys):
                key = self._key(variable, keys) if is_hashed(variable) else ""
                return Place(type, variable, base=key)
            case Dereference(pointer):
                return Place(type, space=space_of(expression), base=hold(gen.value(pointer)))
            case Field(base, member):
                return self._find(base, hold).member(member)._replace(type=type)
            case Element():
                return self._element(expression, hold)
        return Place(type, base=gen.memory(expression))

    def _element(self, element: Element, hold: Callable[[str], str]) -> Place:
        gen, base, stride = self._gen, element.base, element.type.size
        if isinstance(base.type, Array):
            place, length = self._find(base, hold), base.type.length
        else:
            place, length = (
                Place(base.type, base=gen.memory(base, nullable=True)),
                base.type.size + 1,
            )
            gen.fault(support.state(gen, place.base), FaultKind.BAD_ADDRESS)
        place = place._replace(type=element.type, is_part=True)
        if isinstance(element.subscript, Constant):
            return place._replace(offset=place.offset + stride * element.subscript.value)
        subscript = gen.value(element.subscript)
        gen.fault(f"{subscript} >= {length}", FaultKind.BAD_INDEX, subscript)
        extra = hold(f"({place.extra or 0} + {subscript} * {stride})")
        return place._replace(
            extra=extra, most_extra=place.most_extra + stride * max(length - 1, 0)
        )

    def _key(self, variable: Variable, keys: tuple[Expression, ...]) -> str:
        out = self._out
        size = out.storage.hash(variable).key_size
        start = out.temporary(size)
        at = start + keys_start(variable)
        for key in keys:
            with out.temporaries():
                self._gen.store(key, at)
            at += slot_size(key.type)
        out.line(f"DTL_WORD({start}) = {variable.id};")
        if padding := start + size - at:
            out.line(f"dtl_zero(DTL_AT({at}), {padding});")
        return str(start)

    # Pointers

    def _map_and_key(self, place: Place, create: str) -> str:
        """As arguments of a helper."""
        assert place.variable
        self._out.passes_keys = True
        if place.variable.lifetime is Lifetime.THREAD:
            self.owners.write_key(place.variable, f"{place.base} + {WORD}", create)
        return f"DTL_MAP({self._out.storage.hash(place.variable).name}), DTL_AT({place.base})"

    def _whole(
        self, place: Place, create: str = "0", maker: str = "dtl_element"
    ) -> tuple[str, int]:
        """A pointer, which is NULL for a dynamic variable that is absent, and an offset from it."""
        variable, storage = place.variable, self._out.storage
        if variable is None:
            return f"DTL_AT({place.base})", 0
        if is_hashed(variable):
            function = "bpf_map_lookup_elem" if create == "0" else maker
            return f"{function}({self._map_and_key(place, create)})", 0
        if variable.lifetime is Lifetime.LOCAL:
            offset = storage.local(variable)
            return f"DTL_AT({self._out.area('locals', storage.local_bytes)})", offset
        block, offset = storage.location(variable)
        if variable.lifetime is Lifetime.THREAD:
            return self.owners.block(variable, block, create), offset
        return f"(u8 *)DTL_DATA({block})", offset

    def _inside(self, whole: str, offset: int, place: Place) -> str:
        terms = [whole, *([str(offset + place.offset)] if offset + place.offset else [])]
        if place.extra:
            terms.append(f"dtl_bound({bare(place.extra)}, {place.most_extra})")
        return " + ".join(terms)

    def _readable(self, place: Place) -> str:
        whole, offset = self._whole(place)
        if place.is_dynamic:
            assert place.variable
            whole = self._out.local(f"(u8 *){whole} ?: DTL_BLANK", place.variable.name, "u8 *")
        return self._inside(whole, offset, place)

    @contextmanager
    def _writable(
        self, place: Place, needed: str = "1", maker: str = "dtl_element"
    ) -> Iterator[str]:
        """A dynamic variable is made if `needed`. The block does not run if it stays absent."""
        out = self._out
        if place.space:
            self.writes_through_pointers = True
            address, size = self.address(place), self._width(place)
            function = "in_scratch" if place.space is Space.OWN else "in_own_memory"
            support.scratch(self._gen)
            pointer = out.local(f"{function}(f, {address}, {size})", "place", "u8 *")
            out.fault(f"!{pointer}", FaultKind.BAD_ADDRESS, address)
            yield pointer
            return
        whole, offset = self._whole(place, needed, maker)
        if not place.is_dynamic:
            yield self._inside(whole, offset, place)
            return
        assert place.variable
        whole = out.local(whole, place.variable.name, "u8 *")
        with out.block(f"if ({whole})"):
            yield self._inside(whole, offset, place)
        with out.block("else" if needed == "1" else f"else if ({needed})"):
            out.line(_DROP)

    def address(self, place: Place) -> str:
        if not place.space:
            return self._out.local(f"dtl_address(f, {self._readable(place)})", "address")
        terms = [term for term in (place.base, place.offset, place.extra) if term]
        return self._out.local(" + ".join(map(str, terms)), "address") if terms[1:] else place.base

    def _width(self, place: Place) -> int:
        """A bit-field of a packed struct can reach beyond its own type."""
        return WORD if place.shift + place.bits > 8 * place.type.size else place.type.size

    # Integers, pointers and opaque words

    def load(self, place: Place, name: str) -> str:
        width = self._width(place)
        if place.space:
            size = (place.shift + place.bits + 7) // 8 if place.bits else width
            self._gen.read(_LAST_WORD, min(size, WORD), self.address(place), place.space)
            pointer = "&DTL_SCRIPT->word"
        else:
            pointer = self._readable(place)
        if is_handle(place.type):
            return self._marked(self._out.local(_lvalue(c_type(place.type), pointer), name))
        if not place.bits:
            return self._out.local(_lvalue(c_type(place.type), pointer), name)
        word = self._out.local(_lvalue(f"u{8 * width}", pointer), name)
        return bit_field(word, place.shift, min(place.bits, 64 - place.shift), place.type)

    def _marked(self, handle: str) -> str:
        marks = data_map("handle_marks", header("handles.h")["DTL_MARKS"])
        self._gen.include("handles.h")
        self._gen.require(Library(maps=(marks,)))
        self._out.line(f"dtl_mark_handle({handle});")
        return handle

    def store(self, place: Place, value: str) -> str:
        """Gives the value that the place then has."""
        out = self._out
        if place.is_element:
            assert place.variable
            copy = out.temporary(out.storage.hash(place.variable).value_size)
            out.line(f"DTL_WORD({copy}) = {bare(value)};")
            self._replace(place, copy, f"DTL_WORD({copy})")
            return value
        needed = f"{value} != 0" if place.is_dynamic and not place.is_part else "1"
        with self._writable(place, needed) as pointer:
            if not place.bits:
                out.line(f"{_lvalue(c_type(place.type), pointer)} = {bare(value)};")
            else:
                word = _lvalue(f"u{8 * self._width(place)}", out.local(pointer, "bits", "u8 *"))
                mask = literal((1 << place.bits) - 1 << place.shift & (1 << 64) - 1)
                out.line(f"{word} = ({word} & ~{mask}) | ({value} << {place.shift} & {mask});")
        return bit_field(value, 0, place.bits, place.type) if place.bits else value

    def _replace(self, place: Place, copy: int | str, kept: str) -> None:
        """Puts in a whole element of an associative array, or frees it."""
        out = self._out
        arguments = self._map_and_key(place, kept)
        failed = f"bpf_map_update_elem({arguments}, DTL_AT({copy}), BPF_ANY)"
        if place.variable and place.variable.lifetime is Lifetime.THREAD:
            failed = f"!DTL_WORD({place.base} + {WORD}) || {failed}"
        with out.block(f"if ({negated(kept)})"):
            out.line(f"bpf_map_delete_elem({arguments});")
        with out.block(f"else if ({failed})"):
            out.line(_DROP)

    def is_shared(self, place: Place) -> bool:
        """Whether other threads can change it, and it is one that `add` can change atomically."""
        is_global = place.variable is not None and place.variable.lifetime is Lifetime.GLOBAL
        return is_global and not place.bits and place.type.size >= 4

    def add(self, place: Place, amount: str) -> str:
        """Gives the old value."""
        out, type = self._out, place.type
        old = out.local("0", "old")
        with self._writable(place, maker="dtl_counter") as pointer:
            if type.size == WORD or not place.is_part:
                # A whole int has its word to itself, so a carry out of it does no harm.
                out.line(f"{old} = __sync_fetch_and_add((u64 *)({pointer}), {bare(amount)});")
            else:
                counter = out.local(f"(u32 *)({pointer})", "counter", "u32 *")
                out.line(f"{old} = *{counter};")
                out.line(f"__sync_fetch_and_add({counter}, (u32){amount});")
        if place.variable and place.is_element:
            # Freeing an element would lose what another thread is adding to it. So counters stay
            # when they reach 0, until there have been enough to fill their share of the table.
            crowded = f"DTL_COUNTERS > {out.storage.hash(place.variable).entries // _ZERO_SHARE}"
            with out.block(f"if (!{wrapped(f'({old} + {amount})', type)} && {crowded})"):
                out.line(f"bpf_map_delete_elem({self._map_and_key(place, '0')});")
        return wrapped(old, type)

    # Strings, structs and arrays

    def fetch(self, place: Place) -> str:
        """Copies it to a temporary."""
        out, gen, type = self._out, self._gen, place.type
        if isinstance(type, String) and (place.is_part or not place.variable):
            return self.text(place)
        size = support.string_bytes(gen) if isinstance(type, String) else type.size
        copy = out.temporary(size)
        if size % WORD:
            out.line(f"DTL_WORD({copy + size // WORD * WORD}) = 0;")
        if place.space:
            gen.read(copy, size, self.address(place), place.space)
        else:
            out.line(f"dtl_copy(DTL_AT({copy}), {self._readable(place)}, {size});")
        if isinstance(type, String):
            out.line(f"{support.state(gen, copy)} ^= DTL_UNSET;")
        return str(copy)

    def text(self, place: Place) -> str:
        """The characters there, as a string."""
        most = place.type.size or self._out.options.strsize
        return self.text_at(self.address(place), place.space or Space.KERNEL, most)

    def text_at(self, address: str, space: Space, most: int) -> str:
        limit = str(most)
        if space is Space.OWN:
            limit = f"dtl_bound({support.scratch_room(self._gen, address)}, {most})"
        return support.read_text(self._gen, address, limit, user=space is Space.USER)

    def put(self, place: Place, copy: str) -> None:
        """Stores what lies in a temporary."""
        out, variable = self._out, place.variable
        size, kept = place.type.size, "1"
        is_string = isinstance(place.type, String) and not place.is_part
        if variable and is_string:
            size, state = size_of(variable), support.state(self._gen, copy)
            if place.is_dynamic:
                kept = out.local(f"{state} == DTL_TEXT", "is_text")
        if variable and place.is_element:
            whole = out.temporary(out.storage.hash(variable).value_size)
            self._copy(f"DTL_AT({whole})", copy, size, is_string and kept)
            self._replace(place, whole, kept)
            return
        with self._writable(place, kept) as pointer:
            self._copy(pointer, copy, size, bool(variable) and is_string and kept)

    def _copy(self, pointer: str, copy: str, size: int, is_text: str | bool) -> None:
        """`is_text` is False for what has no state, and "1" where NULL differs from unset."""
        if not is_text:
            self._out.line(f"dtl_copy({pointer}, DTL_AT({copy}), {size});")
            return
        state = support.state(self._gen, copy)
        stored = f"{state} ^ DTL_UNSET" if is_text == "1" else f"{is_text} * DTL_UNSET"
        self._out.line(f"dtl_copy({pointer}, DTL_AT({copy}), {size - WORD});")
        self._out.line(f"*(u64 *)({pointer} + {size - WORD}) = {stored};")

    def clear(self, place: Place) -> None:
        """Assigns 0 to a whole struct."""
        if place.is_element:
            self._out.line(f"bpf_map_delete_elem({self._map_and_key(place, '0')});")
            return
        with self._writable(place, "0") as pointer:
            self._out.line(f"dtl_zero({pointer}, {place.type.size});")


def _lvalue(type: str, pointer: str) -> str:
    return f"*({type} *)({pointer})" if " + " in pointer else f"*({type} *){pointer}"


def name_of(expression: Expression) -> str:
    """For the C variable that holds its value."""
    whole = root(expression)
    if isinstance(expression, Field):
        return expression.member.name
    return whole.variable.name if isinstance(whole, Stored) else "value"
