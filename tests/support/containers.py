"""Cgroups, namespaces and containers that a test makes for itself."""

import os
import secrets
import signal
from contextlib import contextmanager
from pathlib import Path

from tests.support.running import OWN_PID_NAMESPACE, only_child, wait_until


def unique(stem="t"):
    return f"{stem}{secrets.token_hex(5)}"


def hierarchy():
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    return next(Path(fields[1]) for fields in mounts if fields[2] == "cgroup2")


def path_of(cgroup):
    """As /proc/PID/cgroup spells it."""
    return f"/{cgroup.relative_to(hierarchy())}"


def remove(cgroup):
    (cgroup / "cgroup.kill").write_text("1")
    wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "an empty cgroup")
    for folder, _, _ in os.walk(cgroup, topdown=False):
        os.rmdir(folder)


@contextmanager
def own_cgroup():
    (cgroup := hierarchy() / unique("dtl-test-")).mkdir()
    try:
        yield cgroup
    finally:
        if cgroup.exists():
            remove(cgroup)


def inside(cgroup):
    """The words that run a command in a cgroup."""
    return ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(cgroup)]


def container(image, upper):
    """The words that run a command in new namespaces, on an overlay of the folder `image`."""
    for name in ("changes", "work", "root"):
        (upper / name).mkdir(parents=True)
    script = f"""
        cd {upper}
        mount -t overlay -o lowerdir={image},upperdir=changes,workdir=work overlay root
        for each in usr lib lib64 bin; do
            [ -e /$each ] && mkdir root/$each && mount --bind /$each root/$each
        done
        exec chroot root "$@"
    """
    return ["unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c", script, "sh"]


class Namespace:
    """A pid namespace, in which dtl sees only what the test runs there."""

    def __init__(self, spawn):
        holder = spawn(*OWN_PID_NAMESPACE, "sh", "-c", "echo ready; read line")
        holder.stdout.readline()
        self.enter = ["nsenter", "--pid", "--mount", "--target", str(only_child(holder))]

    @staticmethod
    def interrupt(tracer):
        os.kill(only_child(tracer.process), signal.SIGINT)
        return tracer.finish()


def status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
