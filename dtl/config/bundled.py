"""The scripts that come with dtl. Each is a command, whose help is the comment at its top."""

from __future__ import annotations

import os
import re

from dtl.base.tuples import NamedTuple
from dtl.config.flags import COMMANDS

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


class Bundled(NamedTuple):
    name: str
    path: str
    text: str
    about: str  # it starts with the question that the script answers
    usages: tuple[str, ...]  # what follows the script's name on a command line

    @property
    def question(self) -> str:
        return self.about.partition("?")[0].replace("\n", " ") + "?"

    @property
    def operands(self) -> list[str]:
        """As its first usage names them. One that may be left out is in brackets."""
        return re.sub(r"(^| )--?\w[\w-]* \S+", "", self.usages[0]).split()

    @property
    def needs_target(self) -> bool:
        return bool(re.search(r"\$target\b|\btargeted\b|^wall-", self.text, re.MULTILINE))


def _folder() -> str:
    """In the package once it is installed, and beside it in a checkout."""
    installed = os.path.join(_PACKAGE, "examples")
    return installed if os.path.isdir(installed) else os.path.join(_PACKAGE, "..", "examples")


def names() -> list[str]:
    return sorted(name.removesuffix(".d") for name in os.listdir(_folder()) if name.endswith(".d"))


def command_names() -> list[str]:
    """dtl's own commands, and the scripts."""
    return [*(command.name for command in COMMANDS), *names()]


def read(name: str) -> Bundled:
    path = os.path.normpath(os.path.join(_folder(), f"{name}.d"))
    with open(path, encoding="utf-8") as file:
        text = file.read()
    comment = re.sub(r"(?m)^ \* ?", "", text[text.index("/*") + 2 : text.index(" */")])
    usage = rf"(?m)^ +dtl -s {re.escape(name)}\.d *(.*)\n"
    about = re.sub(r"\n{3,}", "\n\n", re.sub(usage, "", comment).strip())
    return Bundled(name, path, text, about, tuple(re.findall(usage, comment)))
