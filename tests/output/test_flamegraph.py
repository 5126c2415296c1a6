"""The results page, in real browsers."""

import random
from ast import literal_eval
from collections import Counter

import pytest

from dtl.abi import scales
from dtl.model.frames import Frame, FrameKind, Stack
from dtl.model.run import Run
from dtl.model.values import Drop, Notice
from dtl.output.profile import one_line
from tests.output.browser import HEIGHT, WIDTH, Chromium, Firefox
from tests.output.samples import (
    ALLOCATIONS,
    AWKWARD,
    AWKWARD_NAMES,
    MAIN,
    compared,
    counts,
    frame,
    record,
    written,
)

RUN = Run(
    (("<-n>", "profile-97 { @[ustack()] = count(); }"),),
    targets=("pid 7 (prog)",),
    host="web1",
    started=1_800_000_000 * 10**9,
    nanoseconds=2_500_000_000,
    probes=3,
    hits=(),
)
LONG_NAME = "std::vector<" + "Widget<int>, " * 84 + ">::grow"


def stack(*names):
    """From the outermost."""
    return Stack(frame(name, 0x1000) for name in reversed(names))


@pytest.fixture(scope="module", params=[Chromium, Firefox])
def browser(request, tmp_path_factory):
    browser = request.param(tmp_path_factory.mktemp("browser"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path):
    def show(*events, run=None, html=None, address=""):
        page = tmp_path / f"{len(list(tmp_path.iterdir()))}.html"
        page.write_bytes(html or written("flamegraph", *events, run=run)[0])
        browser.open(page.as_uri() + address)
        return browser

    yield show
    browser.assert_no_trouble()


only_chromium = pytest.mark.parametrize("browser", [Chromium], indirect=True)


def frames(page):
    return {box["text"]: box for box in page.boxes(".frame")}


def search(page, query):
    page.press("/")
    page.type(query)
    return page.text("#matched")


def test_widths_follow_counts_and_callees_sit_on_their_callers(show):
    drawn = frames(show(ALLOCATIONS))
    assert drawn["prog`main"]["width"] / drawn["all"]["width"] == pytest.approx(0.9, abs=0.005)
    assert drawn["prog`top"]["width"] / drawn["all"]["width"] == pytest.approx(0.6, abs=0.005)
    chain = ["prog`tailer [tail call]", "prog`parse_item [inlined]", "prog`top", "prog`main", "all"]
    heights = [drawn[name]["y"] for name in chain]
    assert heights == sorted(set(heights))
    assert len({drawn[name]["colour"] for name in chain[:3]}) == 3


def test_it_says_what_was_traced(show):
    page = show(counts({stack("f"): 9}, "@wait_ns", "sum"), Drop("stack", 3, ""), run=RUN)
    for fact in ("pid 7 (prog) on web1", "2027-01-15", "2.50 s", "9 nanoseconds", "stack drops: 3"):
        assert fact in page.text("#facts")
    assert RUN.scripts[0][1] in page.text("#script")


def test_zooming_is_in_the_address_and_escape_resets(show):
    page = show(ALLOCATIONS)
    before = frames(page)
    page.click(before["prog`top"])
    zoomed = frames(page)
    assert zoomed["prog`top"]["width"] == zoomed["all"]["width"]
    assert len(page.boxes(".frame")) == 6
    page.reload()
    assert frames(page) == zoomed
    page.press("Escape")
    assert frames(page) == before
    page.back()
    page.settle()
    assert frames(page) == zoomed


def test_an_address_that_makes_no_sense_shows_the_whole(show):
    plain = frames(show(ALLOCATIONS))
    nonsense = "#tab=9&view=constructor&zoom=99999&node=x&pick=12345&callers=77&sort=%00&fold=1"
    assert frames(show(ALLOCATIONS, address=nonsense)) == plain


def test_the_tooltip_gives_the_figures_and_explains_a_marker(show):
    page = show(ALLOCATIONS)
    page.hover(frames(page)["prog`parse_item [inlined]"])
    tooltip = page.text("#tooltip")
    assert all(part in tooltip for part in ("parse.h", "Total 60 (60.00%)", "Inlined into"))


@pytest.mark.parametrize(
    ("query", "is_pattern", "result"),
    [
        ("MALLOC", False, "Matched 90 (90.00%), 2 boxes"),
        ("[inlined]", False, "Matched 60 (60.00%), 1 box"),
        ("operator()", False, "No match"),
        ("top|tailer", False, "No match"),
        ("top|tailer", True, "Matched 60 (60.00%), 2 boxes"),
        ("top(", True, "Not a valid pattern"),
    ],
)
def test_search_is_text_unless_asked_and_counts_each_stack_once(show, query, is_pattern, result):
    page = show(ALLOCATIONS, address="#regex=1" * is_pattern)
    assert search(page, query).startswith(result)


def test_every_thin_match_can_be_reached(show):
    thin = {stack("main", f"part{n}", f"needle{n}"): n + 1 for n in range(3)}
    page = show(counts({stack("main", "bulk"): 1_000_000, **thin}))
    assert search(page, "needle").startswith("Matched 6 ")
    assert page.boxes(".match") == []
    for place, n in enumerate((2, 1, 0), 1):
        page.press("Enter")
        (chosen,) = page.boxes(".chosen")
        assert (chosen["text"], chosen["width"] > 70) == (f"prog`needle{n}", True)
        assert f"100.00% of this view), {place} of 3 boxes" in page.text("#matched")


def test_the_table_and_the_callers_equal_a_plain_count_of_random_stacks(show):
    generator = random.Random(18)
    paths = Counter(
        tuple(f"f{generator.randrange(12)}" for _ in range(generator.randint(1, 9)))
        for _ in range(3000)
    )
    page = show(counts({stack(*path): n for path, n in paths.items()}), address="#view=functions")
    own, total, callers = Counter(), Counter(), Counter()
    for path, n in paths.items():
        own[path[-1]] += n
        total.update(dict.fromkeys(path, n))
        if "f3" in path[1:] and path[0] != "f3":
            callers[path[path.index("f3") - 1]] += n

    def column(selector, index):
        return [(r[-1].split()[0], int(r[index].replace(",", ""))) for r in page.rows(selector)]

    assert (dict(column("#sheet", 0)), dict(column("#sheet", 2))) == (own, total)
    assert [n for _, n in column("#sheet", 0)] == sorted(own.values(), reverse=True)
    page.click("#sort-Total")
    assert [n for _, n in column("#sheet", 2)] == sorted(total.values(), reverse=True)
    page.click(next(box for box in page.boxes("td button") if box["text"].startswith("f3 ")))
    assert dict(column("#details table:first-of-type", 0)) == callers
    page.click("#show-callers")
    root, *others = sorted(page.boxes(".frame"), key=lambda box: box["y"])
    next_row = {b["text"].removeprefix("prog`"): b["width"] for b in others[: len(callers)]}
    assert root["text"] == "prog`f3"
    for name, n in callers.items():
        assert (next_row[name] + 1) / (root["width"] + 1) == pytest.approx(
            n / total["f3"], abs=0.003
        )


def test_a_stripped_function_is_one_box(show):
    stripped = {Stack((frame(None, 0x5D00 + offset), MAIN)): 1 for offset in range(59)}
    assert set(frames(show(counts(stripped)))) == {"all", "prog`main", "prog`sub_5d00"}


def test_source_lines_have_their_costs(show):
    page = show(ALLOCATIONS)
    page.click(frames(page)["prog`main"])
    assert page.rows("#details table:first-of-type") == [
        ["0", "60", "prog.c:40"],
        ["0", "30", "prog.c:41"],
    ]


def test_a_long_name_can_be_copied(show):
    page = show(counts({stack("main", LONG_NAME): 1}))
    page.click(page.boxes(".frame")[-1])
    page.click("#copy")
    assert len(LONG_NAME) > 1100
    assert page.evaluate("getSelection().toString()") == f"prog`{LONG_NAME}"
    assert page.text("#copy") == "Copied"


def test_a_deep_stack_keeps_its_view_through_resizing_and_its_tooltip_through_scrolling(show):
    page = show(counts({stack(*(f"f{n}" for n in range(1200))): 1}))
    assert 0 < frames(page)["all"]["y"] < HEIGHT
    page.hover(frames(page)["prog`f9"])
    page.evaluate("document.getElementById('scroller').scrollBy(0, -18 * 600)")
    page.settle()
    assert page.text("#tooltip .name") == "prog`f609"
    before = frames(page)["prog`f609"]
    page.resize(520, HEIGHT)
    page.resize(WIDTH, HEIGHT)
    assert frames(page)["prog`f609"] == before


def test_the_keyboard_alone_reaches_and_zooms_a_box(show):
    page = show(ALLOCATIONS)
    for _ in range(20):
        if page.evaluate("document.activeElement.id") != "graph":
            page.press("Tab")
    for key in ("ArrowUp", "ArrowUp", "ArrowLeft", "ArrowRight", "Enter"):
        page.press(key)
    drawn = frames(page)
    assert page.text("#details .name") == "prog`top"
    assert drawn["prog`top"]["width"] == drawn["all"]["width"]


@only_chromium
def test_a_phone_in_the_dark_can_use_it_by_touch(show, browser):
    dark = [{"name": "prefers-color-scheme", "value": "dark"}]
    browser.call("Emulation.setEmulatedMedia", features=dark)
    browser.resize(420, 800)
    try:
        page = show(ALLOCATIONS, run=RUN)
        page.tap(frames(page)["prog`top"])
        assert page.text("#details .name") == "prog`top"
        assert page.boxes("body")[0]["colour"] == "rgb(27, 26, 24)"
        assert page.boxes("#scroller")[0]["height"] > 250
        page.tap("#view-functions")
        assert max(box["right"] for box in page.boxes("button, input, td, dd")) <= 420
    finally:
        browser.call("Emulation.setEmulatedMedia", features=[])
        browser.resize(WIDTH, HEIGHT)


def test_native_frames_fold_into_the_runtimes_frames(show):
    python = Frame(FrameKind.REAL, "app.py", function="post", line=4, runtime="python")
    java = python._replace(module="A.java", runtime="java")
    rows = {Stack((frame("fsync", 1), python, MAIN)): 7, Stack((java, MAIN)): 2, stack("main"): 1}
    page = show(counts(rows))
    names = ["app.py`post [python]", "A.java`post [java]", "prog`fsync"]
    assert len({frames(page)[name]["colour"] for name in names}) == 3
    page.click("#fold")
    assert set(frames(page)) == {"all", "[native code]", *names[:2]}
    page.click("#view-functions")
    assert [row[0] for row in page.rows("#sheet")] == ["7", "2"]


def test_the_icicle_puts_the_root_on_top(show):
    page = show(ALLOCATIONS)
    page.click("#flip")
    assert min(page.boxes(".frame"), key=lambda box: box["y"])["text"] == "all"


def test_plain_aggregations_are_tables_with_exact_values(show):
    plain = counts({"read": 5, "write": 2**63 - 1, "refund": -4}, "@bytes", "sum")
    page = show(plain, ALLOCATIONS, Notice("one probe was left out"))
    assert [tab["text"] for tab in page.boxes("#tabs button")] == ["@", "@bytes"]
    assert "one probe was left out" in page.text("#notes")
    page.click("#tab-1")
    shown = [(row[0], row[-1]) for row in page.rows("#sheet")]
    assert shown == [("9,223,372,036,854,775,807", "write"), ("5", "read"), ("-4", "refund")]


def test_histograms_are_charts_and_their_intervals_a_heat_map(show):
    def printed(period, hits):
        rows = {"read": scales.histogram(scales.Powers(), hits)}
        return record("printa", counts(rows, "@us", "quantize", period=period))

    page = show(printed(0, {2: 90, 4: 5}), printed(1, {4: 3, 8: 2}))
    shown = [(row[0], row[2]) for row in page.rows(".chart")]
    assert shown == [("1", "0"), ("2", "90"), ("4", "8"), ("8", "2"), ("16", "0")]
    assert "p50 in [2, 3]   p90 in [2, 3]   p99 in [8, 15]" in page.text(".chart")
    page.click("#view-heat")
    plot = page.boxes("#heat canvas")[0]
    page.hover(plot | {"x": plot["x"] + plot["width"] / 2, "width": plot["width"] / 2})
    assert page.text("#reading") == "4, in interval 2: 3"


def test_a_difference_is_red_and_blue_and_shows_what_has_gone(show):
    before = counts({stack("main", "grown"): 100, stack("main", "gone"): 150})
    page = show(html=compared("flamegraph", [before], [counts({stack("main", "grown"): 350})]))
    drawn = frames(page)
    colours = {
        name: literal_eval(drawn[f"prog`{name}"]["colour"][3:]) for name in ("grown", "gone")
    }
    assert colours["grown"][0] > colours["grown"][2] and colours["gone"][0] < colours["gone"][2]
    page.hover(drawn["prog`grown"])
    assert "Total +250 (from 100 to 350)" in page.text("#tooltip")
    page.click("#view-functions")
    assert [row[0] for row in page.rows("#sheet")] == ["+250", "-150", "0"]


def test_names_from_the_target_stay_text(show):
    awkward = tuple(AWKWARD_NAMES)
    run = RUN._replace(scripts=((awkward[0], awkward[2]),), targets=awkward, warnings=awkward)
    page = show(AWKWARD, counts(dict.fromkeys(awkward, 1), "@plain"), run=run)
    shown = set()
    for box in page.boxes(".frame"):
        page.hover(box)
        shown.add(page.evaluate("document.querySelector('#tooltip .name').textContent"))
    assert shown >= {f"prog`{one_line(name)}" for name in awkward}
    page.click("#view-functions")
    page.click("#tab-1")
    assert {row[-1] for row in page.rows("#sheet")} == set(map(one_line, awkward))
    assert page.evaluate("document.title") != "run"
    assert page.evaluate("document.scripts.length + document.images.length") == 2


@pytest.mark.parametrize(
    ("events", "hits", "says"),
    [
        ((), (), "No probe fired, of the 3"),
        ((), (("profile:::profile-97", 1200),), "Probes fired 1,200 times"),
        ((record("printf", text="x"),), (), "printed 1 records"),
        ((), None, "was not counted"),
    ],
)
@only_chromium
def test_an_empty_run_says_whether_probes_fired_and_what_to_try(show, events, hits, says):
    page = show(*events, run=RUN._replace(hits=hits))
    assert says in page.text("main")
    assert page.boxes("main li")
