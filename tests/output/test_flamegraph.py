"""The flame graph, in a real browser."""

import pytest

from dtl.model.frames import Stack
from dtl.model.values import Drop
from dtl.output.profile import one_line
from tests.output.browser import Browser
from tests.output.samples import ALLOCATIONS, AWKWARD, AWKWARD_NAMES, counts, frame, written


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path):
    def show(*events):
        page = tmp_path / "graph.html"
        page.write_bytes(written("flamegraph", *events)[0])
        browser.open(page)
        return browser

    yield show
    assert browser.seen("Runtime.exceptionThrown") == []
    requests = [sent["request"]["url"] for sent in browser.seen("Network.requestWillBeSent")]
    assert [url for url in requests if not url.startswith("data:")] == [
        (tmp_path / "graph.html").as_uri()
    ]


def frames(page):
    return {box["text"]: box for box in page.boxes(".frame")}


def test_widths_follow_counts_and_callees_sit_on_their_callers(show):
    drawn = frames(show(ALLOCATIONS))
    assert drawn["prog`main"]["width"] / drawn["all"]["width"] == pytest.approx(0.9, abs=0.005)
    assert drawn["prog`top"]["width"] / drawn["all"]["width"] == pytest.approx(0.6, abs=0.005)
    chain = ["prog`tailer [tail call]", "prog`parse_item [inlined]", "prog`top", "prog`main", "all"]
    heights = [drawn[name]["y"] for name in chain]
    assert heights == sorted(set(heights))
    assert len({drawn[name]["colour"] for name in chain[:3]}) == 3


def test_a_click_zooms_and_escape_resets(show):
    page = show(ALLOCATIONS)
    before = frames(page)
    page.click(before["prog`top"])
    zoomed = frames(page)
    assert zoomed["prog`top"]["width"] == before["all"]["width"]
    assert len(page.boxes(".frame")) == 6
    page.press("Escape")
    assert frames(page) == before


def test_the_tooltip_gives_the_figures_and_explains_a_marker(show):
    page = show(ALLOCATIONS)
    page.hover(frames(page)["prog`parse_item [inlined]"])
    tooltip = page.text("#tooltip")
    assert all(part in tooltip for part in ("parse.h", "Total 60 (60.00%)", "Inlined into"))


@pytest.mark.parametrize(
    ("query", "result", "boxes"),
    [("MALLOC", "90 (90.00%)", 2), ("top|tailer", "60 (60.00%)", 2), ("r [tail", "60 (60.00%)", 1)],
)
def test_search_counts_each_stack_once(show, query, result, boxes):
    page = show(ALLOCATIONS)
    page.press("/")
    page.type(query)
    assert page.text("#matched") == f"Matched {result}"
    assert len(page.boxes(".match")) == boxes


def test_the_icicle_puts_the_root_on_top(show):
    page = show(ALLOCATIONS)
    page.click(page.boxes("#flip")[0])
    assert min(page.boxes(".frame"), key=lambda box: box["y"])["text"] == "all"


def test_each_aggregation_has_a_tab_and_drops_are_noted(show):
    page = show(counts({"read": 5}, "@calls"), ALLOCATIONS, Drop("aggregation", 3, "3 drops"))
    tabs = page.boxes("#tabs button")
    assert [tab["text"] for tab in tabs] == ["@", "@calls"]
    page.click(tabs[1])
    assert set(frames(page)) == {"all", "read"}
    assert page.text("#notes") == "aggregation drops: 3"


def test_names_from_the_target_stay_text(show):
    page = show(AWKWARD)
    shown = set()
    for box in page.boxes(".frame"):
        page.hover(box)
        shown.add(page.evaluate("document.querySelector('#tooltip .name').textContent"))
    assert shown >= {f"prog`{one_line(name)}" for name in AWKWARD_NAMES}
    assert page.evaluate("document.title") != "run"
    assert page.evaluate("document.scripts.length + document.images.length") == 2


def test_a_very_deep_stack_is_drawn_with_its_root_in_view(show):
    page = show(counts({Stack(frame(f"f{n}", n) for n in range(1200)): 1}))
    drawn = frames(page)
    assert len(drawn) == 1201
    assert 0 < drawn["all"]["y"] < 700


def test_an_empty_run_says_so(show):
    assert "No aggregation" in show().text("main")
