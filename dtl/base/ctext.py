"""A small builder of indented C text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager


class CText:
    def __init__(self, depth: int = 0) -> None:
        self.lines: list[str] = []
        self.depth = depth

    def __str__(self) -> str:
        return "\n".join([*self.lines, ""])

    def line(self, text: str = "") -> None:
        self.lines.append("\t" * self.depth + text if text else "")

    def comment(self, text: str) -> None:
        """Any text at all, cut to one line that neither C nor the linker can take for code."""
        text = " ".join(text.split())
        text = text if len(text) <= 90 else text[:87] + "..."
        text = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=DTL)(?=_)|(?<=#)(?=include)", " ", text)
        self.line(f"/* {re.sub('[^ -~]', '?', text)} */")

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        """Braces around what is written meanwhile. An `else` joins the brace before it."""
        if header.startswith("else"):
            self.lines[-1] += f" {header} {{"
        else:
            self.line(f"{header} {{".lstrip())
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}")

    def extend(self, other: CText) -> None:
        for line in other.lines:
            self.line(line)
