"""The interface between the unwinder and a runtime. docs/runtimes.md explains it as a whole.

    Runtime      one for all: the hook's C, and how to recognise a file
    RuntimeFile  one for each file: the code that it claims, and data for the hook
    Instance     one for each process: more data, and the naming of functions
    Code         one for each function: the frames at a position in it

All that comes from a target is untrusted. Any of these may raise one of binary.files.MALFORMED,
which counts as having no answer.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from enum import Flag, auto
from typing import TYPE_CHECKING

from dtl.abi.headers import header
from dtl.abi.linkage import Library
from dtl.base.tuples import NamedTuple
from dtl.binary.mappings import proc_directory, read_memory
from dtl.model.frames import RuntimeFrame

if TYPE_CHECKING:
    from dtl.binary.module import Module

PART_INTERPRETER = header("runtime_state.h")["PART_INTERPRETER"]

Code = Callable[[Sequence[int]], Sequence[RuntimeFrame] | None]
"""From the words of runtime_add_frame() to the frames there, innermost first; None if in doubt.

There are none in code that the runtime hides from its own traces. It is called when a stack is
read, which can be long after the process has gone.
"""


class Claim(NamedTuple):
    """Code at whose frames the hook is called. The addresses are the file's own."""

    start: int
    end: int
    part: int = PART_INTERPRETER  # what runtime_part() gives; at most 255
    steps: bool = False  # only the hook can find the caller, so a deferred walk ends here
    wrapped: bool = False  # anonymous code that calls it has a frame of 16 bytes, and does no more


class Process:
    """A process in which a runtime was found. It may have gone by now."""

    def __init__(self, pid: int, bias: int) -> None:
        self.pid = pid
        self.bias = bias  # add it to an address of the runtime's file
        self.reads = 0
        self._directory = ""

    def read(self, address: int, size: int) -> bytes:
        """Exactly that many bytes, or ValueError. The caller bounds a size that the target gave."""
        self.reads += 1
        data = read_memory(self._directory, address, size) if self._directory else b""
        if len(data) < size:  # the thread that served so far may have exited
            self._directory = proc_directory(self.pid)
            data = read_memory(self._directory, address, size)
        if len(data) < size:
            raise ValueError(f"cannot read {address:#x} in process {self.pid}")
        return data


class Instance:
    """A runtime in one process, from one exec to the next. A child of fork gets its own."""

    def data(self) -> bytes | None:
        """For runtime_instance(). None if the runtime has not started yet: it is asked again."""
        return b""

    def describe(self, code: int, check: int, description: bytes) -> Code | None:
        """Called within milliseconds of dtl_describe_code(), with what the hook gave.

        What it reads from the process may have changed since, and `check` is there to show that.
        """
        return None

    forgets = False
    """Whether what it was told can be dropped while the process lives, and be told again."""

    def forget(self, code: int, check: int) -> None:
        """Drops what `describe` kept. The hook sends it again before anything that needs it."""


class RuntimeFile(NamedTuple):
    claims: Sequence[Claim]  # at least one, and none overlaps another
    data: bytes = b""  # for runtime_file()
    attach: Callable[[Process], Instance] = lambda _: Instance()
    remapped: Sequence[int] = ()  # addresses from which the runtime maps its own file again


class Traits(Flag):
    NAMES = auto()
    """The hook adds frames. Only such a runtime has instances."""

    STEPS = auto()
    """Machine frames need the hook too, so it runs for ustack() and not just for jstack()."""

    GENERATES = auto()
    """The anonymous code of a process that has an instance is the runtime's."""

    CHAINED = auto()
    """The hook can follow its frames with no registers, so a deferred walk keeps them."""

    ANCHORED = auto()
    """The hook can find the generated frame that called native code, so a deferred walk goes on
    from there. It needs STEPS."""


class Runtime(NamedTuple):
    name: str  # as frames show it. The hook is the DTL_FUNCTION dtl_NAME_hook.
    traits: Traits
    library: Library  # defines the hook
    recognise: Callable[[Module], RuntimeFile | None]
    """Asked once about every file that a stack can reach, so it must refuse most of them cheaply.

    For a version that it does not know, it calls `module.warn` and gives None.
    """
    is_starting: Callable[[Collection[str]], bool] = lambda _: False
    """From the names of a process's modules: whether it is about to load and start the runtime.

    A command that dtl launches is held at each new library for as long as this is true.
    """

    @property
    def hook(self) -> str:
        return f"dtl_{self.name}_hook"
