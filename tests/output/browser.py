"""Headless Chromium and Firefox, driven with real mouse, touch and key events."""

import base64
import json
import os
import shutil
import socket
import subprocess

from tests.support.running import wait_until

WIDTH, HEIGHT = 1200, 700


class Browser:
    """What is the same for both. `evaluate` waits for a promise."""

    def settle(self):
        self.evaluate("new Promise(r => requestAnimationFrame(() => requestAnimationFrame(r)))")

    def text(self, selector):
        return self.evaluate(f"document.querySelector({selector!r}).innerText")

    def boxes(self, selector):
        """The place, text and look of each visible element that the selector matches."""
        return self.evaluate(
            f"""[...document.querySelectorAll({selector!r})].filter(e => e.checkVisibility())
                .map(e => ({{...e.getBoundingClientRect().toJSON(), text: e.textContent,
                    colour: getComputedStyle(e).backgroundColor}}))"""
        )

    def rows(self, selector):
        return self.evaluate(
            f"[...document.querySelectorAll('{selector} tbody tr')]"
            ".map(row => [...row.cells].map(cell => cell.textContent))"
        )

    def _middle(self, place):
        box = self.boxes(place)[0] if isinstance(place, str) else place
        return int(box["x"] + box["width"] / 2), int(box["y"] + box["height"] / 2)

    def back(self):
        self.evaluate(
            "new Promise(r => { addEventListener('popstate', () => r()); history.back() })"
        )


class Chromium(Browser):
    """Over its debugging pipe."""

    FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync
        --disable-background-networking --disable-component-update --remote-debugging-pipe"""

    def __init__(self, profile):
        program = shutil.which("chromium")
        assert program, "these tests need chromium"
        sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
        command = [program, *self.FLAGS.split(), *sandbox, f"--user-data-dir={profile}"]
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
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.resize(WIDTH, HEIGHT)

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

    def _load(self, method, **params):
        self.events.clear()
        self.call(method, **params)
        while not self.seen("Page.loadEventFired"):
            self._receive()
        self.settle()

    def open(self, url):
        self._load("Page.navigate", url=url)

    def reload(self):
        self._load("Page.reload")

    def evaluate(self, expression):
        result = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **metrics)
        self.settle()

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def _mouse(self, type, place, **more):
        x, y = self._middle(place)
        self.call("Input.dispatchMouseEvent", type=type, x=x, y=y, **more)

    def hover(self, place):
        self._mouse("mouseMoved", place)

    def click(self, place):
        for type in ("mousePressed", "mouseReleased"):
            self._mouse(type, place, button="left", clickCount=1)
        self.settle()

    def tap(self, place):
        x, y = self._middle(place)
        self.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[{"x": x, "y": y}])
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
        self.settle()

    def press(self, key):
        code = {"Tab": 9, "Enter": 13}.get(key, 0)
        text = {"text": "\r"} if key == "Enter" else {}
        for type, more in (("keyDown", text), ("keyUp", {})):
            self.call(
                "Input.dispatchKeyEvent", type=type, key=key, windowsVirtualKeyCode=code, **more
            )
        self.settle()

    def type(self, text):
        self.call("Input.insertText", text=text)

    def assert_no_trouble(self):
        """No script failed, and the page asked for nothing but itself."""
        assert self.seen("Runtime.exceptionThrown") == []
        requests = [sent["request"]["url"] for sent in self.seen("Network.requestWillBeSent")]
        assert len([url for url in requests if not url.startswith("data:")]) <= 1


class Firefox(Browser):
    """Over Marionette, which carries WebDriver's commands and needs no separate driver."""

    KEYS = {  # noqa: RUF012
        "Tab": "\ue004",
        "Enter": "\ue007",
        "Escape": "\ue00c",
        "ArrowLeft": "\ue012",
        "ArrowUp": "\ue013",
        "ArrowRight": "\ue014",
        "ArrowDown": "\ue015",
    }

    def __init__(self, profile):
        program = shutil.which("firefox-esr") or shutil.which("firefox")
        assert program, "these tests need firefox"
        preferences = {"marionette.port": 0, "network.dns.disabled": True}
        lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in preferences.items())
        (profile / "user.js").write_text("".join(lines))
        self._process = subprocess.Popen(
            [program, "--headless", "--marionette", "--no-remote", "--profile", profile],
            env=os.environ | {"HOME": str(profile)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        announced = profile / "MarionetteActivePort"
        port = wait_until(lambda: announced.exists() and announced.read_text().strip(), "Firefox")
        with socket.create_connection(("127.0.0.1", int(port))) as connection:
            self._stream = connection.makefile("rwb")
        self._receive()
        self.call("WebDriver:NewSession")
        self.resize(WIDTH, HEIGHT)

    def close(self):
        self._stream.close()
        self._process.terminate()
        self._process.wait(60)

    def _receive(self):
        size = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(size)))

    def call(self, command, **parameters):
        message = json.dumps([0, 1, command, parameters]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result.get("value") if isinstance(result, dict) else result

    def _watch(self):
        self.evaluate("void addEventListener('error', e => window.failure = e.message)")
        self.settle()

    def open(self, url):
        self.call("WebDriver:Navigate", url=url)
        self._watch()

    def reload(self):
        self.call("WebDriver:Refresh")
        self._watch()

    def evaluate(self, expression):
        return self.call("WebDriver:ExecuteScript", script=f"return ({expression})", args=[])

    def resize(self, width, height):
        extra = self.evaluate("[outerWidth - innerWidth, outerHeight - innerHeight]")
        self.call("WebDriver:SetWindowRect", width=width + extra[0], height=height + extra[1])
        self.settle()

    def screenshot(self):
        return base64.b64decode(self.call("WebDriver:TakeScreenshot", full=False))

    def _point(self, place, kind, *steps):
        x, y = self._middle(place)
        actions = [{"type": "pointerMove", "x": x, "y": y}]
        actions += [{"type": step, "button": 0} for step in steps]
        source = {"type": "pointer", "id": kind, "parameters": {"pointerType": kind}}
        self.call("WebDriver:PerformActions", actions=[source | {"actions": actions}])
        self.settle()

    def hover(self, place):
        self._point(place, "mouse")

    def click(self, place):
        self._point(place, "mouse", "pointerDown", "pointerUp")

    def type(self, keys):
        actions = [{"type": step, "value": key} for key in keys for step in ("keyDown", "keyUp")]
        self.call(
            "WebDriver:PerformActions", actions=[{"type": "key", "id": "k", "actions": actions}]
        )
        self.settle()

    def press(self, key):
        self.type(self.KEYS.get(key, key))

    def assert_no_trouble(self):
        assert self.evaluate("window.failure ?? null") is None
