"""Reads the command line, and the flags on a script's `#!` line."""

from __future__ import annotations

import getopt
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

from dtl.base.errors import UsageError, did_you_mean
from dtl.base.tuples import NamedTuple
from dtl.config import bundled
from dtl.config.flags import BUNDLED_FLAGS, COMMANDS, SCRIPT_KEYS, TRACE, Command, Flag
from dtl.config.options import OptionError, Options
from dtl.process.names import split_processes

# Before a script's flags, any other command's name has always been a macro argument.
_FIRST_COMMANDS = ("report", "annotate", "doctor", "completion")


class Arguments(NamedTuple):
    command: Command
    flags: tuple[tuple[Flag, str], ...]  # in the order given, each with its value
    operands: tuple[str, ...]

    def has(self, key: str) -> bool:
        return bool(self.every(key))

    def every(self, key: str) -> list[str]:
        return [value for flag, value in self.flags if flag.key == key]

    def last(self, key: str) -> str | None:
        return next(reversed(self.every(key)), None)

    def only(self, key: str) -> str | None:
        if len(self.every(key)) > 1:
            raise UsageError(f"-{key} can be given only once here")
        return self.last(key)

    def pids(self) -> list[int | str]:
        """The pids and the names of processes that -p gives."""
        return [process for text in self.every("p") for process in split_processes(text)]

    def options(self, base: Options) -> Options:
        """`base`, with what -x and the flags that stand for options say."""
        return _apply(self.flags, base)


def read_arguments(words: Sequence[str]) -> Arguments:
    command = command_named(words[0]) if words and not words[0].startswith("-") else None
    if command is None:
        return _parse(TRACE, _split_interpreter_flags(words))
    if command.name not in _FIRST_COMMANDS:
        with suppress(UsageError):
            as_macro_argument = _parse(TRACE, words)
            if any(map(as_macro_argument.has, SCRIPT_KEYS)):
                return as_macro_argument
    return _parse(command, words[1:])


def command_named(name: str) -> Command | None:
    """One of dtl's own, or a bundled script."""
    command = next((each for each in COMMANDS if each.name == name), None)
    if command or name not in bundled.names():
        return command
    script = bundled.read(name)
    return Command(name, " ".join(["[FLAGS]", *script.operands]), script.question, BUNDLED_FLAGS)


def interpreter_options(script: str, base: Options) -> Options:
    """`base`, with the options on the `#!` line of a script for dtrace or dtl."""
    line = script.partition("\n")[0]
    words = line[2:].split() if line.startswith("#!") else []
    names = [os.path.basename(word) for word in words]
    tool = next((n for n, name in enumerate(names) if name in ("dtrace", "dtl")), None)
    if tool is None:
        return base
    try:
        flags = _parse(TRACE, [*words[tool + 1 :], "script"]).flags
    except UsageError:
        return base  # flags of another system's dtrace, which it too would pass over here
    return _apply(flags, base)


def usage(command: Command) -> str:
    return " ".join(filter(None, ("Usage: dtl", command.name, command.usage)))


def _apply(flags: Iterable[tuple[Flag, str]], options: Options) -> Options:
    try:
        for flag, value in flags:
            if flag.key == "x":
                name, equals, setting = value.partition("=")
                options = options.set(name, setting if equals else None)
            elif flag.option:
                options = options.set(flag.option, value if flag.metavar else None)
    except OptionError as error:
        raise UsageError(str(error)) from None
    return options


def _parse(command: Command, words: Sequence[str]) -> Arguments:
    by_spelling = {spelling: flag for flag in command.flags for spelling in flag.spellings}
    letters = "".join(f.short + ":" * bool(f.metavar) for f in command.flags if f.short)
    names = [f.long + "=" * bool(f.metavar) for f in command.flags if f.long]
    try:
        found, operands = getopt.gnu_getopt(list(words), letters, names)
    except getopt.GetoptError as error:
        hint = did_you_mean(f"--{error.opt}", by_spelling) if len(error.opt) > 1 else ""
        raise UsageError(f"{error.msg}; {hint or 'see dtl --help'}") from None
    flags = tuple((by_spelling[spelling], value) for spelling, value in found)
    return Arguments(command, flags, tuple(operands))


def _split_interpreter_flags(words: Sequence[str]) -> Sequence[str]:
    """Linux passes all that follows the interpreter on a `#!` line as one word, with any CR."""
    if len(words) < 2 or not words[0].startswith("-") or not os.path.isfile(words[1]):
        return words
    try:
        with open(words[1], "rb") as script:
            line = script.readline(512)
    except OSError:
        return words
    if line.startswith(b"#!") and os.fsencode(words[0]) in line:
        return [*words[0].split(), *words[1:]]
    return words
