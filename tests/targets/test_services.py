"""Private copies of nginx and PostgreSQL, which listen only on sockets in their own folders."""

import shutil
import signal
import socket
import tempfile
from pathlib import Path

import pytest

from tests.support.containers import Namespace, inside
from tests.support.running import Tracer, wait_until
from tests.support.tools import run

pytestmark = pytest.mark.kernel

CONFIGURATION = """
daemon off; user root; worker_processes 2; pid nginx.pid; error_log stderr crit;
events {}
http {
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
    scgi_temp_path t;
    server { listen unix:%s; return 200 "$pid"; }
}
"""


class Nginx:
    def __init__(self, program, spawn, prefix):
        self.name, folder = program.name, program.parent
        self._socket = folder / "s"
        (folder / "nginx.conf").write_text(CONFIGURATION % self._socket)
        self.master = spawn(*prefix, program, "-p", folder, "-c", "nginx.conf", "-e", "stderr")
        wait_until(lambda: len(self.workers()) == 2, "the workers")

    def workers(self):
        pid = self.master.pid
        return set(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))

    def request(self):
        """The pid of the worker that answers."""
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(self._socket))
            client.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return int(client.makefile().read().split()[-1])


@pytest.fixture
def nginx(private_copy, spawn, cgroup):
    return Nginx(private_copy("/usr/sbin/nginx"), spawn, inside(cgroup))


@pytest.mark.parametrize("way", ["name", "cgroup", "file"])
def test_the_requests_of_each_worker_are_exact_through_a_reload(nginx, cgroup, way):
    provider, flags = {
        "name": ("pid$target", ["-p", nginx.name, "-x", "follow"]),
        "cgroup": ("pid$target", ["--cgroup", cgroup]),
        "file": ("pid*", []),
    }[way]
    script = f"{provider}:{nginx.name}:ngx_http_handler:entry /targeted/ {{ @[pid] = count(); }}"
    old = nginx.workers()
    with Tracer("-n", script, *flags) as tracer:
        served = [nginx.request() for _ in range(50)]
        nginx.master.send_signal(signal.SIGHUP)
        wait_until(lambda: served.append(nginx.request()) or old.isdisjoint(nginx.workers()))
        served += [nginx.request() for _ in range(50)]
        result = tracer.interrupt()
    assert set(served) - old
    counted = dict(map(int, line.split()) for line in result.lines)
    assert counted == {pid: served.count(pid) for pid in served}


def test_the_master_alone_gets_a_hint(nginx):
    with Tracer("-n", "pid$target:a.out:ngx_http_handler:entry", "-p", nginx.master.pid) as tracer:
        hint = f"has 2 children with {nginx.name} too, where these probes do not fire; -x follow"
        assert hint in tracer.interrupt().err


def test_the_queries_of_new_backends_are_exact(spawn):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    namespace = Namespace(spawn)
    user = [*namespace.enter, "setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, "postgres")
        server, data = shutil.copy(programs / "postgres", folder), f"{folder}/data"
        run(*user, programs / "initdb", "--no-sync", "--no-locale", data)
        with open(f"{folder}/log", "w") as log:
            started = spawn(*user, server, "-D", data, "-k", folder, "-h", "", stderr=log)
        wait_until(lambda: "ready to accept" in Path(log.name).read_text(), "the server")
        script = "postgresql*:::query-start { @[copyinstr(arg0)] = count(); @pids[pid] = count(); }"
        with Tracer("-n", script, prefix=namespace.enter) as tracer:
            psql = [*user, programs / "psql", "-XAt", "-h", folder]
            pids = [
                run(*psql, "-c", "select pg_backend_pid()", "-c", "show port").split()[0]
                for _ in range(5)
            ]
            result = namespace.interrupt(tracer)
        run(*user, programs / "pg_ctl", "stop", "-D", data, "-m", "immediate")
        started.wait()
    assert [line.rsplit(None, 1) for line in result.lines] == [
        ["select pg_backend_pid()", "5"],
        ["show port", "5"],
        *([pid, "2"] for pid in pids),
    ]
