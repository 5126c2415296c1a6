"""A threaded gunicorn worker that renders pages and takes orders with Flask."""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from sampling.profile import profile
from tests.runtimes.versions import builds
from tests.support.gunicorn import serving
from tests.support.tools import run

BUILDS = builds("python", "python3", "/usr/bin/python3")
SECONDS, THREADS = 10, 4


def measure(python):
    with tempfile.TemporaryDirectory() as packages:
        version = run(python, "-c", "import sys; print(*sys.version_info[:2], sep='.')").strip()
        wheels = ("--python-version", version, "--only-binary", ":all:", "--target", packages)
        run(sys.executable, "-m", "pip", "install", *wheels, "flask", "gunicorn")
        environment = os.environ | {"PYTHONPATH": packages}
        with serving("--threads", str(THREADS), python=python, environment=environment) as shop:
            return profile("-p", shop.worker, work=lambda: _load(shop))


def _load(shop):
    end = time.monotonic() + SECONDS

    def customer(_):
        while time.monotonic() < end:
            for _ in range(10):
                shop.ask()
            shop.ask(audit=100, rounds=100)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(customer, range(THREADS)))
