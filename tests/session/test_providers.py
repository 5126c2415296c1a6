"""Providers that the rest of dtl has never heard of: their routes, ids and named values."""

import itertools
import sys
from types import SimpleNamespace

import pytest

from dtl import DtlError, Session
from dtl.abi.linkage import Library, Unit, data_map
from dtl.compile.probe_ids import ProbeIds
from dtl.providers import registry
from dtl.providers.base import Description, Probe, Provider
from dtl.providers.declaration import Declaration, by_name
from dtl.providers.fixed import INT, Event, EventProvider, Source


@pytest.fixture
def register(monkeypatch):
    def add(declaration):
        monkeypatch.setitem(sys.modules, "added", SimpleNamespace(DECLARATION=declaration))
        monkeypatch.setattr(registry, "MODULES", [*registry.MODULES, "added"])

    return add


def test_no_two_providers_share_an_id():
    blocks = sorted((each.ids for each in registry.declarations() if each.ids), key=min)
    assert all(first.stop <= second.start for first, second in itertools.pairwise(blocks))
    providers = registry.Providers(None)
    assert all(len(providers.listed(each)) <= len(each.ids) for each in registry.declarations())


class Many(Provider):
    name = "many"

    def match(self, description):
        assert description.function, "all 50,000 probes were asked for"
        return [Probe("many", "", description.function, "entry")]

    def position(self, probe):
        return int(probe.function)

    def plan(self, enabled, needs):
        return ()


def test_a_probe_is_numbered_without_listing_the_others(register):
    register(Declaration(("many",), Many, by_name("many"), range(2**30, 2**30 + 50_000)))
    providers = registry.Providers(None)
    (probe,) = providers.match(Description("many", "", "49999", ""))
    ids = ProbeIds(providers)
    assert ids.id(probe) == 2**30 + 49_999
    assert ids.probe(2**30 + 49_999) == probe


# Each value is the number of values that have been worked out so far. "absent" is never offered.
COUNTING = """
#include "events.h"

DTL_PROGRAM(dtl_counting, u64 *context)
{
	struct enabling *probe = enabled(DTL_MAP(counting_probes), ROW_GETPPID);
	u64 *count = DTL_DATA(worked_out);
	struct dtl_firing *f;

	if (!probe || context[1] != GETPPID || dtl_task_pid(bpf_get_current_task()) != DTL_CONST(only))
		return 0;
	if (!(f = begin_event(DTL_HOOK_TRACEPOINT)))
		return 0;
	offer(f, probe, VALUE_FIRST, ++*count);
	offer(f, probe, VALUE_SECOND, ++*count);
	finish_event(f, context, probe);
	return 0;
}
"""


@pytest.fixture
def counting(register, worker):
    target = worker()

    class Counting(EventProvider):
        name = "counting"
        skipped = ("sys_",)
        events = (
            Event(
                "getppid",
                (Source("dtl_counting", "sys_enter"),),
                values=dict.fromkeys(("first", "second", "absent"), INT),
            ),
        )

        def unit(self):
            defines = "".join(f"#define {name} {n}\n" for name, n in self.defines().items())
            return Unit("counting", f"#define GETPPID 110\n{defines}{COUNTING}")

        def library(self):
            return Library((), (data_map("worked_out", 8),), {"only": target.pid})

    register(Declaration(("counting",), Counting, by_name("counting"), range(1900, 1901)))
    return target


def events_of(script, target):
    with Session(script, pid=target.pid) as session:
        target.ask("3")
        session.stop()
        return list(session)


@pytest.mark.kernel
def test_only_the_values_that_are_read_are_captured(counting):
    one = events_of('counting:::getppid { printf("%d", locals->second); }', counting)
    assert [event.text for event in one] == ["1", "2", "3"]
    both = (
        'counting::: { printf("%d", locals->second); } counting::: { printf("%d", locals->first); }'
    )
    assert [event.text for event in events_of(both, counting)] == ["2", "1", "4", "3", "6", "5"]


@pytest.mark.kernel
def test_a_value_that_the_provider_did_not_give_is_a_fault(counting):
    events = events_of("counting:::getppid { trace(locals->absent); }", counting)
    assert ["named value is not available" in event.message for event in events] == [True] * 3


@pytest.mark.kernel
def test_a_scripts_own_locals_come_first(counting):
    script = """
        struct mine { int first; } *locals;
        counting:::getppid { locals = alloca(4); locals->first = 7; printf("%d", locals->first); }
    """
    assert [event.text for event in events_of(script, counting)] == ["7"] * 3


@pytest.mark.kernel
def test_a_probe_without_the_value_is_refused():
    with pytest.raises(DtlError, match="has no value named first"):
        Session("BEGIN { trace(locals->first); }").__enter__()
