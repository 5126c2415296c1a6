"""Block devices of a test's own. They lie in memory, so nothing else does I/O on them."""

import contextlib
import fcntl
import os
import subprocess
from pathlib import Path

from dtl.base.libc import LIBC, checked

MIB = 1 << 20
MFD_ALLOW_SEALING = 2


def _run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@contextlib.contextmanager
def loop_device(size=64 * MIB, *, writable=True):
    """The path of a new device. Unless it is `writable`, each write to it fails."""
    with open(checked(LIBC.memfd_create(b"disk", MFD_ALLOW_SEALING)), "wb") as backing:
        backing.truncate(size)
        if not writable:
            fcntl.fcntl(backing, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
        path = f"/proc/{os.getpid()}/fd/{backing.fileno()}"
        device = Path(_run("losetup", "--find", "--show", "--partscan", path))
    try:
        yield device
    finally:
        _run("losetup", "--detach", device)


def add_partition(device, first_sector, sectors):
    _run("addpart", device, "1", str(first_sector), str(sectors))
    return Path(f"{device}p1")


@contextlib.contextmanager
def splitting(device, kib):
    """Has the block layer split any larger transfer. The setting would outlast the device."""
    limit = Path(f"/sys/block/{device.name}/queue/max_sectors_kb")
    before = limit.read_text()
    limit.write_text(str(kib))
    try:
        yield
    finally:
        limit.write_text(before)


def sectors_written(device):
    return int(Path(f"/sys/class/block/{device.name}/stat").read_text().split()[6])


@contextlib.contextmanager
def file_system(folder):
    """A new ext4's device, and a prefix for a command in a mount namespace that mounts it there."""
    with loop_device() as device:
        _run("mkfs.ext4", "-q", "-b4096", "-Elazy_itable_init=0,lazy_journal_init=0", device)
        yield device, ["sh", "-c", f'mount {device} {folder} && exec "$@"', "sh"]
