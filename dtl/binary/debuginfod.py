"""Fetching files by build-id from the servers that the user lists in DEBUGINFOD_URLS.

docs/stacks.md says why this is not left to libdebuginfod.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from dtl.base import cache
from dtl.base.errors import Warn
from dtl.binary.elf import ElfFile
from dtl.binary.files import MALFORMED, MAX_READ, Blob

_DEFAULT_TIMEOUT = 90  # seconds of silence, as in elfutils: a server may have to unpack a package
_DEFAULT_MAX_TIME = 300  # seconds for one file
_RETRY_AFTER = 600  # seconds for which a server's "not found" is believed
_CERTIFICATE_PATH = "DEBUGINFOD_IMA_CERT_PATH"
_CERTIFICATE_SUFFIXES = (".der", ".pem", ".crt", ".cer", ".cert")

_silent: dict[str, float] = {}  # servers that failed, and when; each module would wait anew


def fetch(words: Sequence[str], build_id: str, kind: str, warn: Warn) -> tuple[str, ElfFile] | None:
    """The URL that had it, and the file. `kind` is "debuginfo" or "executable"."""
    for server, trusted in _servers(words, warn):
        url = f"{server.rstrip('/')}/buildid/{build_id}/{kind}"
        # A file that was kept unchecked, or checked by other keys, is not found under this key.
        key = f"{url} {cache.digest(*trusted)}" if trusted else url
        kept = cache.load("debuginfod", key)
        data, signature = (kept, "") if kept else _ask(server, url, warn)
        if not data:
            continue
        if trusted and not kept and (problem := _distrust(data, signature, trusted)):
            warn(f"ignoring {url} under ima:enforcing: {problem}")
        elif elf := _checked(data, build_id):
            if not kept:
                cache.store("debuginfod", key, data)
            return url, elf
        else:
            warn(f"ignoring {url}: it is corrupt or of another build")
    return None


def _servers(words: Sequence[str], warn: Warn) -> Iterator[tuple[str, list[bytes]]]:
    """Each with the certificates that must vouch for its files; none, if they need no signature."""
    enforcing = False
    for word in words:
        if word.startswith("ima:"):
            enforcing = word != "ima:ignore"
            if enforcing and word != "ima:enforcing":
                warn(f"DEBUGINFOD_URLS has the unknown policy {word}; taking it as ima:enforcing")
        elif not enforcing:
            yield word, []
        elif trusted := list(_certificates()):
            yield word, trusted
        else:
            warn(f"not asking {word}: ima:enforcing needs certificates in {_CERTIFICATE_PATH}")


def _certificates() -> Iterator[bytes]:
    for folder in filter(None, os.environ.get(_CERTIFICATE_PATH, "").split(":")):
        for path in sorted(Path(folder).glob("*")):
            with suppress(OSError):
                if path.suffix in _CERTIFICATE_SUFFIXES and path.is_file():
                    yield path.read_bytes()


def _distrust(data: bytes, signature: str, trusted: list[bytes]) -> str:
    from dtl.binary.ima import is_signed

    if not signature:
        return "it has no signature"
    if not is_signed(data, signature, trusted):
        return f"its signature fits no certificate in {_CERTIFICATE_PATH}"
    return ""


def _checked(data: bytes, build_id: str) -> ElfFile | None:
    try:
        elf = ElfFile(Blob(data))
        return elf if elf.build_id == build_id and not elf.sections_damaged else None
    except MALFORMED:
        return None


def _ask(server: str, url: str, warn: Warn) -> tuple[bytes, str]:
    now = time.time()
    missed = float(cache.load("debuginfod-miss", url) or 0)
    if now - max(missed, _silent.get(server, 0)) < _RETRY_AFTER:
        return b"", ""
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
    return b"", ""


def _download(url: str) -> tuple[bytes, str]:
    """The file, and its signature or ""."""
    deadline = time.monotonic() + _setting("DEBUGINFOD_MAXTIME", _DEFAULT_MAX_TIME)
    limit = min(MAX_READ, _setting("DEBUGINFOD_MAXSIZE", MAX_READ))
    data = bytearray()
    with urlopen(url, timeout=_setting("DEBUGINFOD_TIMEOUT", _DEFAULT_TIMEOUT)) as response:
        while chunk := response.read1(1 << 20):
            data += chunk
            if len(data) > limit or time.monotonic() > deadline:
                raise ValueError("a file is too large, or takes too long")
    return bytes(data), response.headers.get("X-DEBUGINFOD-IMASIGNATURE", "")


def _setting(name: str, default: int) -> int:
    text = os.environ.get(name, "")
    return (int(text) if text.isdecimal() else 0) or default
