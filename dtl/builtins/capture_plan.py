"""Which pointers print() follows in a value of a type, as the links of abi/c/capture_layout.h."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache

from dtl.abi.headers import header
from dtl.base.tuples import NamedTuple
from dtl.config.options import Options
from dtl.lang import forms, types
from dtl.lang.types import Array, Language, Pointer, Struct, Type

_C = header("capture_layout.h")
BLOCK = _C.struct("dtl_block")
_FIELDS = ("kind", "shift", "spare_bits", "depth", "next", "stride", "at", "skip", "most", "value")
_LINK = _C.struct("dtl_link").codec(*_FIELDS)

MOST_LINKS = 400  # of one print(); each takes three statements of C
_MOST_LEVELS = 100  # of structs within structs
_LARGEST_ELEMENT = 0xFFFF
_FARTHEST_SKIP = 0x7FFF
_NAME_BYTES = 200  # of a Go type's name, with its flags and its length


class Link(NamedTuple):
    kind: str  # of enum dtl_link_kind, less the DTL_LINK_
    at: int = 0
    value: int = 0
    stride: int = 0
    most: int = 1
    skip: int = 0
    depth: int = 0
    element: Type | None = None  # whose links are followed in turn
    then: Link | None = None  # or else the one link that is
    part: forms.Part = forms.Part(0)  # of a test
    over: int = 0  # links that a test or a jump passes over

    def moved(self, offset: int) -> Link:
        has_length = self.kind in ("COUNTED", "BOUNDED")
        return self._replace(at=self.at + offset, value=self.value + offset * has_length)


Group = tuple[Link, ...]
"""Links that jump only to one another, so that a plan can be cut between groups."""


class Plan(NamedTuple):
    table: bytes  # the links for the value itself start at the second
    size: int  # the most that their blocks can take, up to the limit
    names: forms.TypeNames | None  # if a link needs to know where Go's types start


def plan(type: Type, options: Options) -> Plan | None:
    """None if the value holds all that print() shows of it."""
    planner = _Planner(options)
    return planner.plan(type) if planner.groups(type) else None


def is_followed(type: Pointer) -> bool:
    """A pointer of C's or C++'s, or a raw one of Rust's, need not point to anything."""
    return (type.is_reference or type.language is Language.GO) and type.target.size > 0


class _Planner:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._groups: dict[Type, list[Group]] = {}
        self._names: forms.TypeNames | None = None
        self._level = 0

    def plan(self, whole: Type) -> Plan:
        links, starts = [Link("END")], dict[Type | Link | None, int]()
        pending: list[tuple[Type | Link, int]] = [(whole, 0)]
        for key, depth in pending:
            if key not in starts and depth <= self._options.printdepth:
                groups = [(key,)] if isinstance(key, Link) else self.groups(key)
                own = _within(groups, MOST_LINKS - len(links))
                starts[key] = len(links) if own else 0
                links += [*own, Link("END")] if own else []
                pending += (
                    (then, depth + each.depth)
                    for each in own
                    if (then := each.then or each.element)
                )
        nexts = [each.over or starts.get(each.then or each.element, 0) for each in links]

        @cache
        def size(start: int, depth: int) -> int:
            total, end = 0, links.index(Link("END"), start)
            for link, inner in zip(links[start:end], nexts[start:end], strict=True):
                if link.stride and link.depth <= depth:
                    total += BLOCK.size + -(-link.most * link.stride // 8) * 8
                    total += link.most * size(inner, depth - link.depth)
            return total

        most = min(size(starts[whole], self._options.printdepth), room(self._options))
        return Plan(b"".join(map(_packed, links, nexts)), most, self._names)

    def groups(self, type: Type) -> list[Group]:
        if type not in self._groups:
            if self._level > _MOST_LEVELS:
                return []
            self._level += 1
            found, count = [], 0
            for group in self._find(type):
                if (count := count + len(group)) >= MOST_LINKS:
                    break
                found.append(group)
            self._groups[type] = found
            self._level -= 1
        return self._groups[type]

    def _at(self, type: Type, offset: int) -> Iterator[Group]:
        return (tuple(link.moved(offset) for link in group) for group in self.groups(type))

    def _find(self, type: Type) -> Iterator[Group]:
        if isinstance(type, Pointer) and is_followed(type):
            yield from self._pointer(Link("FIXED"), type.target)
        elif isinstance(type, Array) and self.groups(type.element):
            for n in range(min(type.length, self._options.printlength)):
                yield from self._at(type.element, n * type.element.size)
        elif isinstance(type, Struct) and not type.union:  # nothing says which member is in use
            yield from self._of_struct(type)

    def _of_struct(self, type: Struct) -> Iterator[Group]:
        match form := type.form:
            case forms.Sequence():
                yield from self._sequence(form)
            case forms.BitVector(start):
                yield (Link("FIXED", start.offset, stride=8),)
            case forms.Handle(target, start, skip, is_array):
                if not is_array:
                    yield from self._pointer(Link("FIXED", start.offset, skip=skip), target)
            case forms.Wrapper(member):
                yield from self._at(member.type, member.offset)
            case forms.Choice(variants):
                yield from self._choice(variants)
            case forms.Interface():
                yield from self._interface(form)
            case _:
                for member in type.members:
                    # The form has the virtual bases of the other bases too.
                    inner = self._at(member.type, member.offset)
                    yield from (each for each in inner if member.name or each[0].kind != "BASE")
                for base in form.bases if isinstance(form, forms.Heir) else ():
                    yield from self._pointer(Link("BASE", base.holder, skip=base.slot), base.type)

    def _pointer(self, link: Link, element: Type) -> Iterator[Group]:
        """Text and bytes lead nowhere, so they add no depth."""
        if 0 < element.size <= _LARGEST_ELEMENT and abs(link.skip) <= _FARTHEST_SKIP:
            is_leaf = isinstance(element, types.Integer | types.Floating)
            yield (link._replace(stride=element.size, element=element, depth=int(not is_leaf)),)

    def _sequence(self, form: forms.Sequence) -> Iterator[Group]:
        is_text = form.is_text or form.element.name == "uint8"  # Go's []byte
        most = self._options.strsize if is_text else self._options.printlength
        link = Link("FIXED", form.start.offset, most=most, skip=form.skip)
        if isinstance(form.length, int):
            link = link._replace(most=min(most, form.length))
        else:
            kind = "BOUNDED" if form.is_bounded else "COUNTED"
            link = link._replace(kind=kind, value=form.length.offset)
        for group in self._pointer(link, form.element):
            yield _branches([((form.short.test,), ()), ((), group)]) if form.short else group

    def _choice(self, variants: Iterable[forms.Variant]) -> Iterator[Group]:
        branches, left = [], MOST_LINKS // 2
        for _, tests, payload in variants:
            links = _within(self._at(payload.type, payload.offset), left) if payload else ()
            branches.append((tests, links))
            left -= len(links)
        if any(links for _, links in branches):
            # A variant that leads nowhere needs its tests only to keep out one that has none.
            tests, links = branches[-1]
            yield _branches([each for each in branches if each[1] or (links and not tests)])

    def _interface(self, form: forms.Interface) -> Iterator[Group]:
        names = self._names = self._names or form.names
        if names and names == form.names:
            link = Link("NAME", names.name, stride=_NAME_BYTES)
            link = Link("FIXED", stride=max(names.name + 4, names.flags + 1), then=link)
            if form.descriptor is not None:
                link = Link("FIXED", stride=8, skip=form.descriptor, then=link)
            yield (link._replace(at=form.word.offset),)


def room(options: Options) -> int:
    """For the blocks of one print()."""
    return min(options.printsize, 64 * 1024) // 8 * 8


def _within(groups: Iterable[Group], most: int) -> Group:
    links: list[Link] = []
    for group in groups:
        if len(links) + len(group) > most:
            break
        links += group
    return tuple(links)


def _branches(branches: list[tuple[tuple[forms.Test, ...], Group]]) -> Group:
    """Follows the links of the first branch whose tests all hold."""
    rest: Group = ()
    for tests, links in reversed(branches):
        if rest:
            links = (*links, Link("JUMP", over=len(rest)))
        for part, value in tests:
            links = (Link("TEST", part.offset, value, part=part, over=len(links)), *links)
        rest = links + rest
    return rest


def _packed(link: Link, next: int) -> bytes:
    kind, (start, bits) = _C[f"DTL_LINK_{link.kind}"], link.part
    head = (kind, start % 8, 64 - bits, link.depth, next, link.stride)
    return _LINK.pack(*head, link.at, link.skip, link.most, link.value)
