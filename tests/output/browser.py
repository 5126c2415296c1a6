"""Headless Chromium, driven with real mouse and key events over its debugging pipe."""

import json
import os
import shutil
import subprocess

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --remote-debugging-pipe""".split()  # noqa: SIM905


class Browser:
    def __init__(self, profile, width=1200, height=700):
        program = shutil.which("chromium")
        assert program, "these tests need chromium"
        sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
        command = [program, *FLAGS, *sandbox, f"--user-data-dir={profile}"]
        # Chromium reads commands from descriptor 3, and answers on 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._pending, self._sent, self._page = b"", 0, {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._page = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Network"):
            self.call(f"{domain}.enable")
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    def close(self):
        self._process.stdin.close()
        self._process.wait(60)
        self._process.stdout.close()

    def _receive(self):
        while b"\0" not in self._pending:
            chunk = self._process.stdout.read1()
            assert chunk, "chromium exited"
            self._pending += chunk
        message, self._pending = self._pending.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self._sent += 1
        message = {"id": self._sent, "method": method, "params": params, **self._page}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != self._sent:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def evaluate(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def text(self, selector):
        return self.evaluate(f"document.querySelector({selector!r}).innerText")

    def boxes(self, selector):
        """The place, text and look of each element that the selector matches."""
        return self.evaluate(
            f"""[...document.querySelectorAll({selector!r})].map(e => ({{
                ...e.getBoundingClientRect().toJSON(), text: e.textContent,
                colour: getComputedStyle(e).backgroundColor}}))"""
        )

    def _mouse(self, type, box, **more):
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        self.call("Input.dispatchMouseEvent", type=type, x=x, y=y, **more)

    def hover(self, box):
        self._mouse("mouseMoved", box)

    def click(self, box):
        for type in ("mousePressed", "mouseReleased"):
            self._mouse(type, box, button="left", clickCount=1)

    def press(self, key):
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key)

    def type(self, text):
        self.call("Input.insertText", text=text)
