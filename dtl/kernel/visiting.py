"""Runs a program for each thread of a process. providers/c/visit.h explains a visit."""

from __future__ import annotations

import os
import struct
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import cached_property

from dtl.abi.headers import header
from dtl.abi.linkage import ProgramKind
from dtl.base.errors import DtlError
from dtl.base.tuples import NamedTuple
from dtl.kernel.bytecode import CALL, INSTRUCTION
from dtl.kernel.compiler import Function, Reference
from dtl.kernel.linker import Linked, Linker
from dtl.kernel.program import ATTACH_ITERATOR, Program, Target, load
from dtl.kernel.requirements import explain_failure
from dtl.kernel.syscalls import Command, address, bpf
from dtl.providers.visits import KERNEL_FUNCTIONS, kernel_ids

_STAND_INS = {  # by the helper's number; dtl.h has their names
    8: "dtl_visited_cpu",
    14: "dtl_visited_ids",
    15: "dtl_visited_uid_gid",
    35: "dtl_visited_task",
    112: "dtl_visited_read",
    114: "dtl_visited_read_text",
    148: "dtl_visited_read",
    156: "dtl_visited_storage",
    158: "dtl_visited_typed_task",
    175: "dtl_visited_regs",
}
# These too speak of the running thread: its name, kernel stack, cgroup and ids, and signals to it.
_WITHOUT_STAND_IN = (16, 37, 67, 80, 109, 117, 120, 123)
_ABOUT_THE_VISITOR = "dtl_sign_claim"  # the thread that holds a claim is the one that really runs
_KERNEL_FUNCTION = 2  # in a call's source: the value is an id in the kernel's BTF

_C = header("visit.h")
_REAL_HELPER = _C["REAL_HELPER"]
_FIRST, _AGAIN, _LAST = _C.enum("visit_attempt").values()
_CONTROLS = _C.struct("visit").codec("round", "attempt", "seen", "reached_last")
_HANDED_BACK = _C.struct("handed_back").codec("tid", "kernel_tid", "cpu")
_LINK = struct.Struct("IIIIQI4x")  # union bpf_attr, for LINK_CREATE
_SCOPE = struct.Struct("II8x")  # union bpf_iter_link_info: a thread, or else a process

_MOST_ATTEMPTS = 12  # at a thread that goes on and off the CPU faster than it can be looked at
_MOST_LINKS = 256  # that are kept from one round to the next
_MOST_PASSES = 64  # through a process whose threads keep exiting under the iterator


class _Running(NamedTuple):
    """How to load the program for threads that are on a CPU."""

    linker: Linker
    entry: str
    omit: Collection[str]


class Visitor(Program):
    """The pair of programs that begins with `entry`. One thread at a time may use it."""

    def __init__(self, linker: Linker, entry: str, omit: Collection[str] = ()) -> None:
        linked = _with_stand_ins(linker, entry, omit)
        target = Target(ATTACH_ITERATOR, kernel_ids()["bpf_iter_task"])
        super().__init__(linked, ProgramKind.VISIT, linker.constants["firing_bytes"], False, target)
        self.maps = linker.maps
        self._controls = linker.maps["visit"].memory
        self._partner = _Running(linker, f"{entry}_running", omit)
        self._round = 0
        self._links: dict[int, int] = {}  # by pid

    @cached_property
    def running(self) -> Program:
        """Loaded when it is first needed, which takes as long as verifying the clauses does."""
        linker, entry, omit = self._partner
        return load(linker, entry, ProgramKind.DIRECT, omit=omit)

    def visit(self, pids: Sequence[int]) -> list[int]:
        """Visits each of their threads once. Gives the pids in which some may have been missed."""
        self._round = _CONTROLS.unpack_from(self._controls)[0] + 1  # generations share the count
        missed = [pid for pid in pids if not self._visit_process(pid)]
        if len(self._links) > len(pids):
            for pid in self._links.keys() - set(pids):
                os.close(self._links.pop(pid))
        return missed

    def visit_sleeper(self, tid: int) -> None:
        """Runs only the first program, for one thread, whatever its state."""
        self._revisit(tid, _LAST)

    def close(self) -> None:
        while self._links:
            os.close(self._links.popitem()[1])
        if "running" in vars(self):
            self.running.close()
        super().close()

    def _visit_process(self, pid: int) -> bool:
        if pid not in self._links:
            if len(self._links) >= _MOST_LINKS:
                os.close(self._links.popitem()[1])
            self._links[pid] = self._link(0, pid)
        for _ in range(_MOST_PASSES):
            _CONTROLS.pack_into(self._controls, 0, self._round, _FIRST, 0, 0)
            threads = _iterator(self._links[pid])
            try:
                # A read this short returns with the first thread that is handed back.
                while found := os.read(threads, _HANDED_BACK.size):
                    self._chase(*_HANDED_BACK.unpack(found))
            finally:
                os.close(threads)
            _, _, seen, reached_last = _CONTROLS.unpack_from(self._controls)
            if reached_last or not seen:
                return True
        return False

    def _chase(self, tid: int, kernel_tid: int, cpu: int) -> None:
        for attempts_left in reversed(range(_MOST_ATTEMPTS)):
            if self._interrupt(kernel_tid, cpu):
                return
            if not (found := self._revisit(tid, _AGAIN if attempts_left else _LAST)):
                return
            _, kernel_tid, cpu = _HANDED_BACK.unpack(found)

    def _interrupt(self, kernel_tid: int, cpu: int) -> bool:
        program = self.running
        try:
            return bool(program.run([kernel_tid], cpu=cpu))
        except OSError:  # the CPU has gone offline
            return False

    def _revisit(self, tid: int, attempt: int) -> bytes:
        _, _, *progress = _CONTROLS.unpack_from(self._controls)
        with ExitStack() as opened:
            opened.callback(os.close, link := self._link(tid, 0))
            opened.callback(os.close, thread := _iterator(link))
            _CONTROLS.pack_into(self._controls, 0, self._round, attempt, *progress)
            found = os.read(thread, _HANDED_BACK.size)
        _CONTROLS.pack_into(self._controls, 0, self._round, _FIRST, *progress)
        return found

    def _link(self, tid: int, pid: int) -> int:
        assert tid or pid, "an iterator with neither goes through the whole machine"
        scope = _SCOPE.pack(tid, pid)
        attributes = _LINK.pack(self.fd, 0, ATTACH_ITERATOR, 0, address(scope), len(scope))
        return _descriptor(Command.LINK_CREATE, attributes)


def _iterator(link: int) -> int:
    return _descriptor(Command.ITER_CREATE, struct.pack("II", link, 0))


def _descriptor(command: Command, attributes: bytes) -> int:
    try:
        return bpf(command, attributes)
    except OSError as error:
        raise explain_failure("cannot look at a process's threads", error) from None


def _with_stand_ins(linker: Linker, entry: str, omit: Collection[str]) -> Linked:
    """The program, linked so that the visited thread passes for the running one."""
    reached = [function for _, function in linker.link(entry, sleepable=True, omit=omit).functions]
    functions = {f.name: f if f.name == _ABOUT_THE_VISITOR else _redirected(f) for f in reached}
    functions |= {name: _with_kernel_calls(linker.functions[name]) for name in _STAND_INS.values()}
    constants = {**linker.constants, "visiting": 1, "task_type": kernel_ids()["task_struct"]}
    try:
        return Linker(functions, linker.maps, constants).link(entry, sleepable=True, omit=omit)
    except DtlError:  # it has just been linked, so the stand-ins' level of calls is one too many
        raise DtlError(
            "a script with a wall probe can take no user stack in ERROR, "
            "nor take one if it has over 128 descriptions"
        ) from None


def _redirected(function: Function) -> Function:
    code = bytearray(function.code)
    references = [each for each in function.references if each.kind != "READ_USER"]
    for position, (opcode, _, _, helper) in enumerate(INSTRUCTION.iter_unpack(function.code)):
        if opcode != CALL:
            continue
        if helper in _WITHOUT_STAND_IN:
            raise DtlError("a clause of a wall probe uses something that only a running thread has")
        if helper in _STAND_INS:
            references.append(Reference(position, "CALL", _STAND_INS[helper]))
        elif helper - _REAL_HELPER in _STAND_INS:
            INSTRUCTION.pack_into(
                code, position * INSTRUCTION.size, CALL, 0, 0, helper - _REAL_HELPER
            )
    return function._replace(code=bytes(code), references=tuple(references))


def _with_kernel_calls(function: Function) -> Function:
    code, references = bytearray(function.code), []
    for reference in function.references:
        if reference.kind == "CALL" and reference.name in KERNEL_FUNCTIONS:
            call = (CALL, _KERNEL_FUNCTION << 4, 0, kernel_ids()[reference.name])
            INSTRUCTION.pack_into(code, reference.position * INSTRUCTION.size, *call)
        else:
            references.append(reference)
    return function._replace(code=bytes(code), references=tuple(references))
