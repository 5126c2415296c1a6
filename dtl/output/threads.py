"""A dump in each output format. Threads of a process that have equal stacks come together."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO, TypeVar, cast

from dtl.base.errors import Warn
from dtl.config.options import Options
from dtl.model.frames import Stack
from dtl.model.run import Run
from dtl.model.threads import Dump, Goroutine, Process, Thread, Wait
from dtl.model.values import Aggregation, Item, Key, Notice, ProbeName, Record, Row, Stamp, encode
from dtl.output.jsonlines import JsonWriter, Object, json_text, json_value, to_json
from dtl.output.profile import one_line
from dtl.output.text import TextWriter
from dtl.output.text_values import frame_line
from dtl.output.whole_run import ProfileWriter
from dtl.output.writer import Described, Writer

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_MOST_GOROUTINE_IDS = 32  # on one line of text


def write_dump(dump: Dump, stream: BinaryIO, writer: Writer, options: Options, warn: Warn) -> None:
    """In the writer's format. One that has no place for a deadlock leaves that to `warn`."""
    if isinstance(writer, TextWriter):
        stream.write(encode(dump_text(dump, options)))
    elif isinstance(writer, JsonWriter):
        writer.write_lines(f"{to_json(each)}\n" for each in _objects(dump))
    else:
        is_profile = isinstance(writer, ProfileWriter)
        for event in _records(dump) if options.timeline and not is_profile else _aggregations(dump):
            writer.write(event)
        if isinstance(writer, Described):
            targets = tuple(f"{each.name} (pid {each.pid})" for each in dump.processes)
            writer.describe(Run(targets=targets, host=os.uname().nodename, started=time.time_ns()))
        for cycle in dump.deadlocks:
            message = "; ".join(line.strip() for line in _deadlock(cycle)).replace(":;", ":", 1)
            writer.write(Notice(message))
            warn(message)
        writer.finish()


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _by_stack(items: Iterable[T], stack_of: Callable[[T], Stack]) -> list[list[T]]:
    """Most equal stacks are one object, which saves hashing their frames again and again."""
    groups: dict[Stack, list[T]] = {}
    for same in _grouped(items, lambda item: id(stack_of(item))).values():
        groups.setdefault(stack_of(same[0]), []).extend(same)
    return list(groups.values())


def _threads(process: Process) -> list[list[Thread]]:
    return _by_stack(process.threads, lambda thread: thread.stack)


def _goroutines(process: Process) -> list[list[Goroutine]]:
    return _by_stack(process.goroutines, lambda goroutine: goroutine.stack)


# Text


def dump_text(dump: Dump, options: Options) -> str:
    """Nothing in it can act on a terminal, or pass for a line of dtl's."""
    everyone = {thread.tid: thread for thread in dump.threads}

    def frames(stack: Stack) -> list[str]:
        return [" " * options.stackindent + frame_line(frame) for frame in stack]

    paragraphs: list[Iterable[str]] = []
    for process in dump.processes:
        paragraphs.append(_heading(process))
        for threads in _threads(process):
            paragraphs.append([*_thread_lines(threads, everyone), *frames(threads[0].stack)])
        for goroutines in _goroutines(process):
            paragraphs.append([*_goroutine_lines(goroutines), *frames(goroutines[0].stack)])
    paragraphs += map(_deadlock, dump.deadlocks)
    return "\n".join("".join(f"{one_line(line)}\n" for line in lines) for lines in paragraphs)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _called(thread: Thread) -> str:
    return f"thread {thread.tid} ({thread.name})"


def _heading(process: Process) -> Iterator[str]:
    goroutines = f", {_count(len(process.goroutines), 'goroutine')}" * bool(process.goroutines)
    threads = _count(len(process.threads), "thread")
    yield f"process {process.pid} ({process.name}): {threads}{goroutines}"
    if process.gil == "free":
        yield "no thread has the GIL"
    elif process.gil:
        holders = [_called(thread) for thread in process.threads if thread.has_gil]
        yield f"the GIL is held by {' and '.join(holders) or 'a thread that is gone'}"


def _thread_lines(threads: Sequence[Thread], everyone: Mapping[int, Thread]) -> Iterator[str]:
    def doing(thread: Thread) -> str:
        parts = [f"{thread.state} in {thread.syscall}" if thread.syscall else thread.state]
        parts += ["has the GIL"] * thread.has_gil
        parts += [f"runs goroutine {thread.goroutine}"] * bool(thread.goroutine)
        parts += [_waiting(thread.wait, everyone)] if thread.wait else []
        return f"({thread.name}): {'; '.join(parts)}"

    if len(threads) > 1:
        yield f"{len(threads)} threads have this stack"
    for text, alike in _grouped(threads, doing).items():
        yield f"thread{'s' * (len(alike) > 1)} {', '.join(str(each.tid) for each in alike)} {text}"


def _waiting(wait: Wait, everyone: Mapping[int, Thread]) -> str:
    waits = "waits with a time limit" if wait.timed else "waits"
    holder = _called(everyone[wait.holder]) if wait.holder else ""
    if wait.kind == "join":
        return f"{waits} for {holder} to end"
    if wait.kind == "gil":
        return f"{waits} for the GIL{holder and f', held by {holder}'}"
    lock = f"{wait.symbol} ({wait.address:#x})" if wait.symbol else f"{wait.address:#x}"
    stranger = f"thread {wait.owner}, which has exited or is of another process"
    holder = holder or (stranger if wait.owner else "readers")
    return f"{waits} for {wait.kind} {lock}, held by {holder}"


def _goroutine_lines(goroutines: Sequence[Goroutine]) -> Iterator[str]:
    def doing(goroutine: Goroutine) -> str:
        thread = f" on thread {goroutine.tid}" if goroutine.tid else ""
        return (
            f"{goroutine.state}{thread}{goroutine.creator and f'; created by {goroutine.creator}'}"
        )

    if len(goroutines) > 1:
        yield f"{len(goroutines)} goroutines have this stack"
    for text, alike in _grouped(goroutines, doing).items():
        ids = ", ".join(str(each.id) for each in alike[:_MOST_GOROUTINE_IDS])
        more = f" and {len(alike) - _MOST_GOROUTINE_IDS} more" * (len(alike) > _MOST_GOROUTINE_IDS)
        yield f"goroutine{'s' * (len(alike) > 1)} {ids}{more}: {text}"


def _deadlock(cycle: Sequence[Thread]) -> Iterator[str]:
    members = {thread.tid: thread for thread in cycle}
    yield f"deadlock of {_count(len(cycle), 'thread')}:"
    for thread in cycle:
        assert thread.wait is not None
        yield f"  {_called(thread)} {_waiting(thread.wait, members)}"


# JSON


def _objects(dump: Dump) -> Iterator[Object]:
    def plain(fields: Mapping[str, object]) -> Object:
        kept = {name: value for name, value in fields.items() if name != "stack"}
        return {name: json_text(v) if isinstance(v, str) else v for name, v in kept.items()}

    def thread_object(thread: Thread) -> Object:
        return plain({**thread._asdict(), "wait": thread.wait and plain(thread.wait._asdict())})

    def group(kind: str, pid: int, members: list[Object], stack: Stack) -> Object:
        return {"type": kind, "pid": pid, kind: members, **cast(Object, json_value(stack))}

    for process in dump.processes:
        pid = process.pid
        yield plain({"type": "process", "pid": pid, "name": process.name, "gil": process.gil})
        for threads in _threads(process):
            yield group("threads", pid, list(map(thread_object, threads)), threads[0].stack)
        for alike in _goroutines(process):
            yield group("goroutines", pid, [plain(x._asdict()) for x in alike], alike[0].stack)
    for cycle in dump.deadlocks:
        yield {"type": "deadlock", "threads": list(map(thread_object, cycle))}


# A timeline


def _records(dump: Dump) -> Iterator[Record]:
    """An instant on the track of each thread and goroutine."""
    now, everyone = time.monotonic_ns(), {thread.tid: thread for thread in dump.threads}

    def record(stamp: Stamp, state: str, line: str, stack: Stack) -> Record:
        item = Item("jstack", (stack,), line)
        return Record(0, 0, ProbeName("stacks", "", "", state), (item,), line, stamp)

    for pid, name, threads, goroutines, _ in dump.processes:
        for each in threads:
            (line,) = _thread_lines([each], everyone)
            yield record(
                Stamp(now, pid, each.tid, 0, name, each.name), each.state, line, each.stack
            )
        for one in goroutines:
            (line,) = _goroutine_lines([one])
            yield record(Stamp(now, pid, 0, one.id, name, ""), one.state, line, one.stack)


# Profiles


def _aggregations(dump: Dump) -> Iterator[Aggregation]:
    """Each stack weighs as many as have it. Among several processes, their names are roots."""
    counts: dict[str, Counter[tuple[Key, ...]]] = {"@threads": Counter(), "@goroutines": Counter()}
    for process in dump.processes:
        root = (process.name,) if len(dump.processes) > 1 else ()
        for threads in _threads(process):
            counts["@threads"][(*root, threads[0].stack)] += len(threads)
        for goroutines in _goroutines(process):
            counts["@goroutines"][(*root, goroutines[0].stack)] += len(goroutines)
    for name, rows in counts.items():
        if rows:
            yield Aggregation(name, "count", tuple(map(Row._make, reversed(rows.most_common()))))
