"""Serves tests/examples/programs/shop.py with Debian's gunicorn and Flask."""

import contextlib
import http.client
import json
import socket
import subprocess
from pathlib import Path

from tests.support.running import only_child

SHOP = Path(__file__).parents[1] / "examples" / "programs" / "shop.py"


class Shop:
    def __init__(self, master, address):
        self._address = address
        self.ask()
        self.worker = only_child(master)

    def ask(self, **order):
        """Gets the page; or with `audit` bytes and `rounds`, posts an order."""
        with contextlib.closing(http.client.HTTPConnection(*self._address)) as connection:
            body, headers = json.dumps(order), {"Content-Type": "application/json"}
            connection.request("POST" if order else "GET", "/orders", body, headers)
            response = connection.getresponse()
            assert response.status == 200 and response.read()


@contextlib.contextmanager
def serving(*flags, python="/usr/bin/python3", environment=None):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [python, "-B", "-m", "gunicorn", "--bind", f"fd://{listener.fileno()}", *flags]
        command += ["--log-level", "warning", "--timeout", "0", "--chdir", SHOP.parent, "shop:app"]
        with subprocess.Popen(command, pass_fds=[listener.fileno()], env=environment) as master:
            address = listener.getsockname()
            listener.close()  # so that a request fails if the server does not start
            try:
                yield Shop(master, address)
            finally:
                master.terminate()
