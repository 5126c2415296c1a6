"""Downloads from a server on loopback. The signatures are made by evmctl, IMA's own tool."""

import http.server
import threading
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl.binary import debuginfod
from dtl.binary.ima import is_signed
from tests.support.tools import build_id, run, symbols
from tests.symbols.support import PROGRAMS, Naming

KEYS = {"rsa": "rsa:2048", "ec": "ec -pkeyopt ec_paramgen_curve:prime256v1"}


@pytest.fixture(scope="module")
def files(build, tmp_path_factory):
    """A stripped program, its debug file, and for each key a signature and a folder."""
    home, full = tmp_path_factory.mktemp("signed"), build(PROGRAMS / "calls.c", "-O2", "-g")
    run("objcopy", "--only-keep-debug", full, home / "debug")
    run("strip", full, "-o", home / "prog")
    signatures = {}
    for (name, algorithm), form in zip(KEYS.items(), ("pem", "der"), strict=True):
        (home / name).mkdir()
        (home / name / "broken.crt").write_text("no certificate")
        request = f"req -x509 -newkey {algorithm} -nodes -subj /CN=test -keyout {name}.key"
        run("openssl", *f"{request} -outform {form} -out {name}/good.{form}".split(), cwd=home)
        run("evmctl", *f"ima_sign -a sha256 --key {name}.key -n --sigfile debug".split(), cwd=home)
        signatures[name] = (home / "debug.sig").read_bytes().hex()
    return SimpleNamespace(home=home, signatures=signatures, address=symbols(full)["handler"])


@pytest.fixture
def server(files, tmp_path, monkeypatch):
    """It answers every request with `body` and `signature`; with no body, 404."""
    state = SimpleNamespace(body=(files.home / "debug").read_bytes(), signature="", asked=[])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if state.body else 404)
            if state.signature:
                self.send_header("x-debuginfod-imasignature", state.signature)
            self.end_headers()
            self.wfile.write(state.body)

        def log_request(self, *_):
            state.asked.append(self.path)

    def look_up(urls="{}", keys=()):
        """Whether the function got its name, and the warnings."""
        monkeypatch.setenv("DEBUGINFOD_URLS", urls.replace("{}", state.url))
        monkeypatch.setenv("DEBUGINFOD_IMA_CERT_PATH", ":".join(str(files.home / k) for k in keys))
        with Naming() as naming:
            (line,) = naming.at(files.home / "prog", files.address)
        return line == "prog`handler", "\n".join(naming.warnings)

    monkeypatch.setenv("DTL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=(0.01,)).start()
        state.url, state.look_up = f"http://127.0.0.1:{listening.server_port}/", look_up
        yield state
        listening.shutdown()


@pytest.mark.parametrize("has_it", [True, False])
def test_an_answer_is_remembered(files, server, has_it):
    server.body *= has_it
    assert [server.look_up(), server.look_up()] == [(has_it, "")] * 2
    assert server.asked == [f"/buildid/{build_id(files.home / 'prog')}/debuginfo"]


def test_another_builds_file_is_refused_and_not_kept(server, build):
    right, server.body = server.body, build(PROGRAMS / "calls.c", "-O1", "-g").read_bytes()
    named, warnings = server.look_up()
    assert not named
    assert "another build" in warnings
    server.body = right
    assert server.look_up() == (True, "")


@pytest.mark.parametrize(
    "urls", ["ima:ignore {}", "{} ima:enforcing", "ima:enforcing ima:ignore {}"]
)
def test_a_policy_is_no_server_and_governs_what_follows(server, urls):
    assert server.look_up(urls) == (True, "")


@pytest.mark.parametrize("key", KEYS)
def test_a_signed_file_is_used_and_kept(files, server, key):
    server.signature = files.signatures[key]
    for _ in range(2):
        assert server.look_up("ima:enforcing {} ima:ignore", ["absent", *KEYS]) == (True, "")
    assert len(server.asked) == 1


@pytest.mark.parametrize(
    ("policy", "signer", "trusted", "added", "reason"),
    [
        ("enforcing", None, ["ec"], b"", "has no signature"),
        ("enforce", None, ["ec"], b"", "unknown policy"),
        ("enforcing", "rsa", ["ec"], b"", "fits no certificate"),
        ("enforcing", "ec", ["ec"], b"\0", "fits no certificate"),
        ("enforcing", "rsa", ["rsa"], b"\0", "fits no certificate"),
        ("enforcing", "ec", [], b"", "needs certificates"),
    ],
)
def test_nothing_unverified_is_used(files, server, policy, signer, trusted, added, reason):
    server.signature, server.body = files.signatures.get(signer), server.body + added
    assert server.look_up() == (True, "")  # which leaves the file in the cache
    named, warnings = server.look_up(f"ima:{policy} {{}}", trusted)
    assert not named
    assert reason in warnings


def test_a_withdrawn_certificate_no_longer_vouches(files, server):
    server.signature = files.signatures["ec"]
    assert server.look_up("ima:enforcing {}", ["ec", "rsa"])[0]
    assert not server.look_up("ima:enforcing {}", ["rsa"])[0]


@given(st.integers(0, 160), st.text("0123456789abcdefx", max_size=8), st.integers(0, 8))
def test_a_mangled_signature_vouches_for_nothing_else(files, at, patch, dropped):
    good, certificate = files.signatures["ec"], (files.home / "ec/good.der").read_bytes()
    assert not is_signed(b"other", good[:at] + patch + good[at + dropped :], [certificate])


@pytest.mark.parametrize(("setting", "seconds"), [("", 90), ("5", 5)])
def test_the_time_out_is_that_of_elfutils(server, monkeypatch, setting, seconds):
    seen, urlopen = [], debuginfod.urlopen
    monkeypatch.setenv("DEBUGINFOD_TIMEOUT", setting)
    monkeypatch.setattr(
        debuginfod, "urlopen", lambda u, timeout: seen.append(timeout) or urlopen(u)
    )
    assert server.look_up() == (True, "")
    assert seen == [seconds]
