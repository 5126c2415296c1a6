"""Reads the journal that each program of the matrix prints of its own calls.

A journal has one event a line. Numbers are hexadecimal.

    function NAME KIND PARAMETERS RESULTS   declares a function, by the name in its source
    thread PATTERN        a new stack, whose outermost frames match PATTERN; `joined` ends it
    call KEY WORD...      a direct call, with its arguments
    pointer KEY WORD...   a call through a pointer
    callback KEY WORD...  a call by way of other people's code, such as qsort or a signal
    tail                  the next call is the last thing that this function does
    return WORD...        the innermost call has ended, and so have those that tail-called it
    try, tried, caught    a handler is set, is left, or has ended the calls since its `try`
    allocate SIZE         a call of the allocator; no two have the same size
    end                   the program ran to its end

The program's own functions have `own_` in their names, and KEY is the name from there on.
PARAMETERS and RESULTS are `-`, or types with commas between: i8 to u64, `pair` for two words,
`float` for none, `hidden` for a word that the program does not know, and `implicit` for such a word
that is no parameter in the source. A type ends in `?` if the compiler may drop or replace that
parameter: it is unused, constant or only dereferenced.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

# The kinds of function.
FIXED = "fixed"  # never inlined, and keeps the calling convention
FREE = "free"  # never inlined, but the compiler may drop or change its parameters
INLINE = "inline"  # always inlined

_WORDS = {"pair": ["u64", "u64"], "float": [], "implicit": ["hidden"]}
_GENERATED = re.compile(r"\.func\d|\.gowrap|\.deferwrap|-fm$|\{closure|\{shim|_cgo|_Cfunc_")


class Function(NamedTuple):
    name: str
    kind: str
    parameters: list[str]
    results: list[str]

    @property
    def may_be_changed(self):
        return any(name.endswith("?") for name in self.parameters)


class Caller(NamedTuple):
    """One level of a stack."""

    key: str
    reached_by: str  # "call", "pointer" or "callback"
    in_tail_call: bool = False


class Chain(NamedTuple):
    callers: tuple[Caller, ...]  # innermost first
    root: str  # the pattern for the frames beyond them


class Call(NamedTuple):
    """A call's entry, with its arguments, or its return, with its results."""

    words: list[int]
    chain: Chain
    left_through_pointer: bool = False  # on the way to its result was such a tail call


@dataclass
class Journal:
    functions: dict[str, Function] = field(default_factory=dict)
    calls: dict[str, list[Call]] = field(default_factory=lambda: defaultdict(list))
    returns: dict[str, list[Call]] = field(default_factory=lambda: defaultdict(list))
    allocations: dict[int, Chain] = field(default_factory=dict)


def key_of(name):
    """The key of one of the program's own functions, or None for any other name."""
    found = re.search(r"\bown_[a-z0-9_]+", name or "")
    return found[0] if found and not _GENERATED.search(name) else None


def words(types):
    """The type of each integer register or stack slot that values of these types take."""
    return [word for name in types for word in _WORDS.get(name.rstrip("?"), [name])]


def narrow(value, type_name):
    """The value that a word stands for. The bits beyond a narrow type's own mean nothing."""
    if type_name == "hidden":
        return None
    bits = int(type_name[1:].rstrip("?"))
    value %= 1 << bits
    return value - (1 << bits) if type_name[0] == "i" and value >> (bits - 1) else value


def read(text):
    journal, threads, handlers = Journal(), [], []
    lines = [line.split() for line in text.splitlines() if line]
    assert lines[-1:] == [["end"]], "the program did not run to its end"
    for event, *rest in lines[:-1]:
        stack, root = threads[-1] if threads else ([], "")
        if event == "function":
            types = [[] if listed == "-" else listed.split(",") for listed in rest[2:]]
            journal.functions[key_of(rest[0])] = Function(rest[0], rest[1], *types)
        elif event == "thread":
            threads.append(([], " ".join(rest)))
        elif event == "joined":
            assert not threads.pop()[0], "a thread ended inside a call"
        elif event in ("call", "pointer", "callback"):
            stack.append(Caller(rest[0], event))
            arguments = [int(word, 16) for word in rest[1:]]
            journal.calls[rest[0]].append(Call(arguments, Chain(tuple(stack[::-1]), root)))
        elif event == "tail":
            stack[-1] = stack[-1]._replace(in_tail_call=True)
        elif event == "return":
            results = [int(word, 16) for word in rest]
            through_pointer = False
            while True:
                chain, ended = Chain(tuple(stack[::-1]), root), stack.pop()
                journal.returns[ended.key].append(Call(results, chain, through_pointer))
                through_pointer |= ended.reached_by == "pointer"
                if not (stack and stack[-1].in_tail_call):
                    break
        elif event == "try":
            handlers.append(len(stack))
        elif event in ("tried", "caught"):
            del stack[handlers.pop() :]
        else:
            assert event == "allocate", f"unknown event {event}"
            journal.allocations[int(rest[0], 16)] = Chain(tuple(stack[::-1]), root)
    assert not threads, "a thread was never joined"
    return journal
