"""A real server of Go's net/http, through the API."""

import http.client
from collections import Counter

import pytest

import dtl
from tests.support.toolchains import GO_RELEASES, go_build
from tests.values.support import PROGRAMS, SEEDS

pytestmark = pytest.mark.kernel

SCRIPT = """
    pid$target:a.out:main.handle:entry { @[locals->req->URL->Path] = count(); }
    pid$target:a.out:main.handle:entry /locals->req->Method == "DELETE"/
    {
        print(locals->req);
        trace(typeof(locals->w));
        exit(0);
    }
"""
PATHS = ["/", "/cart", "/cart", "/items/7", "/cart", "/items/7"]


@pytest.mark.parametrize("release", GO_RELEASES[:SEEDS])  # net/http takes long to build
def test_requests_are_counted_by_their_paths(spawn, tmp_path, release):
    server = spawn(go_build(release, PROGRAMS / "server.go", tmp_path / "server"))
    connection = http.client.HTTPConnection("127.0.0.1", int(server.stdout.readline()))
    with dtl.Session(SCRIPT, pid=server.pid) as session:
        for number, path in enumerate(PATHS, 1):
            connection.request("DELETE" if number == len(PATHS) else "GET", f"{path}?n={number}")
            assert connection.getresponse().read() == f"{path}\n".encode()
        events = list(session)
    connection.close()

    (record,) = (each for each in events if isinstance(each, dtl.Record))
    (counts,) = (each for each in events if isinstance(each, dtl.Aggregation))
    assert {path: count for (path,), count in counts.rows} == Counter(PATHS)
    (request,), (writer,) = (item.values for item in record.items[:2])
    assert (request["URL"]["RawQuery"], request["Proto"], request["TLS"]) == (
        "n=6",
        "HTTP/1.1",
        None,
    )
    assert request["Body"]["type"] == "http.noBody"
    assert writer == "*http.response"
    assert record.items[0].text.startswith(
        '&http.Request{\n    Method: "DELETE",\n    URL: &url.URL{'
    )
