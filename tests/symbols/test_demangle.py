import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl.symbols.demangle import demangle, qualified_name
from dtl.symbols.sandbox import DEMANGLER
from tests.support.tools import run, symbols
from tests.symbols.support import PROGRAMS, Naming


@pytest.fixture(autouse=True)
def no_child_is_left():
    yield
    DEMANGLER.close()


@pytest.mark.parametrize(
    ("name", "full", "qualified"),
    [
        ("malloc", "malloc", "malloc"),
        ("_Zbroken", "_Zbroken", "_Zbroken"),
        ("_ZNK2ns6Widget4drawEi", "ns::Widget::draw(int) const", "ns::Widget::draw"),
        ("_ZN2ns5twiceIlEET_S1_", "long ns::twice<long>(long)", "ns::twice<long>"),
        ("_ZNK2ns6WidgetclEi", "ns::Widget::operator()(int) const", "ns::Widget::operator()"),
        ("_Znwm@plt", "operator new(unsigned long)@plt", "operator new@plt"),
        ("_ZltIiEbT_S0_", "bool operator<<int>(int, int)", "operator<<int>"),
        ("_ZN1AcvbEv", "A::operator bool()", "A::operator bool"),
        ("_Z4nameB5cxx11v", "name[abi:cxx11]()", "name"),
        ("_Z1fPFviE.isra.0", "f(void (*)(int)) (.isra.0)", "f"),
        ("_ZN12_GLOBAL__N_11fEv", "(anonymous namespace)::f()", "(anonymous namespace)::f"),
        ("_ZThn8_N1A1fEv", "non-virtual thunk to A::f()", "non-virtual thunk to A::f"),
        ("_ZN4demo4main17h0123456789abcdefE.llvm.42", "demo::main", "demo::main"),
        (
            "_ZN29_$LT$a..B$u20$as$u20$c..D$GT$1f17h0123456789abcdefE",
            "<a::B as c::D>::f",
            "<a::B as c::D>::f",
        ),
        ("_RNvCs1234_7mycrate3foo", "mycrate::foo", "mycrate::foo"),
    ],
)
def test_spelling(name, full, qualified):
    assert (demangle(name), qualified_name(name)) == (full, qualified)


def test_libstdcxx_agrees_with_llvm():
    library = run("g++", "-print-file-name=libstdc++.so").strip()
    names = sorted(symbols(library, "-D", "--without-symbol-versions"))
    sample = random.Random(1).sample(names, 500) + sorted(names, key=len)[-50:]
    expected = run("llvm-cxxfilt", *sample).splitlines()
    # Versions of LLVM differ on the space in `> >`.
    assert [demangle(x).replace(" ", "") for x in sample] == [x.replace(" ", "") for x in expected]


def test_a_name_that_explodes_stays_mangled():
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"

    def doubling(levels):
        return "_Z1f1AIiiE" + "".join(f"S_IS{d}_S{d}_E" for d in digits[:levels])

    assert len(demangle(doubling(8))) > 2**8
    for name in (doubling(36), "_Z1f" + "P" * 16000 + "i"):
        assert len(demangle(name)) <= 2 * len(name)
    assert len(demangle(doubling(9))) > 2**9


@given(st.text("_ZNRSTEIKv0123$.@h<(", max_size=40))
def test_any_text_is_taken(text):
    assert qualified_name(f"_Z{text}") is not None
    assert demangle(f"_ZN{text}17h0123456789abcdefE")


@pytest.mark.parametrize(
    ("nodemangle", "name"),
    [(False, "ns::Widget::draw(int) const"), (True, "_ZNK2ns6Widget4drawEi")],
)
def test_frames_are_demangled_unless_that_is_turned_off(build, nodemangle, name):
    program = build(PROGRAMS / "widgets.cc", "-O0", "-g")
    with Naming(nodemangle=nodemangle) as naming:
        assert naming.at(program, symbols(program)["_ZNK2ns6Widget4drawEi"]) == [f"widgets`{name}"]
