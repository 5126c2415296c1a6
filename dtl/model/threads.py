"""What every thread of some processes was doing at one moment."""

from __future__ import annotations

from dtl.base.tuples import NamedTuple
from dtl.model.frames import Stack


class Wait(NamedTuple):
    """What a thread is waiting for, where that is something which another thread can have."""

    kind: str  # mutex, rwlock, gil, or join for the end of a thread
    address: int  # of the lock
    holder: int | None  # a tid. None if no thread of the dump has the lock, or readers have it.
    owner: int = 0  # the id that the lock itself holds, which is of the process's pid namespace
    symbol: str = ""  # as module`variable, if the lock is in a global variable
    timed: bool = False  # the thread will give up in the end


class Thread(NamedTuple):
    pid: int
    tid: int
    name: str
    state: str  # running, runnable, sleeping, uninterruptible, stopped, traced or zombie
    syscall: str | None
    stack: Stack
    wait: Wait | None = None
    has_gil: bool = False
    goroutine: int | None = None  # the one that it is running


class Goroutine(NamedTuple):
    id: int
    state: str  # as Go's own traces give it: running, syscall, chan receive, and so on
    stack: Stack
    creator: str = ""  # the function with its `go` statement
    tid: int | None = None  # of the thread that is running it


class Process(NamedTuple):
    pid: int
    name: str
    threads: tuple[Thread, ...]
    goroutines: tuple[Goroutine, ...] = ()
    gil: str | None = None  # held or free; None where there is no GIL


class Dump(NamedTuple):
    processes: tuple[Process, ...]
    deadlocks: tuple[tuple[Thread, ...], ...] = ()  # each thread waits for the next, round a cycle

    @property
    def threads(self) -> list[Thread]:
        return [thread for process in self.processes for thread in process.threads]


class Gil(NamedTuple):
    """One of a process's GILs, of which each interpreter can have its own."""

    address: int
    waiting_room: range  # the futexes at which threads wait for it
    is_held: bool
    holder: int  # as pthread_self() gives it
    switches: int

    def is_held_by(self, thread_pointer: int) -> bool:
        """pthread_self() is the thread pointer, or on aarch64 lies less than a page below it."""
        return self.is_held and 0 <= thread_pointer - self.holder < 4096
