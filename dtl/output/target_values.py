"""What print() shows of a value of C++, Go or Rust: each part as its own language writes it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from dtl.binary.leb128 import uleb
from dtl.lang import forms, types
from dtl.lang.forms import Part
from dtl.lang.spelling import spelling
from dtl.lang.types import Array, Language, Member, Pointer, Struct, Type
from dtl.model.values import Value, decode, encode, printable
from dtl.output import dialects
from dtl.output.captured import Captured, Missing, damaged
from dtl.output.typed import Reading, Typed, designated

_CUT = Typed("...", "...")
_MOST_PARTS = 200_000  # of one value; unions and elements of no size could make any number
_MOST_EMPTY = 32  # elements of no size that are shown
_OWN_SYNTAX = (Language.GO, Language.RUST)
_WIDE_PREFIXES = {"wchar_t": "L", "char16_t": "u", "char32_t": "U"}


def read_foreign(type: Type, data: bytes, levels: int) -> Typed:
    memory = Captured(data, has_blocks=len(data) > types.slot_size(type))
    value, text = _Foreign(memory).part(type, memory.start, levels)
    if isinstance(type, Struct) and isinstance(type.form, forms.Gapped) and type.form.sole:
        type = type.members[0].type
    is_aliased = isinstance(type, Pointer) and type.alias
    is_plain = types.language_of(type) not in _OWN_SYNTAX and not is_aliased
    return Typed(value, f"({spelling(type)})" * is_plain + f"{text}\n")


class _Foreign(Reading):
    def __init__(self, memory: Captured) -> None:
        super().__init__(memory.data)
        self._memory = memory
        self._parts = 0

    def part(self, type: Type, offset: int, levels: int) -> Typed:
        outer, own = self._language, types.language_of(type)
        self._language = own if isinstance(type, Struct) or own is not Language.C else outer
        self._parts += 1
        try:
            if type.size and self._memory.gap_around(offset, type.size):
                self._memory.require(offset, type.size)
            if isinstance(type, Struct | Array) and (levels < 1 or self._parts > _MOST_PARTS):
                return _CUT
            return self._part(type, offset, levels)
        except Missing as missing:
            return Typed({"<missing>": str(missing)[1:-1]}, str(missing))
        finally:
            self._language = outer

    def _part(self, type: Type, offset: int, levels: int) -> Typed:
        language = self._language
        if isinstance(type, Struct):
            return self._form(type, offset, levels - 1)
        if isinstance(type, Array) and (language in _OWN_SYNTAX or not types.is_text(type)):
            return self._array(type, offset, levels - 1)
        self._memory.require(offset, type.size)
        if isinstance(type, Pointer):
            return self._pointer(type, offset, levels - 1)
        shown = super().part(type, offset, levels)
        if language is Language.C:
            return shown
        if type == types.BOOL and shown.value in (0, 1):
            return shown._replace(text="true" if shown.value else "false")
        if language is Language.RUST and type.name == "char" and isinstance(shown.value, int):
            if shown.value > 0x10FFFF or 0xD800 <= shown.value < 0xE000:
                raise damaged(shown.value)
            return shown._replace(text=dialects.quoted(encode(chr(shown.value)), language, "'"))
        return shown

    def _form(self, type: Struct, offset: int, levels: int) -> Typed:
        match form := type.form:
            case forms.Sequence():
                return self._sequence(type, form, offset, levels)
            case forms.BitVector():
                return self._bits(type, form, offset)
            case forms.Handle(target, start, skip, is_array):
                shown = types.VOID if is_array else target
                return self._followed(type, shown, offset + start.offset, skip, levels)
            case forms.Wrapper(member):
                return self._member(member, offset, levels)
            case forms.Choice():
                return self._choice(form, offset, levels)
            case forms.Interface():
                return self._interface(type, form, offset)
            case forms.Wide(signed):
                self._memory.require(offset, type.size)
                data = self._data[offset : offset + type.size]
                number = int.from_bytes(data, "little", signed=signed)
                return Typed(number, str(number))
            case forms.Gapped(gaps, sole):
                self._memory.note_gaps(offset, gaps)
                if sole:
                    return self._member(type.members[0], offset, levels)
        return self._struct(type, offset, levels)

    # Structs

    def _member(self, member: Member, offset: int, levels: int) -> Typed:
        gap = member.bits and self._memory.gap_around(offset + member.offset, 1)
        if gap:
            return self.part(types.UCHAR, offset + member.offset, levels)
        return super()._member(member, offset, levels)

    def _struct(self, type: Struct, offset: int, levels: int) -> Typed:
        language = self._language
        if not type.complete:
            raise Missing("<incomplete type>")
        found = list(self._members(type, offset, levels, set()))
        later = Counter(member.name for member, _ in found)
        named = []
        for member, shown in found:
            later[member.name] -= 1
            is_hidden = later[member.name] and member.owner
            name = f"{member.owner}::{member.name}" if is_hidden else member.name
            named.append((name, spelling(member.type, language), shown))
        if language not in _OWN_SYNTAX:
            return designated(named)
        value = {name: shown.value for name, _, shown in named}
        title, items = spelling(type), [f"{name}: {shown.text}" for name, _, shown in named]
        if language is Language.GO:
            return Typed(value, dialects.listed(f"{title}{{", items, "}"))
        title = "" if title.startswith("(") else title.partition("<")[0]
        if not items:
            return Typed(value, title or "()")
        if not all(re.fullmatch(r"__\d+", name) for name in value):
            return Typed(value, dialects.listed(f"{title} {{ ", items, " }"))
        closing = ",)" if not title and len(items) == 1 else ")"
        return Typed(value, _rust_tuple(title, [shown.text for _, _, shown in named], closing))

    def _members(
        self, type: Struct, offset: int, levels: int, seen: set[Struct]
    ) -> Iterator[tuple[Member, Typed]]:
        """`seen` has the virtual bases, of which an object holds each only once."""
        for base in type.form.bases if isinstance(type.form, forms.Heir) else ():
            if base.type not in seen:
                seen.add(base.type)
                try:
                    block = self._memory.block(offset + base.holder, base.slot)
                except Missing:
                    block = None
                if block:
                    yield from self._members(base.type, block.offset, levels, seen)
                else:
                    yield Member(base.type.name.removeprefix("struct "), base.type, 0), _CUT
        for member in type.fields():
            gap = self._memory.gap_around(offset + member.offset, max(member.type.size, 1))
            if not (gap and not gap.note) and not member.name.startswith(("_vptr.", "_vptr$")):
                yield member, self._member(member, offset, levels)

    def _choice(self, form: forms.Choice, offset: int, levels: int) -> Typed:
        memory = self._memory
        held = (v for v in form.variants if all(memory.passes(offset, test) for test in v.tests))
        if (variant := next(held, None)) is None:
            raise damaged(memory.number(offset, form.variants[0].tests[0].part))
        name, _, payload = variant
        if payload is None:
            text = f"std::{name}" if self._language is Language.CPP else name
            return Typed(None if form.is_optional else name, text)
        value, text = self._member(payload, offset, levels)
        if self._language is Language.CPP:
            return Typed(value, text)
        return Typed({name: value}, text if payload.name == name else _rust_tuple(name, [text]))

    # Sequences

    def _array(self, type: Array, offset: int, levels: int) -> Typed:
        if type.language is Language.C:
            value, text = super()._array(type, offset, levels)
            is_complex = self._language is Language.GO  # D has one as an array of its two parts
            return Typed(value, f"complex({text[1:-1]})" if is_complex else text)
        return self._elements(type, type.element, (type.length, offset, type.length), levels)

    def _sequence(self, type: Struct, form: forms.Sequence, offset: int, levels: int) -> Typed:
        language, element = self._language, form.element
        length, start, count = extent = self._memory.elements(offset, form)
        data = self._data[start : start + count * element.size]
        more = f"... {length - count} more" * (count < length)
        if form.is_string:
            return Typed(decode(data), dialects.quoted(data, language) + more)
        if form.is_text and element.size in (2, 4):
            text = data.decode(f"utf-{8 * element.size}-le", "replace")
            prefix = _WIDE_PREFIXES.get(element.name, "L")
            return Typed(text, prefix + dialects.quoted(encode(text), Language.GO) + more)
        if language is Language.GO and not self._memory.number(offset, form.start):
            return Typed([], f"{spelling(type)}(nil)")
        if language is Language.GO and element.name == "uint8":
            value: list[Value] = [*data, *_rest(length - count)]
            return Typed(value, f"[]byte({dialects.quoted(data, language)}{more})")
        return self._elements(type, element, extent, levels)

    def _elements(
        self, type: Type, element: Type, extent: tuple[int, int, int], levels: int
    ) -> Typed:
        length, start, count = extent
        count = count if element.size else min(count, _MOST_EMPTY)
        parts = [self.part(element, start + n * element.size, levels) for n in range(count)]
        return self._list(type, parts, length)

    def _bits(self, type: Struct, form: forms.BitVector, offset: int) -> Typed:
        start, end, rest = (self._memory.number(offset, part) for part in form)
        if (length := (8 * (end - start) + rest) % (1 << 64)) > forms.MOST_BYTES:
            raise damaged(length)
        block = self._memory.block(offset + form.start.offset) if length else None
        word = self._memory.number(block.offset, Part(0)) if block else 0
        bits = (word >> n & 1 for n in range(min(length, 64) if block else 0))
        return self._list(type, [Typed(bit, "true" if bit else "false") for bit in bits], length)

    def _list(self, type: Type, parts: Sequence[Typed], length: int) -> Typed:
        left = length - len(parts)
        items = [part.text.lstrip() for part in parts] + [f"... {left} more"] * bool(left)
        opening, closing = "[]" if self._language is Language.RUST else "{}"
        opening = spelling(type) + opening if self._language is Language.GO else opening
        values = [*(part.value for part in parts), *_rest(left)]
        return Typed(values, dialects.listed(opening, items, closing))

    # Pointers

    def _pointer(self, type: Pointer, offset: int, levels: int) -> Typed:
        address = self._memory.number(offset, Part(0))
        if type.is_reference or type.language is Language.GO:
            return self._followed(type, type.target, offset, 0, levels)
        if type.alias and type.language is Language.C:  # a map, a channel or a function of Go's
            return Typed(address, f"({spelling(type)})({hex(address) if address else 'nil'})")
        return Typed(address, hex(address))

    def _followed(self, type: Type, target: Type, origin: int, skip: int, levels: int) -> Typed:
        language, address = self._language, self._memory.number(origin, Part(0))
        is_reference = isinstance(type, Pointer) and type.is_reference
        if not address and not is_reference and language is not Language.RUST:
            return Typed(None, f"({spelling(type)})(nil)" if language is Language.GO else "nullptr")
        if language is Language.RUST and not target.size:
            return self.part(target, origin, levels)
        block = self._memory.block(origin, skip)
        if block is None:
            place = f"({spelling(type)})({address:#x})" if language is Language.GO else hex(address)
            return _CUT if language is Language.RUST else Typed("...", place)
        value, text = self.part(target, block.offset, levels)
        if language is Language.GO:
            return Typed(value, f"&{text}")
        is_transparent = is_reference or language is Language.RUST
        return Typed(value, text if is_transparent else f"{address:#x} -> {text.lstrip()}")

    def _interface(self, type: Struct, form: forms.Interface, offset: int) -> Typed:
        if not self._memory.number(offset, form.word):
            return Typed(None, f"{spelling(type)}(nil)")
        name, data = self._type_name(form, offset) or "...", self._memory.number(offset, form.data)
        value: dict[str, Value] = {"type": name, "data": data}
        return Typed(value, f"{spelling(type)}({printable(name)}) {data:#x}")

    def _type_name(self, form: forms.Interface, offset: int) -> str:
        """ "" where it was not copied, or the type was made at run time."""
        memory, names, origin = self._memory, form.names, offset + form.word.offset
        if form.descriptor is not None:
            if not (table := memory.block(origin, form.descriptor)):
                return ""
            origin = table.offset
        if not names or not (descriptor := memory.block(origin)):
            return ""
        distance = memory.number(descriptor.offset + names.name, Part(0, 32))
        if distance >= names.size or not (name := memory.block_for(descriptor.offset + names.name)):
            return ""
        if not 0 <= descriptor.address - (name.address - distance) < names.size:
            return ""
        stored = self._data[name.offset : name.offset + name.size]
        length, start = uleb(stored[:3] + b"\0", 1)
        star = memory.number(descriptor.offset + names.flags, Part(0, 8)) & forms.EXTRA_STAR
        text = decode(stored[start + bool(star) : start + length])
        return text + "..." * (start + length > len(stored))


def _rest(count: int) -> list[Value]:
    return [{"...": count}] if count else []


def _rust_tuple(name: str, items: list[str], closing: str = ")") -> str:
    if len(items) == 1:  # so that `Some(Point {` stays on one line
        return f"{name}({items[0]}{closing}"
    return dialects.listed(f"{name}(", items, closing)
