"""The line editor: its keys, its history and its look."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import Completer, ThreadedCompleter
from prompt_toolkit.filters import is_done, is_searching
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import ConditionalContainer, FormattedTextControl, HSplit, Layout, Window

from dtl.repl import cursor
from dtl.repl.highlight import STYLE, Highlighter

Toolbar = Callable[[], StyleAndTextTuples]

PROMPT: StyleAndTextTuples = [("class:prompt", "dtl> ")]
_INDENT = "    "
_TOOLBAR_INTERVAL = 0.5


class _History(FileHistory):
    """A history that cannot be read or written is no reason to lose a session."""

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return ()

    def store_string(self, string: str) -> None:
        with suppress(OSError, UnicodeError):
            super().store_string(string)


def _history() -> History:
    """The file is root's, so it is not kept in a folder that belongs to another user."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    folder = Path(state, "dtl").absolute()
    with suppress(OSError):
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        if nearest.stat().st_uid == os.geteuid():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            return _History(folder / "history")
    return InMemoryHistory()


def _enter(event: KeyPressEvent) -> None:
    buffer = event.current_buffer
    if cursor.is_finished(buffer.text):
        buffer.validate_and_handle()
    elif buffer.complete_state and buffer.complete_state.current_completion:
        buffer.complete_state = None  # keep what was chosen from the menu, and go on typing
    else:
        _newline(event)


def _newline(event: KeyPressEvent) -> None:
    buffer = event.current_buffer
    buffer.insert_text("\n" + _INDENT * cursor.depth(buffer.document.text_before_cursor))


def _close_brace(event: KeyPressEvent) -> None:
    buffer = event.current_buffer
    line = buffer.document.current_line_before_cursor
    if line.isspace() and line.endswith(_INDENT):
        buffer.delete_before_cursor(len(_INDENT))
    buffer.insert_text("}")


def _bindings() -> KeyBindings:
    bindings = KeyBindings()
    bindings.add("enter", filter=~is_searching)(_enter)
    bindings.add("escape", "enter", filter=~is_searching)(_newline)
    bindings.add("}", filter=~is_searching)(_close_brace)
    return bindings


def _continuation(width: int, line: int, wraps: int) -> StyleAndTextTuples:
    return [("class:continuation", " " * width if wraps else "...> ")]


def _with_toolbar(session: PromptSession[str], toolbar: Toolbar) -> PromptSession[str]:
    """prompt_toolkit's own toolbar stays hidden on a terminal that does not report its cursor."""
    bar = Window(FormattedTextControl(toolbar), height=1, style="class:bottom-toolbar")
    whole = HSplit([session.layout.container, ConditionalContainer(bar, ~is_done)])
    session.app.layout = Layout(whole, session.layout.current_window)
    session.app.renderer.cpr_not_supported_callback = None
    return session


def editor(completer: Completer, toolbar: Toolbar) -> PromptSession[str]:
    session: PromptSession[str] = PromptSession(
        PROMPT,
        multiline=True,
        prompt_continuation=_continuation,
        key_bindings=_bindings(),
        lexer=Highlighter(),
        style=STYLE,
        include_default_pygments_style=False,
        history=_history(),
        auto_suggest=AutoSuggestFromHistory(),
        completer=ThreadedCompleter(completer),
        refresh_interval=_TOOLBAR_INTERVAL,
    )
    return _with_toolbar(session, toolbar)


def question(text: str, toolbar: Toolbar) -> PromptSession[str]:
    message: StyleAndTextTuples = [("bold", f"{text} [y/N] ")]
    return _with_toolbar(
        PromptSession(message, style=STYLE, refresh_interval=_TOOLBAR_INTERVAL), toolbar
    )
