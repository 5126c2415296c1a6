"""Fetching files by build-id from the servers that the user lists in DEBUGINFOD_URLS."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import urlopen

from dtl.base import cache
from dtl.base.errors import Warn
from dtl.binary.elf import ElfFile
from dtl.binary.files import MALFORMED, MAX_READ, Blob

_DEFAULT_TIMEOUT = 10  # seconds of silence
_DEFAULT_MAX_TIME = 300  # seconds for one file
_RETRY_AFTER = 600  # seconds for which a server's "not found" is believed

_silent: dict[str, float] = {}  # servers that failed, and when; each module would wait anew


def fetch(
    servers: Sequence[str], build_id: str, kind: str, warn: Warn
) -> tuple[str, ElfFile] | None:
    """The URL that had it, and the file. `kind` is "debuginfo" or "executable"."""
    for server in servers:
        url = f"{server.rstrip('/')}/buildid/{build_id}/{kind}"
        kept = cache.load("debuginfod", url)
        data = kept or _ask(server, url, warn)
        if not data:
            continue
        if elf := _checked(data, build_id):
            if not kept:
                cache.store("debuginfod", url, data)
            return url, elf
        warn(f"ignoring {url}: it is corrupt or of another build")
    return None


def _checked(data: bytes, build_id: str) -> ElfFile | None:
    try:
        elf = ElfFile(Blob(data))
        return elf if elf.build_id == build_id and not elf.sections_damaged else None
    except MALFORMED:
        return None


def _ask(server: str, url: str, warn: Warn) -> bytes:
    now = time.time()
    missed = float(cache.load("debuginfod-miss", url) or 0)
    if now - max(missed, _silent.get(server, 0)) < _RETRY_AFTER:
        return b""
    try:
        return _download(url)
    except HTTPError as error:
        error.close()
        if error.code == 404:
            cache.store("debuginfod-miss", url, str(now).encode())
        else:
            warn(f"the debuginfod server {server} answered {error.code} {error.reason}")
    except (OSError, HTTPException, ValueError) as error:
        if not isinstance(getattr(error, "reason", None), FileNotFoundError):  # a file:// server
            _silent[server] = now
            warn(f"cannot use the debuginfod server {server}: {getattr(error, 'reason', error)}")
    return b""


def _download(url: str) -> bytes:
    deadline = time.monotonic() + _setting("DEBUGINFOD_MAXTIME", _DEFAULT_MAX_TIME)
    limit = min(MAX_READ, _setting("DEBUGINFOD_MAXSIZE", MAX_READ))
    data = bytearray()
    with urlopen(url, timeout=_setting("DEBUGINFOD_TIMEOUT", _DEFAULT_TIMEOUT)) as response:
        while chunk := response.read1(1 << 20):
            data += chunk
            if len(data) > limit or time.monotonic() > deadline:
                raise ValueError("a file is too large, or takes too long")
    return bytes(data)


def _setting(name: str, default: int) -> int:
    text = os.environ.get(name, "")
    return (int(text) if text.isdecimal() else 0) or default
