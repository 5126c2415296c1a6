"""What a struct of the target stands for in its own language, and where its bytes say so.

A form is plain data, made from debug information. The checker turns it into reads of the target,
print() into a list of pointers to follow, and the output into text. Offsets are from the start of
the struct, in bytes unless they say otherwise.
"""

from __future__ import annotations

from dtl.base.tuples import NamedTuple
from dtl.lang.types import Member, Struct, Type

MOST_BYTES = 1 << 48
"""More than a process can hold, so a longer sequence is damaged."""


class Part(NamedTuple):
    """An unsigned number that lies within eight bytes."""

    bit_offset: int
    bits: int = 64

    @property
    def offset(self) -> int:
        return self.bit_offset // 8


class Test(NamedTuple):
    part: Part
    value: int  # that the part has if the test holds


class Short(NamedTuple):
    """A string's characters, while they are few enough to lie in the struct itself."""

    test: Test
    length: Part
    characters: Member


class Sequence(NamedTuple):
    """A string, a slice or a vector."""

    element: Type
    start: Part  # the pointer to the elements
    length: Part | int
    is_bounded: bool = False  # `length` and `capacity` are addresses past the end, and not counts
    capacity: Part | None = None
    least_capacity: int = 0  # below this length, `capacity` may hold something else
    skip: int = 0  # bytes between where `start` points and the first element
    is_text: bool = False
    short: Short | None = None

    @property
    def is_string(self) -> bool:
        """Whether D takes it for a string of its own."""
        return self.is_text and self.element.size == 1


class BitVector(NamedTuple):
    """`std::vector<bool>`. Its length is `rest`, and eight for each byte from `start` to `end`."""

    start: Part
    end: Part
    rest: Part


class Handle(NamedTuple):
    """A smart pointer."""

    target: Type
    start: Part
    skip: int = 0  # bytes of counts before the target
    is_array: bool = False  # of unknown length


class Wrapper(NamedTuple):
    """It is no more than its one member, as `std::array` is."""

    member: Member


class Variant(NamedTuple):
    name: str
    tests: tuple[Test, ...]  # all hold; none, for the variant that is left when no other's do
    payload: Member | None  # what a script gets by the variant's name


class Choice(NamedTuple):
    """`std::optional`, or an enum of Rust's. A variant without tests comes last."""

    variants: tuple[Variant, ...]
    is_optional: bool = False  # of its two variants, one has a payload


class TypeNames(NamedTuple):
    """How the descriptor of a Go type leads to its name."""

    module: str
    symbol: str  # at which the module's descriptors and names start
    address: int  # of that symbol; 0 if the module can be loaded anywhere
    size: int  # of them all
    flags: int  # the offset in a descriptor of its flags,
    name: int  # and of its name's distance from the symbol


class Interface(NamedTuple):
    """Go's. Its first word is 0 if it is nil."""

    word: Part  # points to a descriptor, or to a table of methods
    data: Part
    descriptor: int | None  # where that table points to the descriptor
    names: TypeNames | None


class VirtualBase(NamedTuple):
    type: Struct
    holder: int  # the offset of the class that inherits it, which starts with its vtable's address
    slot: int  # where that vtable has the distance from the holder to the base; it is negative


class Heir(NamedTuple):
    """A C++ class with bases that lie at no fixed offset."""

    bases: tuple[VirtualBase, ...]


class Embedding(NamedTuple):
    """A Go struct that also answers to the names of these members' members."""

    members: tuple[Member, ...]


class Wide(NamedTuple):
    """An integer of 128 bits."""

    signed: bool


class Gap(NamedTuple):
    """Bytes that the probe could not get."""

    start: int
    end: int
    note: str = "<optimized away>"  # "" leaves out a member that lies wholly in the gap
    when: Test | None = None


class Gapped(NamedTuple):
    """A struct that dtl has put together for print()."""

    gaps: tuple[Gap, ...]
    sole: bool = False  # it prints as its one member does


Form = (
    Sequence | BitVector | Handle | Wrapper | Choice | Interface | Heir | Embedding | Wide | Gapped
)

EXTRA_STAR = 2
"""A flag of a Go descriptor: its name is stored with a `*` in front, to serve the pointer too."""
