"""%ws, against the text that the target was given."""

import pytest

from tests.lang.support import errors
from tests.support.running import dtl

SOURCE = r"""
#include <sys/mman.h>
#include <wchar.h>
struct label { int id; wchar_t text[8]; };
__attribute__((noipa)) void f(wchar_t *plain, struct label *label, wchar_t *last, wchar_t *cut) {}
static wchar_t *before_a_hole(const wchar_t *text, int length) {
    char *pages = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + 4096, 4096, PROT_NONE);
    return wmemcpy((wchar_t *)(pages + 4096) - length, text, length);
}
int main(void) {
    wchar_t plain[] = L"é€😀 ok";
    struct label label = {1, L"naïve"};
    f(plain, &label, before_a_hole(L"end", 4), before_a_hole(L"cut", 3));
}
"""


@pytest.mark.kernel
def test_arrays_and_pointers(build):
    cases = {
        '"%ws", (userland wchar_t *)arg0': "é€😀 ok",
        '"%ls", args[0]': "é€😀 ok",
        '"%.4ws", args[0]': "é",
        '"%ws", (wchar_t *)copyin(arg0, 28)': "é€😀 ok",
        '"%ws", args[1]->text': "naïve",
        '"%ws", args[2]': "end",
        '"%ws", args[3]': "cut\ufffd",
    }
    actions = "".join(f'printf({case}); printf("\\n");' for case in cases)
    script = f"pid$target:a.out:f:entry {{ {actions} }}"
    assert dtl("-qn", script, "-c", build(SOURCE, "-O2", "-g")).lines == list(cases.values())


@pytest.mark.kernel
def test_a_pointer_to_nothing_is_an_error(build):
    script = 'pid$target:a.out:f:entry { printf("[%ws]", (userland wchar_t *)8); }'
    done = dtl("-qn", script, "-c", build(SOURCE, "-O2", "-g"))
    assert "[" not in done.out
    assert "invalid address" in done.err


@pytest.mark.parametrize("value", ['"narrow"', "arg0", "(char16_t *)arg0"])
def test_other_types_are_refused(value):
    (problem,) = errors(f'BEGIN {{ printf("%ws", {value}); }}')
    assert problem.tag == "D_PRINTF_ARG_TYPE"
