"""--every, and --metrics against Debian's own Prometheus."""

import json
import re
import subprocess
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from dtl.base.errors import UsageError
from dtl.commands.metrics import parse_address
from tests.support.running import Tracer, dtl, wait_until
from tests.support.worker import ENTRY

fetch = build_opener(ProxyHandler({})).open


@pytest.mark.parametrize(
    ("text", "address"),
    [("9102", ("127.0.0.1", 9102)), (":1", ("127.0.0.1", 1)), ("[::1]:80", ("::1", 80))],
)
def test_an_address_is_loopback_unless_it_is_given(text, address):
    assert parse_address(text) == address


@pytest.mark.parametrize("text", ["", "http", "70000", "::1:80", "a:b"])
def test_a_wrong_address_is_refused(text):
    with pytest.raises(UsageError, match="ADDRESS:PORT"):
        parse_address(text)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--every 1s", "time in it"),
        ("--every 1s -o 100%%.txt", "time in it"),
        ("--every 1ms -o %s", "at least"),
    ],
)
def test_every_needs_a_name_with_the_time(words, cause):
    assert cause in dtl("-n", "BEGIN {}", *words.split(), status=2).err


def total(folded):
    return sum(int(line.split()[-1]) for line in folded.splitlines())


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("flag", "name", "more"),
    [
        ("-o", "%Y/%H%M.folded", ""),
        ("-o", "%s.folded", "tick-70ms { printa(@); clear(@); }"),
        ("--record", "%H%M%S.dtl", "tick-70ms { printa(@); trunc(@); }"),
    ],
)
def test_every_count_lands_in_exactly_one_intervals_file(worker, tmp_path, flag, name, more):
    target = worker(4)
    script = f"{ENTRY} {{ @[ustack()] = count(); }} {more}"

    def files():
        return [path for path in tmp_path.rglob("*.*") if ".part" not in path.name]

    with Tracer(
        "-n", script, "-p", target.pid, "--every", "200ms", flag, tmp_path / name
    ) as tracer:
        while len(files()) < 4:
            calls = target.ask(2000)
        tracer.interrupt()
    assert list(tmp_path.rglob("*.part")) == []
    if flag == "-o":
        totals = [total(path.read_text()) for path in files()]
    else:
        totals = [total(dtl("report", path, "--format", "folded").out) for path in files()]
    assert sum(totals) == calls and sum(map(bool, totals)) >= 3


@pytest.fixture
def prometheus(spawn, tmp_path):
    """prometheus(address) starts a server that scrapes it, and gives a function for queries."""

    def start(address):
        job = {
            "job_name": "dtl",
            "scrape_interval": "200ms",
            "static_configs": [{"targets": [address]}],
        }
        (tmp_path / "config.yml").write_text(json.dumps({"scrape_configs": [job]}))
        log = tmp_path / "log"
        with open(log, "w") as stream:
            flags = ("--config.file=config.yml", "--storage.tsdb.path=data")
            spawn(
                "prometheus",
                *flags,
                "--web.listen-address=127.0.0.1:0",
                cwd=tmp_path,
                stderr=stream,
            )
        own = wait_until(lambda: re.search(r'"Listening on" address=(\S+)\s', log.read_text()))[1]
        wait_until(lambda: "is ready" in log.read_text(), "Prometheus")

        def query(expression):
            with fetch(f"http://{own}/api/v1/query?{urlencode({'query': expression})}") as answer:
                found = json.load(answer)["data"]["result"]
            return {each["metric"].get("key0"): float(each["value"][1]) for each in found}

        return query

    return start


@pytest.mark.kernel
def test_prometheus_gets_exact_counts_histograms_and_a_limit(worker, prometheus):
    target = worker(2)
    script = rf"""
        {ENTRY} {{
            @calls["a\"}}\n\\ b\xff"] = count(); @calls["a\"}}\\n\\ b\\xff"] = count();
            @size = quantize(++self->n % 10 ? 5 : 1000); @many[self->n] = sum(-2);
        }}
        tick-50ms {{ trunc(@calls); clear(@size); trunc(@many); }}"""
    arguments = ("-n", script, "-p", target.pid, "-x", "maxseries=90", "--metrics", "0")
    with Tracer(*arguments, ready="/metrics") as tracer:
        address = re.search(r"http://(127\.0\.0\.1:\d+)/metrics", tracer.err)[1]
        query = prometheus(address)
        calls = target.ask(1000)
        wait_until(lambda: query("dtl_size_count") == {None: calls}, "a scrape")
        assert query("dtl_calls_total") == {r'a"}\n\\ b\xff': calls, r'a"}\\n\\ b\\xff': calls}
        assert 3 < query("histogram_quantile(0.5, dtl_size_bucket)")[None] <= 7
        assert 511 < query("histogram_quantile(0.95, dtl_size_bucket)")[None] <= 1023
        assert len(query("dtl_many")) == 30 and query("dtlrun_refused_rows_total")[None] >= 970
        with fetch(f"http://{address}/metrics") as answer:
            text = answer.read()
        linted = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
        assert linted.returncode == 0, linted.stderr
        assert "already in use" in dtl("-n", "BEGIN {}", "--metrics", address, status=1).err
        assert "raise -x maxseries" in tracer.interrupt().err
