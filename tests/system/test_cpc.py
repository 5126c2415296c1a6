"""The cpc provider. Hardware events, which no test machine has, are held to the kernel's header."""

import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl.providers import cpc
from dtl.providers.base import Description

PAGES = 3000
TARGET = rf"""
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static char *pages(void)
{{
    long size = {PAGES}L * getpagesize();
    char *found = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    madvise(found, size, MADV_NOHUGEPAGE);
    return found;
}}

__attribute__((noipa)) void touch(volatile char *page, long size)
{{
    for (int n = 0; n < {PAGES}; n++)
        page[n * size] = 1;
}}

int main(void)
{{
    char *filled = pages();
    long size = getpagesize();

    touch(pages(), size);
    for (int n = 0; n < {PAGES}; n++)
        getcwd(filled + n * size, size);
    while (clock() < CLOCKS_PER_SEC / 10)
        ;
}}
"""
SCRIPT = r"""
cpc:::page_faults-user-1 /pid == $target/ { @user[ufunc(arg1), arg0] = count(); }
cpc:::page_faults-kernel-1 /pid == $target && arg0 && !arg1/ { @kernel = count(); }
cpc:::perf_count_sw_cpu_clock-all-1000000 /pid == $target/ { @clock = count(); }
END { printa("%A:%d %@d\n", @user); printa("kernel %@d\n", @kernel); }
END { printa("clock %@d\n", @clock); }
"""


@pytest.mark.kernel
def test_each_page_that_is_touched_fires_in_its_mode(trace, build):
    result = trace(SCRIPT, build(TARGET, "-O2"))
    counts = {name: int(count) for name, count in (line.rsplit(" ", 1) for line in result.lines)}
    dropped = sum(map(int, re.findall(r"(\d+) firing drop", result.err)))
    assert PAGES - dropped <= counts["prog`touch:0"] <= PAGES
    assert PAGES - dropped <= counts["kernel"] < PAGES + 50
    assert counts["clock"] > 0


def test_events_have_the_kernels_numbers(build):
    cache = "PERF_COUNT_HW_CACHE_"
    miss = f"{cache}RESULT_MISS << 16"
    expected = {
        "PAPI_tot_ins": "PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS",
        "llc_store_misses": f"PERF_TYPE_HW_CACHE, {cache}LL | {cache}OP_WRITE << 8 | {miss}",
        "dtlb_prefetches": f"PERF_TYPE_HW_CACHE, {cache}DTLB | {cache}OP_PREFETCH << 8",
        "r412e": "PERF_TYPE_RAW, 0x412e",
    }
    for name in cpc._SOFTWARE_EVENTS.split():
        expected[name] = f"PERF_TYPE_SOFTWARE, PERF_COUNT_SW_{name.upper()}"
    for name in cpc._HARDWARE_EVENTS.split():
        expected[name] = f"PERF_TYPE_HARDWARE, PERF_COUNT_HW_{name.upper()}"
    body = "".join(f'printf("%d %d\\n", {each});' for each in expected.values())
    program = build(f"#include <linux/perf_event.h>\n#include <stdio.h>\nint main() {{ {body} }}")
    numbers = subprocess.check_output([program], text=True).splitlines()
    assert ["{} {}".format(*cpc._event(name, None)) for name in expected] == numbers


def answer(name):
    provider, description = cpc.CpcProvider(None), Description("cpc", "", "", name)
    return [probe.name for probe in provider.match(description)] or provider.explain(description)


@pytest.mark.parametrize(
    ("name", "has_counters", "message"),
    [
        ("PAPI_tot_cyc-all-10000", False, "this machine has none"),
        ("cycles-all-10", True, "from 5000"),
        ("cpu_clock-all-10", False, "from 200000"),
        ("page_fault-all-1", False, "did you mean page_faults"),
        ("page_faults-both-1", False, "user, kernel or all"),
        ("page_faults", False, "EVENT-MODE-COUNT"),
    ],
)
def test_a_name_that_is_no_probe_is_explained(monkeypatch, name, has_counters, message):
    monkeypatch.setattr(cpc, "has_hardware_counters", lambda: has_counters)
    assert message in answer(name)


@given(
    st.lists(st.sampled_from(["cs", "r1", "all", "0x1", "0", "9" * 25, "7", "", "é"]), max_size=5)
)
def test_any_name_is_a_probe_or_is_explained(words):
    name = "-".join(words)
    found = answer(name)
    assert found
    assert isinstance(found, str) or all(
        re.search(r"-all-(0x1-)?[1-9]\d*$", each) for each in found
    )
