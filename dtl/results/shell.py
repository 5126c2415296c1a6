"""system(): runs a command in which text from the target is data, and never code.

Such text is not put in the command at all. It goes to the shell as an argument, and the command
refers to it, quoted to suit the place. A mistake about the place cannot let the shell parse it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import BinaryIO

from dtl.base.errors import DtlError
from dtl.base.libc import memfd_create

_TOKEN = re.compile(rb"""\\.|\$\(\(|\(\(|\)\)|\$\(|['"`()]""", re.DOTALL)
_ARITHMETIC = b"(("
_REFERENCES = {b"'": b"""'"${%b}"'""", b'"': b"${%b}"}


def command_line(pieces: Iterable[tuple[bytes, bool]]) -> list[bytes]:
    """From pieces of text, each with whether it is the script's own."""
    script, assignments, arguments = b"", b"", []
    for text, own in pieces:
        text = text.replace(b"\0", b"")
        opened = [] if own else _open_brackets(script)
        if own:
            script += text
        elif _ARITHMETIC in opened:
            # Arithmetic evaluates what a variable holds, and some shells run commands in it.
            if not re.fullmatch(rb" *-?[0-9]+ *", text):
                raise DtlError(
                    "system() was not run: it has a string in arithmetic that is no number"
                )
            script += text
        else:
            arguments.append(text)
            name = b"dtl_text%d" % len(arguments)
            assignments += b"%b=${%d}; " % (name, len(arguments))
            script += _REFERENCES.get(opened[-1] if opened else b"", b'"${%b}"') % name
    prologue = assignments + b"set --; " if arguments else b""
    return [b"/bin/sh", b"-c", prologue + script, b"sh", *arguments]


def _open_brackets(script: bytes) -> list[bytes]:
    """The quotes and substitutions that are open at the end, outermost first."""
    opened: list[bytes] = []
    position = 0
    while found := _TOKEN.search(script, position):
        token, position = found[0].lstrip(b"$"), found.end()
        inner = opened[-1] if opened else b""
        quoted = inner == b'"' and not found[0].startswith(b"$") and token not in (b'"', b"`")
        if token == b"'" and not quoted:
            position = script.find(b"'", position) + 1
            if not position:
                return [*opened, token]
        elif quoted or token.startswith(b"\\"):
            continue
        elif token.startswith(b")"):
            position -= token == b"))" and inner != _ARITHMETIC
            if inner == b"(" or (inner, token) == (_ARITHMETIC, b"))"):
                opened.pop()
        elif token == inner and token in b'"`':
            opened.pop()
        else:
            opened.append(token)
    return opened


def run(command: list[bytes], output: BinaryIO | None, *, interactive: bool = True) -> None:
    """With no `output`, the command writes to dtl's own."""
    import subprocess

    try:
        stdin = None if interactive else subprocess.DEVNULL
        subprocess.run(command, stdin=stdin, stdout=output, check=False)
    except OSError as error:
        raise DtlError(f"system() could not run the shell: {error.strerror}") from None


def capture(command: list[bytes]) -> bytes:
    """What it wrote. A file, unlike a pipe, does not make dtl wait for a job in the background."""
    with open(memfd_create("dtl-system"), "w+b", buffering=0) as output:
        run(command, output, interactive=False)
        output.seek(0)
        return output.read()
