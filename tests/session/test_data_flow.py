"""Checking and generating take nothing from a session; only clauses that go live do."""

import pytest

import dtl
from dtl.codegen.generate import generate
from dtl.live.generation import Generation
from tests.lang.support import checked
from tests.session.test_editing import add, texts, value

SCRIPT = 'BEGIN { x = 1; self->y = 2; @a[x] = sum(1 / x); printf("%d", x); printa("%a", @a); }'


def tables(namespace):
    return {name: dict(table) for name, table in vars(namespace).items()}


def test_generating_changes_no_argument_and_returns_what_it_allocated():
    clauses, namespace, options = checked(SCRIPT)
    before = tables(namespace)
    first = generate(clauses, namespace, options)
    assert tables(namespace) == before
    assert generate(clauses, namespace, options) == first
    records, aggregations, fault_sites = first.allocation.layouts
    assert (len(records), len(fault_sites), len(first.allocation.locations)) == (1, 1, 2)
    assert aggregations[0].kernel_keys == (0,)

    more, _, _ = checked("BEGIN { z = 3; @b = count(); trace(z); }", namespace=namespace)
    second = generate(more, namespace, options, first.allocation).allocation
    assert (len(records), len(aggregations)) == (1, 1)
    assert (len(second.layouts.records), len(second.layouts.aggregations)) == (2, 2)
    assert second.locations.items() > first.allocation.locations.items()


@pytest.mark.kernel
def test_a_change_that_is_only_prepared_leaves_no_trace():
    with dtl.Session("struct s; BEGIN { trace(0); }", editable=True) as session:
        before = tables(session.namespace), session.c_source()
        session.prepare("struct s { char a[3]; }; " + SCRIPT)
        assert (tables(session.namespace), session.c_source()) == before
        texts(session)
        add(session, 'struct s { long a[5]; }; BEGIN { printf("size %d", sizeof (struct s)); }')
        add(session, 'BEGIN { printf("still %d", sizeof (struct s)); }')
        assert [text.split()[-2:] for text in texts(session)] == [["size", "40"], ["still", "40"]]


@pytest.mark.kernel
def test_the_maps_of_a_change_that_failed_are_not_given_to_the_next(monkeypatch):
    enable = Generation.enable_checked

    def fail(self, begun):
        enable(self, begun)
        raise dtl.DtlError("refused")

    with dtl.Session("BEGIN { }", editable=True) as session:
        with monkeypatch.context() as patch, pytest.raises(dtl.DtlError, match="refused"):
            patch.setattr(Generation, "enable_checked", fail)
            add(session, "BEGIN { @a[1] = count(); x = 1; }")
        add(session, 'char big[40000]; BEGIN { big[39999] = 7; @a["k", 2] = avg(big[39999]); }')
        assert session.aggregations()["@a"].rows[0].keys == ("k", 2)
        assert value(session, "@a") == 7
