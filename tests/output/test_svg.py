from xml.etree import ElementTree

import pytest

from dtl.model.frames import Stack
from dtl.model.values import Drop
from dtl.output.profile import one_line
from tests.output.samples import (
    ALLOCATIONS,
    AWKWARD,
    AWKWARD_NAMES,
    compared,
    counts,
    frame,
    written,
)

SVG = "{http://www.w3.org/2000/svg}"


def boxes(picture):
    groups = ElementTree.fromstring(picture).iter(f"{SVG}g")
    return {each.find(f"{SVG}title").text: each.find(f"{SVG}rect").attrib for each in groups}


def test_boxes_are_as_wide_as_their_counts_and_lie_on_their_callers():
    picture = written("svg", ALLOCATIONS, Drop("stack", 4, ""))[0]
    drawn = boxes(picture)
    root, main, top = (
        {name: float(drawn[title][name]) for name in ("x", "y", "width")}
        for title in ("all (100, 100.00%)", "prog`main (90, 90.00%)", "prog`top (60, 60.00%)")
    )
    assert top["width"] / root["width"] == pytest.approx(0.6, abs=0.001)
    assert top["y"] < main["y"] < root["y"]
    assert top["x"] + top["width"] == pytest.approx(main["x"] + main["width"], abs=0.02)
    assert b"stack drops: 4" in picture


def test_names_stay_text():
    picture = written("svg", AWKWARD, counts({Stack([frame("a\uffff&b", 1)]): 1}, "@b"))[0]
    assert {title.rpartition(" (")[0] for title in boxes(picture)} >= {
        f"prog`{one_line(name)}" for name in AWKWARD_NAMES
    }
    tags = {each.tag.removeprefix(SVG) for each in ElementTree.fromstring(picture).iter()}
    assert tags == {"svg", "style", "rect", "g", "title", "text"}


def test_a_difference_has_what_has_gone():
    picture = compared("svg", [counts({"gone": 5, "kept": 5})], [counts({"kept": 9})])
    assert set(boxes(picture)) == {"all (9, -1)", "gone (0, -5)", "kept (9, +4)"}


def test_an_empty_run_is_a_picture_that_says_so():
    assert "No aggregation" in "".join(ElementTree.fromstring(written("svg")[0]).itertext())
