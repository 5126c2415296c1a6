"""The words that the session shares with its programs, and the firings that they claim."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dtl.abi.headers import header
from dtl.abi.linkage import Library, MapKind, MapSpec, data_map, header_unit
from dtl.kernel.maps import Maps

_C = header("fire_support.h")
_CONTROL, _CLAIM = _C.struct("dtl_control"), _C.struct("dtl_claim")

MOST_PROBES = 1 << 20
NAME_BYTES = _C["DTL_NAME_BYTES"]
FIRING_HEADER_BYTES = _C.struct("dtl_firing").size
HITS = _C.struct("hits").codec("count", "nanoseconds")
PROBE_NAMES = _C.struct("dtl_probe_names").codec("fields")

_SLOTS = _C["DTL_SLOTS"]
_CLAIM_WORDS = _CLAIM.size // 8
_RUNNING, _GENERATION, _SUCCESSOR, _EXITED = (
    _CONTROL.offset(name) // 4 for name in ("running", "generation", "successor", "exited")
)
_BUSY_DROPS = _CONTROL.offset("busy_drops") // 8
_PACKET_DROPS = _CONTROL.offset("packet_drops") // 8
_STOPPED_AT = _CONTROL.offset("stopped_at") // 8

_FIRINGS_BUDGET = 16 << 20
_FIRST_PID_NAMESPACE = 0xEFFFFFFC  # its inode number, which the kernel fixes as PROC_PID_INIT_INO
_PATIENCE = 2.0  # seconds; a firing can sleep on a page that never comes

_SESSION_MAPS = (
    data_map("control", _CONTROL.size),
    data_map("claims", _SLOTS * _CLAIM.size),
    MapSpec("handovers", MapKind.TASK_STORAGE, 4, _C.struct("handover").size),
)


def in_nested_pid_namespace() -> bool:
    return os.stat("/proc/self/ns/pid").st_ino != _FIRST_PID_NAMESPACE


def base_library() -> Library:
    """Enough of fire.h for a program that fires no probe."""
    constants = {"nested_pids": in_nested_pid_namespace()}
    return Library((header_unit("fire_support.h"),), _SESSION_MAPS, constants)


def firing_library(
    memory_bytes: int,
    generation: int,
    editable: bool,
    counting: bool,
    most_probes: int = MOST_PROBES,
) -> Library:
    """What fire.h refers to, for one set of clauses. A table's room costs time to set up."""
    firing_bytes = FIRING_HEADER_BYTES + -(-memory_bytes // 8) * 8
    # A thread that is preempted in a clause keeps its slot, so one for each CPU is not enough.
    wanted = max(_FIRINGS_BUDGET // firing_bytes, 8 * (os.cpu_count() or 1), 64)
    slots = min(1 << wanted.bit_length() - 1, _SLOTS)
    firings = MapSpec("firings", MapKind.ARRAY, 4, firing_bytes, slots, transient=True)
    by_probe = (
        MapSpec("hits", MapKind.HASH, 4, HITS.size, most_probes if counting else 1),
        MapSpec("probe_names", MapKind.HASH, 4, PROBE_NAMES.size, most_probes),
        MapSpec("name_texts", MapKind.HASH, 4, NAME_BYTES, min(4 * most_probes, MOST_PROBES)),
    )
    constants = {
        "firing_bytes": firing_bytes,
        "firing_slots": slots,
        "generation": generation,
        "editable": editable,
        "counting": counting,
        "takes_user_stacks": 0,  # a generation sets it
    }
    return base_library().join(Library((), (firings, *by_probe), constants))


class Control:
    def __init__(self, maps: Maps) -> None:
        maps.declare(_SESSION_MAPS)
        self._words = memoryview(maps["control"].memory).cast("I")
        self._counters = memoryview(maps["control"].memory).cast("Q")
        self._claims = memoryview(maps["claims"].memory).cast("Q")

    @property
    def exited(self) -> bool:
        """Whether a clause has called exit()."""
        return bool(self._words[_EXITED])

    @property
    def busy_drops(self) -> int:
        return self._counters[_BUSY_DROPS]

    @property
    def packet_drops(self) -> int:
        return self._counters[_PACKET_DROPS]

    def start(self) -> None:
        self._counters[_STOPPED_AT] *= self.exited
        self._words[_RUNNING] = not self.exited

    def forgive_exit(self) -> None:
        self._words[_EXITED] = False

    @contextmanager
    def exit_suspended(self) -> Iterator[None]:
        """Once the probes have stopped: lets clauses other than END's run after an exit()."""
        exited, self._words[_EXITED] = self._words[_EXITED], False
        try:
            yield
        finally:
            self._words[_EXITED] |= exited

    @property
    def stopped_at(self) -> int:
        """When exit() or `stop` stopped the probes, by the monotonic clock; 0 while they run."""
        return self._counters[_STOPPED_AT]

    def stop(self) -> None:
        self._counters[_STOPPED_AT] = self.stopped_at or time.monotonic_ns()
        self._words[_RUNNING] = False

    def announce(self, generation: int) -> None:
        """Say which generation is attached and about to take over; 0 once it has."""
        self._words[_SUCCESSOR] = generation

    def switch_to(self, generation: int) -> None:
        self._words[_GENERATION] = generation

    def claims(self) -> list[int]:
        """By slot. Each firing adds one as it begins, and one as it ends."""
        return self._claims[::_CLAIM_WORDS].tolist()

    def quiesce(self) -> bool:
        """Wait until every firing that is in flight now has ended. False if one would not."""
        claims = self._claims[::_CLAIM_WORDS]
        busy = [(slot, count) for slot, count in enumerate(claims.tolist()) if count & 1]
        deadline = time.monotonic() + _PATIENCE
        while busy := [(slot, count) for slot, count in busy if claims[slot] == count]:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.0001)
        return True

    def close(self) -> None:
        for view in (self._words, self._counters, self._claims):
            view.release()
