"""`--help`, `dtl help` and `dtl scripts`."""

from __future__ import annotations

from dtl.base.errors import UsageError, did_you_mean
from dtl.commands.arguments import Arguments, command_named, usage
from dtl.config import bundled
from dtl.config.flags import COMMANDS, TRACE, Command

_MOST_WANTED = """\
  Where does the CPU time go?   dtl oncpu -p PID --duration 10 -o cpu.html
  What is every thread doing?   dtl stacks -p PID
  How long do calls take?       dtl latency -p PID libc malloc
  What leaks?                   dtl leaks -p PID --duration 1m -o leaks.html
  Who calls this, how often?    dtl -p PID -n 'pid$target:libc:malloc:entry
                                    { @[ustack()] = count(); }'"""


def _row(left: str, right: str) -> str:
    return f"  {left:<20} {right}"


def _script_rows() -> list[str]:
    return [_row(f"dtl {name}", bundled.read(name).question) for name in bundled.names()]


def help_text(command: Command) -> str:
    flags = [_row(f"{', '.join(f.spellings)} {f.metavar}", f.help) for f in command.flags]
    about = f"{command.help[0].upper()}{command.help[1:]}."
    if command is TRACE:
        others = [_row(f"dtl {other.name}", other.help) for other in COMMANDS]
        parts = [
            _MOST_WANTED,
            f"{usage(command)}\n\n{about}",
            "\n".join(flags),
            "Other commands, each with a --help of its own:",
            "\n".join(others),
            "Bundled scripts, which are commands too:",
            "\n".join(_script_rows()),
        ]
        return "\n\n".join(["dtl: DTrace for Linux, with whole stacks.", *parts])
    if command in COMMANDS:
        return "\n\n".join([usage(command), about, "\n".join(flags)])
    script = bundled.read(command.name)
    usages = "\n".join(f"  dtl {script.name} {words}" for words in script.usages)
    source = f"It is a D script; 'dtl scripts {script.name}' prints it."
    return "\n\n".join([usage(command), script.about, usages, "\n".join(flags), source])


def run_help(arguments: Arguments) -> int:
    if len(arguments.operands) > 1:
        raise UsageError("help takes one command, as in 'dtl help oncpu'")
    name = "".join(arguments.operands)
    if (command := command_named(name) if name else TRACE) is None:
        hint = did_you_mean(name, bundled.command_names()) or "'dtl help' lists them"
        raise UsageError(f"there is no command '{name}'; {hint}")
    print(help_text(command))
    return 0


def run_scripts(arguments: Arguments) -> int:
    if len(arguments.operands) > 1:
        raise UsageError("scripts takes one name, as in 'dtl scripts oncpu'")
    if not arguments.operands:
        print("\n".join(f"{name:<16} {bundled.read(name).question}" for name in bundled.names()))
    elif (name := arguments.operands[0].removesuffix(".d")) in bundled.names():
        print(bundled.read(name).text, end="")
    else:
        hint = did_you_mean(name, bundled.names()) or "'dtl scripts' lists them"
        raise UsageError(f"there is no script '{name}'; {hint}")
    return 0
