"""Cgroups of version 2: finding one by its path, its systemd unit or its container."""

from __future__ import annotations

import errno
import os
import re
import weakref
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from dtl.base.errors import DtlError, did_you_mean
from dtl.base.tuples import NamedTuple
from dtl.process import procfs

_UNIT_KINDS = (".service", ".scope", ".slice", ".socket", ".mount", ".swap")
# As in docker/ID, docker-ID.scope and cri-containerd-ID.scope. conmon only watches a container.
_CONTAINER = re.compile(r"(?!.*conmon)(?:.*[-:])?([0-9a-f]{12,64})(?:\.scope)?")
_NAMED_CONTAINER = re.compile(r"lxc\.payload\.(.+)|machine-(.+)\.scope")
_SHORT_ID = 12
_MOST_LISTED = 4


class Mount(NamedTuple):
    folder: str
    root: str  # the cgroup that the folder shows, as /proc spells it


class Cgroup:
    """It is held by a descriptor, so a later cgroup of the same name is never taken for it."""

    def __init__(self, mount: Mount, folder: str) -> None:
        self.path = os.path.normpath(f"{mount.root}/{os.path.relpath(folder, mount.folder)}")
        self.path = "/" + self.path.lstrip("/")
        self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        weakref.finalize(self, os.close, self._descriptor)  # another thread may still be reading
        self.id = os.fstat(self._descriptor).st_ino
        # /proc has only the main thread's cgroup, and another spelling in another namespace.
        is_threaded = self._read("cgroup.type") == b"threaded\n"
        self._goes_by_path = not (is_threaded or mount.root.startswith("/.."))

    @property
    def is_gone(self) -> bool:
        return not os.access("cgroup.procs", os.F_OK, dir_fd=self._descriptor)

    def members(self) -> set[int]:
        """The processes in it and below it, of those that dtl's pid namespace has."""
        found: set[int] = set()
        for folder in _folders(f"/proc/self/fd/{self._descriptor}/"):
            try:
                found.update(map(int, self._read(f"{folder}/cgroup.procs").split()))
            except OSError as error:
                if error.errno != errno.EOPNOTSUPP:  # a threaded cgroup lists only threads
                    raise
                threads = map(int, self._read(f"{folder}/cgroup.threads").split())
                found.update(int(procfs.status(tid).get("Tgid", 0)) for tid in threads)
        return found - {0}

    def holds(self, pid: int) -> bool:
        if not self._goes_by_path:
            return pid in self.members()
        found = re.search(rb"(?m)^0::(.*)", procfs.read(pid, "cgroup"))
        return bool(found and _is_within(os.fsdecode(found[1]), self.path))

    def _read(self, name: str) -> bytes:
        """Nothing, if its cgroup has been removed."""
        try:
            with open(os.open(name, os.O_RDONLY, dir_fd=self._descriptor), "rb") as file:
                return file.read()
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENODEV):
                return b""
            raise


def mounts() -> list[Mount]:
    """Those of the version 2 hierarchy that can be reached, the widest first."""
    found = []
    for line in os.fsdecode(procfs.read(os.getpid(), "mountinfo")).split("\n"):
        fields, _, kind = line.partition(" - ")
        if kind.startswith("cgroup2 "):
            root, folder = map(_unescaped, fields.split(" ")[3:5])
            if os.path.exists(f"{folder}/cgroup.controllers"):
                found.append(Mount(folder, root))
    return sorted(found, key=lambda mount: len(mount.root))


def root_id() -> int:
    """Of the cgroup that /proc calls `/`; 0 if that is not mounted."""
    return next((os.stat(each.folder).st_ino for each in mounts() if each.root == "/"), 0)


def by_path(path: str) -> list[Cgroup]:
    """A folder of the hierarchy, or a path as /proc/PID/cgroup gives it."""
    known, real = _required_mounts(), os.path.realpath(path.replace("\0", "?"))
    inner = os.path.normpath("/" + path.lstrip("/"))
    places = [(mount, real) for mount in known if path and _is_within(real, mount.folder)]
    places += [
        (mount, os.path.join(mount.folder, os.path.relpath(inner, mount.root)))
        for mount in known
        if path and _is_within(inner, mount.root)
    ]
    for mount, folder in places:
        if os.path.exists(f"{folder}/cgroup.controllers"):
            return [Cgroup(mount, folder)]
    if os.path.exists(f"{real}/cgroup.procs"):
        raise DtlError(
            f"{path} is a cgroup of version 1; those of version 2 are in {known[0].folder}"
        )
    raise DtlError(f"there is no cgroup '{path}' in {known[0].folder}")


def by_unit(name: str) -> list[Cgroup]:
    """A name without a kind is first taken for a service's. The system's goes before a user's."""
    mount = _required_mounts()[0]
    units = _units(mount)
    for spelling in (name, *(name + kind for kind in _UNIT_KINDS)):
        if folders := units.get(spelling):
            inner = {folder: os.path.relpath(folder, mount.folder) for folder in folders}
            own = [x for x in folders if re.fullmatch(r"([^/]*\.slice/)*[^/]*", inner[x])]
            if len(folders := own or folders) > 1:
                paths = _some([f"/{inner[folder]}" for folder in folders])
                raise DtlError(f"the unit {spelling} is ambiguous; give --cgroup one of {paths}")
            return [Cgroup(mount, folders[0])]
    guess = did_you_mean(name, [*units, *(unit.rpartition(".")[0] for unit in units)])
    raise DtlError(f"no unit '{name}' has a cgroup; {guess or 'is it running?'}")


def by_container(prefix: str) -> list[Cgroup]:
    """By the start of its id; or by its name, where its runtime puts that in the cgroup's."""
    mount = _required_mounts()[0]
    containers = _containers(mount)
    fitting = [x for x in containers if prefix and x.startswith(prefix) and _CONTAINER.fullmatch(x)]
    fitting = [prefix] if prefix in containers else sorted(fitting)
    if not fitting:
        raise DtlError(f"no running container has an id that starts with '{prefix}'")
    if len(fitting) > 1:
        lengths = count(_SHORT_ID)
        length = next(n for n in lengths if len({each[:n] for each in fitting}) == len(fitting))
        ids = _some([each[:length] for each in fitting])
        raise DtlError(f"the container id '{prefix}' is ambiguous: it could be {ids}")
    return [Cgroup(mount, folder) for folder in containers[fitting[0]]]


def choices(kind: str) -> list[str]:
    """What may be given as a "cgroup", a "unit" or a "container"; for completion."""
    for mount in mounts():
        if kind == "cgroup":
            return sorted(x.removeprefix(mount.folder) or "/" for x in _folders(mount.folder))
        return sorted(_units(mount) if kind == "unit" else _containers(mount))
    return []


def _required_mounts() -> list[Mount]:
    procfs.require_own_namespace()
    if found := mounts():
        return found
    raise DtlError(
        "no cgroup v2 hierarchy is mounted, and --cgroup, --unit and --container need one"
        " (mount -t cgroup2 none DIR)"
    )


def _units(mount: Mount) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for folder in _folders(mount.folder):
        if folder.endswith(_UNIT_KINDS):
            # systemd puts _ before a name that could be taken for a controller's file.
            found.setdefault(os.path.basename(folder).removeprefix("_"), []).append(folder)
    return found


def _containers(mount: Mount) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for folder in _folders(mount.folder):
        name = os.path.basename(folder)
        if match := _NAMED_CONTAINER.fullmatch(name) or _CONTAINER.fullmatch(name):
            folders = found.setdefault("".join(match.groups("")).replace("\\x2d", "-"), [])
            if not any(_is_within(folder, outer) for outer in folders):
                folders.append(folder)
    return found


def _folders(top: str) -> Iterator[str]:
    """A folder comes before those in it. Any may be removed meanwhile."""
    pending = [top]
    while pending:
        yield (folder := pending.pop())
        with suppress(OSError), os.scandir(folder) as entries:
            pending += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]


def _is_within(path: str, top: str) -> bool:
    return f"{path}/".startswith(top.rstrip("/") + "/")


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + (", ..." if len(names) > _MOST_LISTED else "")
