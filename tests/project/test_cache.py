"""The cache: what it keeps, and what it refuses to trust."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dtl.base import cache

NOBODY = 65534


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DTL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_found_by_its_kind_and_key_alone(folder):
    cache.store("table", "../key", b"first")
    cache.store("table", "../key", b"second")
    assert cache.load("table", "../key") == b"second"
    assert cache.load("index", "../key") is None
    assert cache.load("table", "key") is None
    assert len(list(folder.parent.rglob("*.dtl"))) == len(os.listdir(folder)) == 1


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.binary(max_size=200), place=st.integers(0, 203), flip=st.integers(0, 255))
def test_a_damaged_entry_is_a_miss(folder, data, place, flip):
    cache.store("table", "key", data)
    (path,) = folder.iterdir()
    stored = bytearray(path.read_bytes())
    place %= len(stored)
    stored[place] ^= flip
    path.write_bytes(stored if flip else stored[:place])
    assert cache.load("table", "key") is None


def test_an_entry_renamed_over_another_is_a_miss(folder):
    cache.store("table", "victim", b"true")
    (victim,) = folder.iterdir()
    cache.store("table", "other", b"false")
    (other,) = set(folder.iterdir()) - {victim}
    other.rename(victim)
    assert cache.load("table", "victim") is None


@pytest.mark.parametrize("mode", [0o777, 0o770, 0o1707])
def test_a_folder_that_others_can_write_to_is_not_used(folder, mode):
    folder.mkdir()
    folder.chmod(mode)
    cache.store("table", "key", b"data")
    assert not os.listdir(folder)
    assert "another user can write" in cache.problem()


@pytest.mark.kernel
def test_what_another_user_owns_is_not_used(folder, monkeypatch):
    cache.store("table", "key", b"data")
    (path,) = folder.iterdir()
    os.chown(path, NOBODY, NOBODY)
    assert cache.load("table", "key") is None
    theirs = folder.with_name("theirs")
    theirs.mkdir(0o700)
    os.chown(theirs, NOBODY, NOBODY)
    monkeypatch.setenv("DTL_CACHE_DIR", str(theirs))
    assert "another user can write" in cache.problem()


def test_a_fifo_or_a_link_in_place_of_an_entry_is_a_miss(folder):
    cache.store("table", "key", b"data")
    (path,) = folder.iterdir()
    path.rename(folder.parent / "elsewhere")
    path.symlink_to(folder.parent / "elsewhere")
    assert cache.load("table", "key") is None
    path.unlink()
    os.mkfifo(path)
    assert cache.load("table", "key") is None


def test_the_entries_used_longest_ago_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 35_000)
    for age, key in enumerate("abc"):
        known = set(folder.iterdir()) if folder.exists() else set()
        cache.store("table", key, bytes(10_000))
        os.utime(*set(folder.iterdir()) - known, (age, age))
    cache.load("table", "a")
    cache.store("table", "d", bytes(10_000))
    assert [key for key in "abcd" if cache.load("table", key)] == ["a", "c", "d"]


def test_writers_and_readers_at_once_never_see_a_mixture(folder):
    versions = [bytes([number]) * 300_000 for number in range(4)]

    def churn(version):
        seen = set()
        for _ in range(30):
            cache.store("table", "key", version)
            seen.add(cache.load("table", "key"))
        return seen

    with ThreadPoolExecutor(4) as pool:
        seen = set().union(*pool.map(churn, versions))
    assert {None} < seen | {None} <= {None, *versions}
    assert len(os.listdir(folder)) == 1
