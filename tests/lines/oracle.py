"""Holds the variables that dtl reads to those that gdb reads, at the same instructions.

Each runs the program by itself, without address randomization. gdb does so twice, and a value that
differs between its own runs, as a pid or a canary does, counts as read but is not compared.
"""

import json
import os
import re
import shlex
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from dtl.binary.dwarf.terms import ENTRY, terms_of
from dtl.lang import types
from dtl.providers.base import Description, Probe
from dtl.providers.line.matching import lines
from dtl.providers.pid.local_variables import identity
from dtl.providers.pid.target import Knowledge
from tests.pid.support import context_of
from tests.support.running import dtl
from tests.support.tools import run

_HITS = 3  # compared at each instruction
_NO_RANDOM_ADDRESSES = ("setarch", "-R")
_PAGE, _MAPPINGS = 4096, range(0x7F00_0000_0000, 0x7FFF_F800_0000)


class Subject(NamedTuple):
    command: list
    module: str  # as a description names it
    path: Path
    start: str = "main"  # the function from whose entry on hits count
    members: bool = False  # those of structs are compared too, and entry values are checked
    environment: dict = {}  # noqa: RUF012


class Outcome(NamedTuple):
    by_gdb: int  # values that gdb read
    by_both: int
    compared: int
    wrong: list
    corrected: int  # gdb's entry values that differ from what gdb itself saw at the entry
    missed: Counter  # {(line, name): times that only gdb read it}
    places: dict  # {line: (dtl's addresses, gdb's)}

    @property
    def share(self):
        return self.by_both / max(self.by_gdb, 1)


def description(subject, place):
    file, _, line = place.rpartition(":")
    return f'line$target:{subject.module}:"{file}":{line}'


def traced(subject, script, folder):
    (folder / "script.d").write_text(script)
    command = shlex.join(map(str, subject.command))
    arguments = ["-q", "-b", "32m", "-s", folder / "script.d", "-o", folder / "out", "-c", command]
    (folder / "out").write_text("")
    done = dtl(*arguments, prefix=_NO_RANDOM_ADDRESSES, env=_environment(subject))
    return done, (folder / "out").read_text()


def _environment(subject):
    kept = {name: os.environ[name] for name in ("PATH", "DTL_CACHE_DIR") if name in os.environ}
    return kept | {"LC_ALL": "C.UTF-8"} | subject.environment


def hits_of_lines(subject, files, folder):
    """{"file:line": hits} in the main thread, for every line of the files that ran."""
    everything = ", ".join(description(subject, f"{file}:") for file in files)
    script = f"""
        pid$target:a.out:{subject.start}:entry {{ started = 1; }}
        {everything} /started && tid == pid/ {{ @[probefunc, probename] = count(); }}
        END {{ printa("%s:%s %@d\\n", @); }}"""
    done, output = traced(subject, script, folder)
    return done, {place: int(hits) for place, hits in re.findall(r"(?m)^(\S+) (\d+)$", output)}


def _readable(name, argument, members):
    """Each integer or pointer that dtl offers, with what tells its type from others."""
    kind = argument.native
    if argument.unavailable:
        return
    if types.is_scalar(kind):
        yield name, identity(kind), kind.size
    elif members and isinstance(kind, types.Struct):
        for member in (each for each in kind.members if types.is_scalar(each.type)):
            end = member.bit_offset + (member.bits or 8 * member.type.size)
            gone = (
                any(low <= member.bit_offset and end <= high for low, high, _ in holes)
                for holes in argument.located.holes
            )
            if not all(gone):
                yield f"{name}.{member.name}", identity(kind), member.type.size


class _Survey(NamedTuple):
    addresses: dict  # of each line
    stands: dict  # the lines at each address, each with its function
    readers: dict  # the lines at which each variable can be read
    entries: dict  # by their addresses, the functions whose entry values are used
    entry_values: set  # each line, address and variable for which they are


def _survey(subject, places):
    survey = _Survey({}, defaultdict(list), defaultdict(list), {}, set())
    addresses, stands, readers = survey[:3]
    with context_of() as (context, _):
        module, knowledge = context.modules.of_path(str(subject.path)), Knowledge(context)
        for place in places:
            file, _, number = place.rpartition(":")
            for line in lines(knowledge, module, Description("", "", file, number)):
                offered = knowledge.locals(Probe("", "", file, number, line.place))
                addresses[place] = list(line.place.addresses)
                for copy in offered.copies.values():
                    # gdb stops once where an unrolled loop has left several copies at one place.
                    if line.place.addresses.count(copy.address) == 1:
                        name = copy.function.entry_of(copy.frame).name.partition("<")[0]
                        stands[copy.address].append([place, name])
                        for variable in filter(None, map(copy.variable, copy.variables)):
                            if any(term.kind == ENTRY for term in terms_of(variable.location)):
                                survey.entries[copy.function.entry] = copy.function.die.name
                                survey.entry_values.add((place, copy.address, variable.name))
                for name in offered:
                    for key in _readable(name, offered[name], subject.members):
                        readers[key].append(place)
        return survey, module.segments[0].address & -_PAGE


def _ask_gdb(subject, plan, folder):
    plan = plan | {"answer": str(folder / "gdb.json")}
    (folder / "plan.json").write_text(json.dumps(plan))
    script, environment = Path(__file__).with_name("in_gdb.py"), _environment(subject)
    flags = ["-nx", "-batch", "-iex", "set auto-load off", "-x", script]
    settings = {"env": environment | {"PLAN": str(folder / "plan.json")}, "input": ""}
    (folder / "gdb.json").unlink(missing_ok=True)
    run("gdb", *flags, "--args", *subject.command, **settings, timeout=1200)
    answer = json.loads((folder / "gdb.json").read_text())
    return answer, _flat(answer["hits"])


def _flat(rows):
    return {(*at, name): value for *at, found in rows for name, value in found.items()}


def _ask_dtl(subject, places, readers, bias, folder):
    def probes(chosen):
        return ", ".join(description(subject, place) for place in dict.fromkeys(chosen))

    clauses = [
        f"pid$target:a.out:{subject.start}:entry {{ started = 1; }}",
        f"""{probes(places)} /started && tid == pid && hits[id, uregs[R_PC]] < {_HITS}/ {{
            this->hit = ++hits[id, uregs[R_PC]];
            printf("at %s:%s %u %d\\n", probefunc, probename, uregs[R_PC], this->hit); }}""",
    ]
    for (name, _, size), chosen in readers.items():
        value = f"(uint64_t)locals->{name} & {(1 << 8 * size) - 1:#x}"
        clauses.append(f'{probes(chosen)} /this->hit/ {{ printf("is {name} %u\\n", {value}); }}')
    found, at = {}, ()
    output = traced(subject, "\n".join(clauses), folder)[1]
    for word, *rest in filter(None, map(str.split, output.splitlines())):
        if word == "at":
            at = rest[0], int(rest[1]) - bias, int(rest[2])
        else:
            found[*at, rest[0]] = int(rest[1])
    return found


def compare(subject, places, folder):
    """`places` are as in "main.c:17"."""
    (addresses, stands, readers, entries, entry_values), lowest = _survey(subject, places)
    plan = {"stands": stands, "lines": list(addresses), "lowest": lowest, "hits": _HITS}
    plan |= {"path": os.path.realpath(subject.path), "environment": _environment(subject)}
    plan |= {"start": subject.start, "members": subject.members}
    plan["entries"] = entries if subject.members else {}
    answer, theirs = _ask_gdb(subject, plan, folder)
    again = _ask_gdb(subject, plan | {"lines": []}, folder)[1]
    ours = _ask_dtl(subject, list(addresses), readers, answer["bias"], folder)
    both = [key for key in theirs if key in ours]
    steady = [key for key in both if again.get(key) == theirs[key]]
    # gdb works out an entry value from the caller's debug information, which clang can get wrong.
    passed = _flat(answer["passed"])
    corrected = [
        key
        for key in steady
        if (*key[:2], key[3].partition(".")[0]) in entry_values
        and theirs[key] != ours[key] == passed.get(key)
    ]
    wrong = [
        f"{key[3]} at {key[0]} ({key[1]:#x}, hit {key[2]}) is {ours[key]:#x}, not {theirs[key]:#x}"
        for key in steady
        if not _is_same(ours[key], theirs[key]) and key not in corrected
    ]
    missed = Counter((key[0], key[3]) for key in theirs if key not in ours)
    located = {place: (found, answer["places"].get(place)) for place, found in addresses.items()}
    return Outcome(len(theirs), len(both), len(steady), wrong, len(corrected), missed, located)


def _is_same(ours, theirs):
    """The kernel maps a page into a process for its uprobes, which moves later mappings down."""
    return ours == theirs or (theirs in _MAPPINGS and ours == theirs - _PAGE)
