"""A variable of the kernel or of a target, as in a.out`counter."""

from __future__ import annotations

from dtl.base.tuples import NamedTuple
from dtl.lang.types import Type


class LibraryPlace(NamedTuple):
    """Addresses in a library's first copy, by which unwind/c/loaded_copies.h finds the others."""

    own: int = 0  # of the library's own variable, even if the program holds the one in use
    code: int = 0
    code_size: int = 0
    header: int = 0


class ThreadPlace(NamedTuple):
    """The arguments of dtl_thread_local, in builtins/c/thread_locals.h."""

    how: int = 0
    slot: int = 0
    offset: int = 0
    generations: int = 0


class Variable(NamedTuple):
    type: Type | None
    address: int
    library: str = ""  # the module's name, unless it is the program, which is loaded only once
    copies: int = 1
    place: LibraryPlace = LibraryPlace()
    thread: ThreadPlace | None = None  # in place of an address, if it is thread-local
