"""The pages have every probe and member."""

import re
from pathlib import Path

from dtl.providers.d_library import library_text
from dtl.providers.lockstat import LockstatProvider
from dtl.providers.network.provider import NetworkProvider
from dtl.providers.plockstat.provider import _PROBES

DOCS = Path(__file__).parents[2] / "docs"
MEMBER = r"(?:pkt|cs|ip|if|ipv4|ipv6|tcps?|udps?)_[a-z_]+"


def test_the_network_page_has_each_probe_and_member():
    page = (DOCS / "network.md").read_text()
    probes = {event.name.replace(":", ":::") for event in NetworkProvider.events}
    assert set(re.findall(r"`(\w+:::[\w-]+)`", page)) == probes
    rows = "".join(re.findall(r"(?m)^\| `\w+info_t` .*", page))
    declared = re.findall(rf"(?m)^\t[\w ]+ \*?({MEMBER});", library_text())
    assert set(re.findall(rf"`({MEMBER})`", rows)) == set(declared)


def test_the_page_on_locks_has_each_probe():
    page = (DOCS / "locks.md").read_text()
    names = [*_PROBES, *(event.name for event in LockstatProvider.events)]
    assert [name for name in names if f"`{name}`" not in page] == []
