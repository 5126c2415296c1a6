import re

from hypothesis import given
from hypothesis import strategies as st

from dtl.repl.fuzzy import LIMIT, Names

WORDS = st.text("abAB_]^\\-.", max_size=6)


def test_prefixes_come_first_then_substrings_then_scattered_letters():
    names = Names(["my_all_ocs", "xmalloc", "malloc_trim", "free", "malloc"])
    assert names.search("MALLOC") == [
        (0, "malloc"),
        (0, "malloc_trim"),
        (1, "xmalloc"),
        (2, "my_all_ocs"),
    ]


def test_only_the_best_of_very_many_are_given():
    found = Names(f"f{number}" for number in range(10 * LIMIT)).search("f")
    assert [name for _, name in found] == [f"f{number}" for number in range(LIMIT)]


@given(st.lists(WORDS), WORDS)
def test_exactly_the_names_that_have_the_letters_in_order(names, word):
    pattern = re.compile(".*".join(map(re.escape, word)), re.IGNORECASE)
    found = [name for _, name in Names(names).search(word)]
    assert sorted(found) == sorted(filter(pattern.search, set(names)))
