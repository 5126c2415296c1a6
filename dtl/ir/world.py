"""What the checker asks about things outside the script."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from dtl.base.tuples import NamedTuple
from dtl.lang.types import Type
from dtl.providers.base import Argument, Description, Needs, Probe


class Symbol(NamedTuple):
    type: Type | None  # None without debug information: then only its address can be taken
    constant: str  # the DTL_CONST that holds its address
    library: str = ""  # the shared library that it is in, which can be loaded more than once
    copies: int = 1  # of that library, at present
    thread_local: bool = False


class World(Protocol):
    """A method may raise DtlError; the message is shown at the place in the script."""

    def target(self) -> int | None:
        """`$target`, or None with neither -p nor -c."""

    def match(self, description: Description) -> Sequence[Probe]: ...

    def explain(self, description: Description) -> str:
        """A hint on why nothing matched, or ""."""

    def awaits(self, description: Description) -> bool:
        """Whether a library that a target loads later could have such probes."""

    def foresee(self, description: Description) -> Sequence[Probe]:
        """The probes that it will have, if its library's file is found. They only give types."""

    def lacks(self, module: str) -> bool:
        """Whether there are targets, and none of them has loaded such a module."""

    def arguments(self, probe: Probe) -> Sequence[Argument]: ...

    def values(self, probe: Probe) -> Mapping[str, Argument]: ...

    def refuse(self, probe: Probe, needs: Needs) -> str:
        """Why a clause with these needs cannot run at this probe, or ""."""

    def kernel_type(self, name: str) -> Type | None:
        """By a name such as "struct task_struct", "enum pid_type" or "gfp_t"."""

    def symbol(self, module: str, name: str) -> Symbol | None:
        """A variable of the target, or of the kernel if `module` is ""."""

    def library(self) -> Sequence[str]:
        """D declarations that every script can use. Each is checked when it is first needed."""

    def warn(self, message: str) -> None: ...


class Unattached:
    """A world with no probes, no symbols and no types but the kernel's and the library's."""

    def target(self) -> int | None:
        return 0

    def match(self, description: Description) -> Sequence[Probe]:
        return ()

    def explain(self, description: Description) -> str:
        return ""

    def awaits(self, description: Description) -> bool:
        return False

    def foresee(self, description: Description) -> Sequence[Probe]:
        return ()

    def lacks(self, module: str) -> bool:
        return False

    def arguments(self, probe: Probe) -> Sequence[Argument]:
        return ()

    def values(self, probe: Probe) -> Mapping[str, Argument]:
        return {}

    def refuse(self, probe: Probe, needs: Needs) -> str:
        return ""

    def kernel_type(self, name: str) -> Type | None:
        from dtl.providers.kernel_types import kernel_type

        return kernel_type(name)

    def symbol(self, module: str, name: str) -> Symbol | None:
        return Symbol(None, "")

    def library(self) -> Sequence[str]:
        from dtl.providers.d_library import library_parts

        return library_parts()

    def warn(self, message: str) -> None:
        """Nobody is listening."""
