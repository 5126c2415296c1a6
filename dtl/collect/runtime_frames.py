"""Finds runtimes in files and processes, and names the frames that their hooks have stored."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Sequence, Set
from typing import TYPE_CHECKING

from dtl.abi.headers import header
from dtl.base.errors import DtlError, Warn
from dtl.base.tuples import NamedTuple
from dtl.binary.files import MALFORMED
from dtl.binary.mappings import live_thread
from dtl.binary.module import Module
from dtl.binary.modules import Modules
from dtl.kernel.maps import Maps
from dtl.kernel.ring import Ring
from dtl.model.frames import RuntimeFrame
from dtl.process import procfs
from dtl.unwind import words
from dtl.unwind.library import MOST_INSTANCES
from dtl.unwind.runtime import Code, Instance, Process, Runtime, RuntimeFile, Traits
from dtl.unwind.tables import Table, unwind_table

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

_C = header("runtime_state.h")
_KEY_MEMBERS = ("start_code", "end_code", "start_stack", "pid", "runtime")
_FILE_KEY = _C.struct("file_key").codec("module", "runtime")
_FILE = _C.struct("runtime_file").codec("shift", "data")
_INSTANCE_KEY = _C.struct("instance_key").codec(*_KEY_MEMBERS)
_INSTANCE = _C.struct("runtime_instance").codec("module", "origin", "has_data", "data")
_INSTANCE_NOTICE = _C.struct("instance_notice").codec(
    "id", *(f"key.{member}" for member in _KEY_MEMBERS), "module", "origin"
)
_CODE_NOTICE = _C.struct("code_notice").member("head").codec("id", "instance", "code", "check")
_DATA_BYTES = _C["RUNTIME_DATA_BYTES"]
_TOLD_SETS, _TOLD_WAYS = _C["TOLD_SETS"], _C["TOLD_WAYS"]

_ADDRESS = (1 << 64) - 1
_MOST_FUNCTIONS = 1 << 20
_FEW_FUNCTIONS = 2048  # those of a live process are all kept, while there are no more than this
_MOST_REMEMBERED_FRAMES = 1 << 16
_RETRY_SECONDS = 0.02  # between questions to a runtime that has not started
_SWEEP_SECONDS = 5.0
_PATIENCE = 0.1  # seconds, for a notice that waits behind one that another CPU has yet to finish


class _Key(NamedTuple):
    """As struct instance_key."""

    start_code: int
    end_code: int
    start_stack: int
    pid: int
    runtime: int

    def rows(self) -> tuple[bytes, bytes]:
        """Its own, and the one that its children use until they have theirs."""
        return _INSTANCE_KEY.pack(*self), _INSTANCE_KEY.pack(*self._replace(pid=0))


class _File(NamedTuple):
    module: Module
    number: int  # the module's id
    file: RuntimeFile
    shift: int  # as in struct runtime_file


class _Attached:
    def __init__(self, key: _Key, file: _File, bias: int) -> None:
        self.key, self.file = key, file
        self.process = Process(key.pid, bias)
        self.instance: Instance = file.file.attach(self.process)
        self.id = 0  # until a walk has met it


def _program(pid: int) -> tuple[int, ...]:
    """The three addresses of a _Key; none if the process is gone."""
    return tuple(map(int, procfs.program(live_thread(pid)).split()))


class RuntimeFrames:
    """Any thread may call it. `prepare` loads a module's table, for which it calls `table`."""

    def __init__(
        self,
        runtimes: Sequence[Runtime],
        maps: Maps,
        modules: Modules,
        warn: Warn,
        prepare: Callable[[Module], None],
    ) -> None:
        self._runtimes = dict(enumerate(runtimes, 1))
        self._maps, self._modules, self._warn, self._prepare = maps, modules, warn, prepare
        self._ring = Ring(maps["runtime_notices"])
        self._lock = threading.RLock()  # never held while a file is read
        self._recognised: dict[Module, dict[int, RuntimeFile]] = {}
        self._forgone: list[Runtime] = []
        self._files: dict[tuple[int, int], _File] = {}  # by module id and runtime
        self._by_key: dict[_Key, _Attached] = {}
        self._by_id: dict[int, _Attached] = {}
        self._starting: list[_Attached] = []
        self._retry_at = self._sweep_at = 0.0
        self._functions: dict[int, Code | None] = {}
        self._told: dict[int, tuple[int, int, int]] = {}  # for each of those: instance, code, check
        self._retired: set[int] = set()  # the hooks would describe these again
        self._frames: dict[Sequence[int], Sequence[RuntimeFrame]] = {}  # stacks share most
        self._searcher: ThreadPoolExecutor | None = None

    def fileno(self) -> int:
        return self._ring.fileno()

    def table(self, number: int, module: Module) -> Table:
        """The module's unwind table, with what runtimes claim of it marked for their hooks."""
        claims = {}
        for runtime, file in self._recognise(module).items():
            start = file.claims[0].start
            shift = start - (module.offset_of(start) or 0) & _ADDRESS
            self._files[number, runtime] = _File(module, number, file, shift)
            row = _FILE.pack(shift, _fitting(file.data))
            self._maps["runtime_files"].update(_FILE_KEY.pack(number, runtime), row)
            claims[runtime] = file.claims
        return unwind_table(module, claims)

    def remapped(self, module: Module) -> list[int]:
        """The offsets at which runtimes begin mappings of their own of the module's code."""
        addresses = (at for file in self._recognise(module).values() for at in file.remapped)
        return [offset for offset in map(module.offset_of, addresses) if offset is not None]

    def attach(self, pid: int) -> None:
        """To the runtimes of a process, among the files whose tables have been loaded."""
        if not any(self._names(runtime) for _, runtime in list(self._files)):
            return
        program, biases = _program(pid), self._biases(pid)
        for (_, runtime), file in list(self._files.items()):
            if program and file.module in biases and self._names(runtime):
                key = _Key._make((*program, pid, runtime))
                with self._lock:
                    if key not in self._by_key:
                        self._attach(key, file, biases[file.module])
                    elif self._by_key[key] in self._starting:
                        self._starting.remove(self._by_key[key])
                        self._publish(self._by_key[key])

    def of_module(self, module: Module) -> list[Runtime]:
        return [self._runtimes[number] for number in self._recognise(module)]

    def absent(self) -> list[Runtime]:
        """Those that no file has had so far."""
        met = {number for found in self._recognised.values() for number in found}
        return [runtime for number, runtime in self._runtimes.items() if number not in met]

    def forgo_compilers(self) -> list[str]:
        """Gives up those that no file has had so far. Gives the names of their hooks."""
        compilers = Traits.STEPS | Traits.GENERATES
        self._forgone = [runtime for runtime in self.absent() if compilers in runtime.traits]
        return [runtime.hook for runtime in self._forgone]

    def poll(self) -> None:
        """Takes up new functions at once, since they may not be there for long."""
        with self._lock:
            for notice in self._ring.take():
                id, instance, code, check = _CODE_NOTICE.unpack_from(notice)
                if id == instance:
                    self._meet(notice)
                    continue
                self._retired.discard(id)
                if not self._functions.get(id):
                    self._describe(id, instance, code, check, notice[_CODE_NOTICE.size :])
            if self._starting and time.monotonic() >= self._retry_at:
                self._retry_at = time.monotonic() + _RETRY_SECONDS
                waiting, self._starting = self._starting, []
                for each in waiting:
                    self._publish(each)
            is_crowded = len(self._by_key) > MOST_INSTANCES // 4
            if is_crowded and time.monotonic() >= self._sweep_at:
                self._forget_the_dead()

    def frames(self, stored: Sequence[int]) -> Sequence[RuntimeFrame]:
        """What the words of one frame stand for."""
        if known := self._frames.get(stored):
            return known
        id, deadline = stored[0] & words.ID, time.monotonic() + _PATIENCE
        while id and id not in self._functions and time.monotonic() < deadline:
            self.poll()
            if not self._ring.waiting():
                break
        with self._lock, contextlib.suppress(*MALFORMED):
            if (code := self._functions.get(id)) and (found := code(stored[1:])) is not None:
                if len(self._frames) >= _MOST_REMEMBERED_FRAMES:
                    self._frames.clear()
                self._frames[stored] = found
                return found
        return [RuntimeFrame(self._runtimes[words.runtime_of(stored[0])].name)]

    def size(self) -> int:
        return len(self._functions) + len(self._by_key)

    def has_retired(self) -> bool:
        return bool(self._retired)

    def busy_modules(self) -> set[Module]:
        """The files of the runtimes that are running."""
        with self._lock:
            self._forget_the_dead()
            return {each.file.module for each in self._by_key.values()}

    def forget_functions(self, seen: Set[int]) -> None:
        """`seen` has those that a search has just found in stacks.

        The others are retired, and go at the next call unless a walk has met them by then.
        """
        with self._lock, memoryview(self._maps["told_ids"].memory).cast("Q") as told:
            self.poll()
            if self._ring.waiting():  # a function may be on its way, whose parts are retired
                return
            for id in self._retired - seen:
                if not _untell(told, id):
                    instance, code, check = self._told.pop(id)
                    del self._functions[id]
                    if attached := self._by_id.get(instance):
                        attached.instance.forget(code, check)
            if self._retired:
                self._frames.clear()
            self._retired = set()
            is_many = len(self._functions) > _FEW_FUNCTIONS
            for id in self._told.keys() - seen:
                attached = self._by_id.get(self._told[id][0])
                if attached is None or (is_many and attached.instance.forgets):
                    _untell(told, id)
                    self._retired.add(id)

    def forget_files(self, numbers: Set[int], idle: Set[Module]) -> None:
        """Those ids of modules have been freed."""
        for key in [key for key in list(self._files) if key[0] in numbers]:
            del self._files[key]
            self._maps["runtime_files"].delete(_FILE_KEY.pack(*key))
        for module in idle:
            self._recognised.pop(module, None)

    def close(self) -> None:
        if self._searcher:
            self._searcher.shutdown(cancel_futures=True)
        self._ring.close()

    def _names(self, runtime: int) -> bool:
        return Traits.NAMES in self._runtimes[runtime].traits

    def _recognise(self, module: Module) -> dict[int, RuntimeFile]:
        def ask(runtime: Runtime) -> RuntimeFile | None:
            what = f"{runtime.name} runtime"
            file = module.attempt(what, lambda: runtime.recognise(module), None)
            if file and runtime in self._forgone:
                self._warn(
                    f"{module.name} brought the {what} after the start, so ustack() guesses the "
                    "frames of its compiled code; -Z or jstack() gives them"
                )
                return None
            return file

        if (found := self._recognised.get(module)) is None:
            answers = {number: ask(runtime) for number, runtime in self._runtimes.items()}
            found = self._recognised[module] = {n: f for n, f in answers.items() if f and f.claims}
        return found

    def _biases(self, pid: int) -> dict[Module, int]:
        try:
            return {each.module: each.bias for each in reversed(self._modules.loaded(pid))}
        except DtlError:  # dtl may not look into this process
            return {}

    def _meet(self, notice: bytes) -> None:
        id, *members, number, origin = _INSTANCE_NOTICE.unpack(notice)
        key = _Key._make(members)
        if not key.runtime:
            self._search_later(key.pid)
            return
        attached = self._by_key.get(key)
        # Without address randomization, an exec of the same program leaves the key as it was.
        if attached is None or attached.id not in (0, id):
            if not (file := self._files.get((number, key.runtime))):
                return  # the process has gone, and its file has been freed
            bias = origin - file.shift & _ADDRESS
            if Traits.GENERATES in self._runtimes[key.runtime].traits:
                # The walk may have met a copy of the file's code, which lies elsewhere.
                bias = self._biases(key.pid).get(file.module, bias)
            attached = self._attach(key, file, bias)
        if attached:
            attached.id, self._by_id[id] = id, attached

    def _search_later(self, pid: int) -> None:
        """The process runs anonymous code. To find whose it is can take seconds."""
        from concurrent.futures import ThreadPoolExecutor

        def search() -> None:
            try:
                for module in self._biases(pid):
                    if self._recognise(module):
                        self._prepare(module)
                self.attach(pid)
            except DtlError as error:
                self._warn(f"cannot look for a runtime in process {pid}: {error}")

        self._searcher = self._searcher or ThreadPoolExecutor(1, "runtimes")
        self._searcher.submit(search)

    def _attach(self, key: _Key, file: _File, bias: int) -> _Attached | None:
        try:
            attached = self._by_key[key] = _Attached(key, file, bias)
        except MALFORMED as error:
            self._warn(f"cannot follow the {self._runtimes[key.runtime].name} runtime: {error}")
            return None
        self._publish(attached)
        return attached

    def _publish(self, attached: _Attached) -> None:
        data, file = None, attached.file
        with contextlib.suppress(*MALFORMED):
            data = attached.instance.data()
        if _program(attached.key.pid) != attached.key[:3]:
            return
        if data is None:
            self._starting.append(attached)
        origin = attached.process.bias + file.shift & _ADDRESS
        row = _INSTANCE.pack(file.number, origin, data is not None, _fitting(data or b""))
        try:
            self._maps["runtime_instances"].update_many(dict.fromkeys(attached.key.rows(), row))
        except DtlError as error:
            self._warn(f"some frames of runtimes will be missing: {error}")

    def _describe(self, id: int, instance: int, code: int, check: int, description: bytes) -> None:
        if len(self._functions) >= _MOST_FUNCTIONS:
            self._warn(f"runtimes have run {_MOST_FUNCTIONS} functions; further ones get no names")
            return
        found = None
        if attached := self._by_id.get(instance):
            reads = attached.process.reads
            with contextlib.suppress(*MALFORMED):
                found = attached.instance.describe(code, check, description)
            # What was read after an exec is another program's memory.
            has_read = attached.process.reads != reads
            if has_read and _program(attached.key.pid) not in ((), attached.key[:3]):
                found = None
        self._functions[id], self._told[id] = found, (instance, code, check)

    def _forget_the_dead(self) -> None:
        self._sweep_at = time.monotonic() + _SWEEP_SECONDS
        dead = {key for key in self._by_key if _program(key.pid) != key[:3]}
        self.poll()  # their last notices need them
        if self._ring.waiting():
            return
        live = {key: each for key, each in self._by_key.items() if key not in dead}
        kept = {row for key in live for row in key.rows()}
        rows = {row for key in self._by_key for row in key.rows()} - kept
        self._maps["runtime_instances"].delete_many(list(rows))
        self._by_key, self._by_id = live, {each.id: each for each in live.values()}


def _untell(told: memoryview, id: int) -> bool:
    """Takes an id out of struct told_ids. False if it was not there."""
    first = (id >> 1) % _TOLD_SETS * _TOLD_WAYS
    ways = [way for way in range(first, first + _TOLD_WAYS) if told[way] == id]
    for way in ways:
        told[way] = 0
    return bool(ways)


def _fitting(data: bytes) -> bytes:
    assert len(data) <= _DATA_BYTES, "a runtime's data is larger than RUNTIME_DATA_BYTES"
    return data
