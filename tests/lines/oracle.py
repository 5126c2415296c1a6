"""Holds the variables that dtl reads to those that gdb reads, at the same instructions.

Each runs the program by itself, without address randomization. Where they differ, gdb runs it
again: some values, such as a pid or a canary, are never the same twice.
"""

import json
import os
import re
import shlex
import subprocess
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from dtl.binary.dwarf.terms import ENTRY, terms_of
from dtl.lang import types
from dtl.providers.base import Description, Probe
from dtl.providers.line.matching import lines
from dtl.providers.located import identity
from dtl.providers.pid.target import Knowledge
from tests.pid.support import context_of
from tests.support.running import dtl

_HITS = 3  # compared at each instruction
_NO_RANDOM_ADDRESSES = ("setarch", "-R")
_PAGE, _MAPPINGS = 4096, range(0x7F00_0000_0000, 0x7FFF_F800_0000)


class Subject(NamedTuple):
    command: list
    module: str  # as a description names it
    path: Path
    start: str = "main"  # the function from whose entry on hits count
    members: bool = False  # those of structs are compared too
    environment: dict = {}  # noqa: RUF012


class Outcome(NamedTuple):
    by_gdb: int  # values that gdb read
    by_both: int
    unsteady: int  # values that are not the same in two runs, even of gdb's
    wrong: list
    corrected: int  # gdb's entry values that differ from what gdb itself saw at the entry
    missed: Counter  # {(line, address, name): times that only gdb read it}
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
    stands: dict  # the lines at each address, each with its function's name and the real entry
    readers: dict  # the lines at which each variable can be read
    entry_values: dict  # {(line, address, variable): (entry, its function, the register)}
    beyond: set  # each line, address and member that lies past its struct's last piece
    lowest: int  # the module's first address


def _survey(subject, places):
    with context_of() as (context, _):
        module, knowledge = context.modules.of_path(str(subject.path)), Knowledge(context)
        lowest = module.segments[0].address & -_PAGE
        survey = _Survey({}, defaultdict(list), defaultdict(list), {}, set(), lowest)
        for place in places:
            file, _, number = place.rpartition(":")
            for line in lines(knowledge, module, Description("", "", file, number)):
                offered = knowledge.locals(Probe("", "", file, number, line.place))
                survey.addresses[place] = list(line.place.addresses)
                for copy in offered.copies.values():
                    # gdb stops once where an unrolled loop has left several copies at one place.
                    if line.place.addresses.count(copy.address) == 1:
                        _note_copy(survey, place, copy)
                for name in offered:
                    for key in _readable(name, offered[name], subject.members):
                        survey.readers[key].append(place)
        knowledge.save()
        return survey


def _note_copy(survey, place, copy):
    function = copy.function
    name = function.entry_of(copy.frame).name.partition("<")[0]
    survey.stands[copy.address].append([place, name, function.entry])
    for variable in map(copy.variable, copy.variables):
        described = max((each.end for each in variable.location if each.term), default=0)
        for member in getattr(variable.type, "members", ()) if described else ():
            if member.bit_offset >= described:
                survey.beyond.add((place, copy.address, f"{variable.name}.{member.name}"))
        for term in (each for each in terms_of(variable.location) if each.kind == ENTRY):
            source = function.entry, function.die.name, term.name
            survey.entry_values[place, copy.address, variable.name] = source


def _ask_gdb(subject, plan, folder):
    plan = plan | {"answer": str(folder / "gdb.json")}
    (folder / "plan.json").write_text(json.dumps(plan))
    script, environment = Path(__file__).with_name("in_gdb.py"), _environment(subject)
    flags = ["-nx", "-batch", "-iex", "set auto-load off", "-x", script]
    settings = {
        "env": environment | {"PLAN": str(folder / "plan.json")},
        "stdin": subprocess.DEVNULL,
    }
    (folder / "gdb.json").unlink(missing_ok=True)
    command = ["gdb", *flags, "--args", *subject.command]
    done = subprocess.run(command, capture_output=True, timeout=1200, check=False, **settings)
    assert (folder / "gdb.json").exists(), done.stderr[-2000:]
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
    survey = _survey(subject, places)
    plan = {"stands": survey.stands, "lines": list(survey.addresses), "entries": {}, "hits": _HITS}
    plan |= {"path": os.path.realpath(subject.path), "environment": _environment(subject)}
    plan |= {"start": subject.start, "members": subject.members, "lowest": survey.lowest}
    answer, theirs = _ask_gdb(subject, plan, folder)
    # gdb 13 makes up zeros for whatever follows the last piece of a value.
    theirs = {k: v for k, v in theirs.items() if v or (*k[:2], k[3]) not in survey.beyond}
    ours = _ask_dtl(subject, list(survey.addresses), survey.readers, answer["bias"], folder)
    both = [key for key in theirs if key in ours]
    unequal = [key for key in both if ours[key] != theirs[key]]
    differing = [key for key in unequal if not _is_moved(ours[key], theirs[key])]
    unsteady, corrected = _excuses(subject, plan, folder, survey, differing, ours, theirs)
    wrong = [
        f"{key[3]} at {key[0]} ({key[1]:#x}, hit {key[2]}) is {ours[key]:#x}, not {theirs[key]:#x}"
        for key in differing
        if key not in unsteady | corrected
    ]
    moved = len(unequal) - len(differing)
    missed = Counter((key[0], hex(key[1]), key[3]) for key in theirs if key not in ours)
    located = {line: (own, answer["places"].get(line)) for line, own in survey.addresses.items()}
    return Outcome(
        len(theirs), len(both), len(unsteady) + moved, wrong, len(corrected), missed, located
    )


def _excuses(subject, plan, folder, survey, differing, ours, theirs):
    """Runs gdb again. Gives the values on which it differs from itself; and the entry values that
    it works out from the caller's debug information, and that are not what it sees at the entry."""
    if not differing:
        return set(), set()
    sources = {k: survey.entry_values.get((*k[:2], k[3].partition(".")[0])) for k in differing}
    entries = {}
    for entry, name, register in filter(None, sources.values()):
        entries.setdefault(entry, [name, []])[1].append(register)
    stands = {key[1]: survey.stands[key[1]] for key in differing}
    answer, again = _ask_gdb(
        subject, plan | {"lines": [], "stands": stands, "entries": entries}, folder
    )
    passed = _flat(answer["passed"])
    unsteady = {key for key in differing if again.get(key) != theirs[key]}
    return unsteady, {
        key
        for key, source in sources.items()
        if source and key not in unsteady
        if ours[key] in (passed.get(key), passed.get((*key[:3], source[2])))
    }


def _is_moved(ours, theirs):
    """The kernel maps a page into a process for its uprobes, which displaces later mappings."""
    return ours in _MAPPINGS and theirs in _MAPPINGS and not (ours - theirs) % _PAGE
