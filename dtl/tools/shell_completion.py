"""Shell completion, written from the flag table so that it cannot fall behind it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator

from dtl.base.errors import UsageError
from dtl.base.tuples import NamedTuple
from dtl.config import bundled
from dtl.config.flags import BUNDLED_FLAGS, COMMANDS, TRACE, Command, Flag
from dtl.config.options import Options
from dtl.output.select import FORMATS


class _Values(NamedTuple):
    """How each shell completes one kind of value."""

    bash: str  # arguments of compgen
    zsh: str  # an action of _arguments


def _words(words: Iterable[str]) -> _Values:
    text = " ".join(words)
    return _Values(f"-W '{text}'", f"({text})")


def _listed(kind: str) -> _Values:
    """The values that `dtl completion KIND` finds when Tab is pressed."""
    command = f"$(dtl completion {kind} 2>/dev/null)"
    return _Values(f'-W "{command}"', f"{{compadd -- {command}}}")


_NOTHING = _Values("-W ''", " ")
_FILES = _Values("-f", "_files")
_VALUES = {
    "COMMAND": _Values("-c", "_cmdstring"),
    "DIR": _Values("-d", "_files -/"),
    "FILE": _FILES,
    "FORMAT": _words(FORMATS),
    "OPTION": _words(Options._fields),
    "PID": _Values(
        '-W "$(cd /proc && printf "%s\\n" [0-9]*) $(dtl completion processes 2>/dev/null)"', "_pids"
    ),
    "PROGRAM": _Values("-c", "_command_names -e"),
    "CGROUP": _listed("cgroups"),
    "UNIT": _listed("units"),
    "CONTAINER": _listed("containers"),
    "SCRIPT": _FILES,
}
_OPERANDS = {
    "": _words(bundled.command_names()),
    "help": _words(bundled.command_names()),
    "scripts": _words(bundled.names()),
    "completion": _words(("bash", "zsh")),
    "report": _FILES,
}

_BASH = """\
# bash completion for dtl. Load it with: source <(dtl completion bash)

_dtl_offer() {{
    mapfile -t COMPREPLY < <(compgen "$@" -- "$word")
    [[ $1 == -[fd] ]] && compopt -o filenames 2>/dev/null
    return 0
}}

_dtl() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} flag=${{COMP_WORDS[COMP_CWORD-1]}} command=
    ((COMP_CWORD > 1)) && command=${{COMP_WORDS[1]}}
    # bash takes --format=json for three words.
    [[ $word == = ]] && word=
    [[ $flag == = ]] && flag=${{COMP_WORDS[COMP_CWORD-2]}}
    case $command in
{cases}
    esac
}}

complete -F _dtl dtl
"""

_ZSH = """\
#compdef dtl
# zsh completion for dtl. Save it as _dtl in a folder of $fpath, or: source <(dtl completion zsh)

_dtl() {{
    local command specs
    ((CURRENT > 2)) && command=$words[2]
    case $command in
{cases}
    esac
    _arguments -s $specs
}}

if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
    _dtl "$@"
else
    compdef _dtl dtl
fi
"""


def _bash_case(command: Command) -> Iterator[str]:
    yield "case $flag in"
    for flag in command.flags:
        if flag.metavar:
            values = _VALUES.get(flag.metavar, _NOTHING)
            yield f"{'|'.join(flag.spellings)}) _dtl_offer {values.bash}; return ;;"
    yield "esac"
    flags = _words(spelling for flag in command.flags for spelling in flag.spellings)
    yield "if [[ $word == -* ]]; then"
    yield f"    _dtl_offer {flags.bash}"
    yield "else" if command.name else "elif ((COMP_CWORD == 1)); then"
    yield f"    _dtl_offer {_OPERANDS.get(command.name, _NOTHING).bash}"
    yield "fi"


def _zsh_specs(flag: Flag) -> Iterator[str]:
    summary = flag.help.translate({ord(mark): f"\\{mark}" for mark in "[]:\\"})
    for spelling in flag.spellings:
        if flag.metavar:
            joiner = "=" if spelling.startswith("--") else "+"
            action = _VALUES.get(flag.metavar, _NOTHING).zsh
            yield f"*{spelling}{joiner}[{summary}]:{flag.metavar.lower()}:{action}"
        else:
            yield f"{spelling}[{summary}]"


def _zsh_case(command: Command) -> Iterator[str]:
    specs = [spec for flag in command.flags for spec in _zsh_specs(flag)]
    if operands := _OPERANDS.get(command.name):
        specs.append(f"{'*' if command.name else '1'}:argument:{operands.zsh}")
    if command.name:
        yield "shift words; ((CURRENT--))"
    yield "specs=("
    yield from (f"    {shlex.quote(spec)}" for spec in specs)
    yield ")"


def script(shell: str) -> str:
    if shell in ("processes", "cgroups", "units", "containers"):
        from dtl.process import cgroups, names

        found = names.running_names() if shell == "processes" else cgroups.choices(shell[:-1])
        # Other users choose these names, and bash expands each word that it is offered.
        return "".join(
            f"{name}\n" for name in sorted(found) if re.fullmatch(r"[\w@./:+-]+", name, re.ASCII)
        )
    if shell not in ("bash", "zsh"):
        raise UsageError(f"there is completion for bash and zsh, not for '{shell}'")
    template, case = (_BASH, _bash_case) if shell == "bash" else (_ZSH, _zsh_case)
    lines = []
    scripts = Command("|".join(bundled.names()), "", "", BUNDLED_FLAGS)
    for command in (*COMMANDS, scripts, TRACE):
        lines.append(f"    {command.name or '*'})")
        lines += (f"        {line}" for line in (*case(command), ";;"))
    return template.format(cases="\n".join(lines))
