"""Loads linked bytecode into the kernel."""

from __future__ import annotations

import errno
import functools
import os
import struct
from collections.abc import Collection, Sequence

from dtl.abi.linkage import UPROBE_SESSION, ProgramKind
from dtl.base.errors import DtlError
from dtl.base.tuples import NamedTuple
from dtl.kernel.btf_writer import BtfWriter
from dtl.kernel.bytecode import EXIT, INSTRUCTION, MOVE_CONSTANT, Instruction, encode
from dtl.kernel.linker import Linked, Linker
from dtl.kernel.private_stacks import require_safe
from dtl.kernel.requirements import LOCKED_DOWN, explain_failure, refused_for_lockdown
from dtl.kernel.syscalls import Command, address, bpf, object_info

ATTACH_ITERATOR, ATTACH_UPROBE_MULTI = 28, 48

_TYPES = {  # BPF_PROG_TYPE_KPROBE, _PERF_EVENT, _RAW_TRACEPOINT and _TRACING
    ProgramKind.UPROBE: 2,
    ProgramKind.SAMPLE: 7,
    ProgramKind.TRACEPOINT: 17,
    ProgramKind.SYSCALL: 17,
    ProgramKind.DIRECT: 17,
    ProgramKind.ANY_TRACEPOINT: 17,
    ProgramKind.VISIT: 26,
    ProgramKind.FENTRY: 26,
}
_SLEEPABLE = 1 << 4
_LICENSE = b"GPL\0"  # the kernel lets no other program read memory
_LOG_BYTES = 16 << 20
_LOAD = struct.Struct("IIQQIIQII16sIIIIQI16xII28x")  # union bpf_attr, for PROG_LOAD
_TEST_RUN = struct.Struct("I36xIIQQII8x")  # and for PROG_TEST_RUN
_ON_CPU = 1  # its flag
_MISSES = struct.Struct("208xQ")  # struct bpf_prog_info, as far as recursion_misses

_TOO_BIG = {
    "too large": "the script is too large for the kernel to verify; use fewer or simpler clauses",
    "too complex": "a clause has too many branches for the kernel to verify; split it",
    "combined stack size": "a clause is too complex for the kernel's stack; split it into several",
    "maps per program": "the script needs more maps than the kernel allows; use fewer key shapes",
}


class VerifierError(DtlError):
    """The kernel refused a program. `log` has its words, for dtl's developers."""

    def __init__(self, log: str) -> None:
        ending = log[-2000:]
        fallback = (
            "the kernel refused the program made from this script; "
            "this is a bug in dtl, and DTL_DEBUG=1 shows the details to report"
        )
        if refused_for_lockdown(ending):
            fallback = LOCKED_DOWN
        super().__init__(next((v for k, v in _TOO_BIG.items() if k in ending), fallback))
        self.log = log


class Target(NamedTuple):
    """The function of the kernel for which a tracing program is loaded."""

    attach_type: int = 0
    btf_id: int = 0
    btf_fd: int = 0  # of a module's BTF


SESSION = Target(attach_type=57)


class Program:
    """A program in the kernel. `multi` says that uprobe_multi links will attach it."""

    def __init__(
        self,
        linked: Linked,
        kind: ProgramKind,
        firing_bytes: int,
        multi: bool,
        target: Target | None = None,
    ) -> None:
        self.kind = kind
        self._target = target or Target()
        self.multi = multi and kind is ProgramKind.UPROBE
        self.attach_type = self._target.attach_type or ATTACH_UPROBE_MULTI * self.multi
        try:
            if kind is ProgramKind.UPROBE:
                require_safe(linked, lambda sample: self._load(sample, firing_bytes))
            self.fd = self._load(linked, firing_bytes)
        except OSError as error:
            raise explain_failure("cannot load a BPF program", error) from None

    def run(self, arguments: Sequence[int] = (), *, cpu: int | None = None) -> int:
        """Run a DIRECT program in this thread, or in an interrupt on a CPU. Gives 32 bits."""
        context = struct.pack("12Q", *arguments, *[0] * (12 - len(arguments)))
        place = (0, 0) if cpu is None else (_ON_CPU, cpu)
        attributes = bytearray(
            _TEST_RUN.pack(self.fd, len(context), 0, address(context), 0, *place)
        )
        bpf(Command.PROG_TEST_RUN, attributes)
        return int.from_bytes(attributes[4:8], "little")

    def missed(self) -> int:
        """The times that the kernel passed it over, as it was already running on that CPU."""
        object_info(self.fd, info := bytearray(_MISSES.size))
        return int(_MISSES.unpack(info)[0])

    def close(self) -> None:
        os.close(self.fd)

    def _load(self, linked: Linked, firing_bytes: int) -> int:
        types, function_table = _describe(linked, firing_bytes)

        def attempt(log: bytearray | None) -> int:
            attributes = _LOAD.pack(
                _TYPES[self.kind],
                len(linked.code) // INSTRUCTION.size,
                address(linked.code),
                address(_LICENSE),
                *((0, 0, 0) if log is None else (1, len(log), address(log))),
                0,
                _SLEEPABLE if _may_sleep(self.kind) else 0,
                linked.functions[0][1].name.encode()[:15],
                0,
                self.attach_type,
                types,
                8,
                address(function_table),
                len(linked.functions),
                self._target.btf_id,
                self._target.btf_fd,
            )
            while True:
                try:
                    return bpf(Command.PROG_LOAD, bytearray(attributes))
                except BlockingIOError:
                    continue  # a signal interrupted the verifier

        try:
            return attempt(None)
        except OSError as error:
            if error.errno in (errno.EPERM, errno.EMFILE):
                raise
            log = bytearray(_LOG_BYTES)
            try:
                return attempt(log)
            except OSError:
                raise VerifierError(log.partition(b"\0")[0].decode(errors="replace")) from None
        finally:
            os.close(types)


def load(
    linker: Linker,
    entry: str,
    kind: ProgramKind,
    *,
    multi: bool = False,
    omit: Collection[str] = (),
    target: Target | None = None,
) -> Program:
    """Link and load. If any function takes the firing, the constant `firing_bytes` is its size."""
    linked = linker.link(entry, sleepable=_may_sleep(kind), omit=omit)
    target = SESSION if entry == UPROBE_SESSION else target
    return Program(linked, kind, linker.constants.get("firing_bytes", 8), multi, target)


def _may_sleep(kind: ProgramKind) -> bool:
    if kind is ProgramKind.SYSCALL:
        return _tracepoints_may_sleep()
    return kind in (ProgramKind.UPROBE, ProgramKind.VISIT)


@functools.cache
def _tracepoints_may_sleep() -> bool:
    code = encode(Instruction(MOVE_CONSTANT), Instruction(EXIT))
    start = (_TYPES[ProgramKind.SYSCALL], 2, address(code), address(_LICENSE))
    attributes = _LOAD.pack(*start, 0, 0, 0, 0, _SLEEPABLE, b"", *[0] * 8)
    try:
        os.close(bpf(Command.PROG_LOAD, bytearray(attributes)))
    except OSError:
        return False
    return True


def _describe(linked: Linked, firing_bytes: int) -> tuple[int, bytes]:
    """The loaded BTF of a program's functions, and the table that says where each starts."""
    btf = BtfWriter()
    word, firing = btf.integer(8), btf.pointer(btf.block(firing_bytes))
    table = bytearray()
    for start, function in linked.functions:
        # The verifier takes a static function's arguments from each call, not from here.
        parameters = [word] * function.parameters if function.is_global else []
        if function.is_global and function.takes_firing:
            parameters[0] = firing
        described = btf.function(function.name, word, parameters, function.is_global)
        table += struct.pack("II", start, described)
    return btf.load(), bytes(table)
