"""A program on a real pseudo-terminal, and the screen that a user would see."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import time

import pyte

PATIENCE = int(os.environ.get("DTL_TEST_PATIENCE", 90))


class _Screen(pyte.Screen):
    """Keeps the lines that scroll away, and answers the program's questions as a terminal does."""

    def __init__(self, columns, rows, reply):
        super().__init__(columns, rows)
        self.scrolled = []
        self.write_process_input = reply

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrolled.append(self.row(0))
        super().index()

    def row(self, y):
        return "".join(self.buffer[y][x].data for x in range(self.columns)).rstrip()


class Terminal:
    def __init__(self, *command, columns=120, rows=40, env=(), cwd=None):
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
        inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env={**inherited, "TERM": "xterm", **dict(env)},
            cwd=cwd,
        )
        os.close(slave)
        self.raw = b""
        self.screen = _Screen(columns, rows, self.send)
        self._stream = pyte.ByteStream(self.screen)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        assert b"Traceback" not in self.raw, self.text

    def send(self, keys):
        os.write(self._master, keys.encode())

    @property
    def rows(self):
        return [self.screen.row(y) for y in range(self.screen.lines)]

    @property
    def text(self):
        """All that has been shown, the lines that scrolled away included."""
        return "\n".join(self.screen.scrolled + self.rows)

    @property
    def line(self):
        """The row that the cursor is on."""
        return self.screen.row(self.screen.cursor.y)

    @property
    def attributes(self):
        return termios.tcgetattr(self._master)

    def read(self, timeout=0.05):
        """Take in what the program has written. False once it has closed the terminal."""
        while select.select([self._master], [], [], timeout)[0]:
            try:
                data = os.read(self._master, 1 << 16)
            except OSError:
                return False
            self.raw += data
            self._stream.feed(data)
            timeout = 0
        return True

    def until(self, condition, what="a condition"):
        deadline = time.monotonic() + PATIENCE
        while True:
            is_open = self.read()
            if found := condition():
                return found
            assert is_open and time.monotonic() < deadline, f"never saw {what}:\n{self.text}"

    def expect(self, pattern, start=0):
        """Wait for a regular expression to match at or after line `start`."""

        def search():
            return re.search(pattern, self.text.split("\n", start)[-1], re.MULTILINE)

        return self.until(search, pattern)

    def finish(self):
        """The exit status, once the program ends by itself."""
        self.until(lambda: not self.read(), "the end")
        return self.process.wait(PATIENCE)
