"""Variables, types and faults, as they behave in the kernel."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from dtl.session import Session
from tests.lang.support import run, shown
from tests.support.running import dtl, wait_until

pytestmark = pytest.mark.kernel

WORK = "pid$target:a.out:work:entry"


@pytest.fixture
def threads(build):
    return build(Path(__file__).parent / "programs/threads.c", "-O0", "-pthread")


def test_layouts_equal_those_of_c(build):
    types = """
        struct a { char c; long l; short s; };
        struct b { int x:3; char c; unsigned y:30; long z:40; int :0; char last; };
        union c { char bytes[9]; int i; };
        struct d { char c; struct { short s; union c u; }; struct a list[2][3]; void *p, *last; };
    """
    sizes = [f"sizeof({name})" for name in ("struct a", "struct b", "union c", "struct d")]
    sizes += [f"offsetof(struct {place})" for place in ("b, c", "b, last", "d, u", "d, last")]
    body = "".join(f'printf("%d\\n", (int){size});' for size in sizes)
    oracle = build(f"#include <stddef.h>\n#include <stdio.h>\n{types} int main() {{ {body} }}")
    assert (
        run(f"{types} BEGIN {{ {body} }}").out.split()
        == subprocess.check_output([oracle], text=True).split()
    )


def test_variables_of_every_scope_and_type():
    script = """
    struct pair { string name; int n[2]; }; enum level { LOW = -1, HIGH };
    struct pair one, many[string]; this struct pair local;
    self struct pair mine; self char large[9000];
    translator struct pair <int n> { name = lltostr(n); };
    inline int square[int n] = n * n;
    BEGIN {
        one.name = "first"; one.n[1] = 7; many["a"] = one; many["a"].n[0]++; one.n[1] = 8;
        self->mine = many["a"]; this->local = xlate<struct pair>(HIGH + 42);
        wide[1] = 1; wide[1L << 32 | 1] = 2; i = self->large[8999] = 3;
        printf("%s %d %d\\n", self->mine.name, self->mine.n[0], self->mine.n[1]);
    }
    BEGIN {
        many["a"] = 0;
        printf("%s [%s] %d %d\\n", this->local.name, many["a"].name, wide[1], square[i++] + i);
        p = &one.n[0]; p[1] += 10; *p = 5; text = (char *)"kept";
        strjoin("over", "written");
        this->copy = (int *)alloca(4); *this->copy = 6;
        printf("%d %d %d %s\\n", one.n[0], one.n[1], &one.n[1] - p, stringof(text));
    }
    BEGIN { alloca(4096); printf("%d\\n", *this->copy); }
    BEGIN { printf("%d\\n", *(int *)alloca(4096)); }
    END { printf("[%s] %s %d\\n", this->local.name, self->mine.name, self->large[8999]); }
    """
    assert run(script).lines == ["first 1 7", "42 [] 1 13", "5 18 1 kept", "6", "0", "[] first 3"]


def test_a_variable_that_starts_as_0_is_as_wide_as_what_it_is_given():
    script = """
    int declared;
    BEGIN { total = 0; small = 0; table[1] = 0; last = 0; }
    BEGIN {
        table[2] = 1L << 40; last = table[2];
        total += last; small += pid > 0; declared = last + 3;
        printf("%d %d %d %d %d %d", table[2], last, total, small, sizeof(small), declared);
    }"""
    assert run(script).out.split() == [*[str(1 << 40)] * 3, "1", "4", "3"]


def test_null_empty_and_unset_strings():
    script = "string g; self string t; string a[int];\nBEGIN {"
    for name in ("g", "self->t", "a[1]"):
        state = f'printf("%d%d ", {name} == NULL, {name} == "");'
        script += f'{state} {name} = ""; {state} {name} = "x"; {state} {name} = NULL; {state}'
    assert run(script + shown("g") + "}").out.split() == [
        *("11", "01", "00", "10"),
        *("11", "01", "00", "11") * 2,
        "[NULL]",
    ]


FAULTS = [
    ("1 / zero", 4, "divide-by-zero"),
    ("array[zero + 3] = 1", 11, r"index out of bounds \(3\)"),
    ("*(int *)(zero + 16)", 1, r"invalid address \(0x10\)"),
    ("*(int *)(zero + 16) = 1", 1, r"invalid address \(0x10\)"),
    ("copyinstr(zero + 32)", 1, r"invalid address \(0x20\)"),
    ('strlen(strchr("a", 98))', 1, r"invalid address \(0x0\)"),
    ("alloca(4000); alloca(97)", 5, "out of scratch space"),
    ("((char *)alloca(8))[8]", 1, "invalid address"),
    ("((char *)alloca(8))[-8192] = 0", 1, "invalid address"),
    ('bcopy("text", alloca(8), 9)', 10, r"invalid size \(9\)"),
    ("lltostr(1, 37)", 3, "illegal operation"),
]


def test_a_fault_abandons_its_clause_and_fires_error():
    clauses = [f'BEGIN {{ printf("lost"); {code}; reached++; }}' for code, _, _ in FAULTS]
    result = run(
        "\n".join(["int array[3], zero;", *clauses])
        + """
        ERROR { printf("%s %d %d\\n", probename, arg1, arg4); }
        ERROR /arg1 == 1/ { 1 / zero; }
        BEGIN { printf("%s %d %d\\n", probename, reached, arg1); }"""
    )
    fired = [f"ERROR {number} {kind}" for number, (_, kind, _) in enumerate(FAULTS, 1)]
    assert result.lines == [*fired, "BEGIN 0 0"]
    reports = [line for line in result.err.splitlines() if "error on enabled probe" in line]
    assert "ERROR" in reports.pop(1)
    for line, (report, (_, _, words)) in enumerate(zip(reports, FAULTS, strict=True), 2):
        assert re.search(rf"{words}.* line {line}\b", report), report


def test_built_in_variables():
    script = """BEGIN {
        printf("%d %d %d %d %d %d\\n", pid == $pid, ppid, uid, gid, progenyof(ppid), progenyof(-5));
        printf("%d %d\\n", timestamp == timestamp, pidof(curthread->group_leader) == pid);
        printf("%d\\n%d\\n%s\\n%s\\n", timestamp, walltimestamp, execname, execargs);
    }"""
    before = time.monotonic_ns(), time.time_ns()
    ids, truths, monotonic, wall, name, arguments = run(script).lines
    assert ids == f"1 {os.getpid()} {os.getuid()} {os.getgid()} 1 0"
    assert truths == "1 1"
    assert before[0] < int(monotonic) < time.monotonic_ns()
    assert before[1] < int(wall) < time.time_ns()
    assert f"{name} -q -s " in arguments


def test_the_targets_memory_is_read_even_if_it_is_untouched(build):
    program = build(r"""
        #include <stdio.h>
        #include <sys/mman.h>
        #include <unistd.h>
        __attribute__((noinline)) void work(char *text) { __asm__ volatile("" : : "r"(text)); }
        int main(void) {
            int file = fileno(tmpfile());
            pwrite(file, "across two pages", 17, (1 << 21) - 6);
            work((char *)mmap(0, 1 << 22, PROT_READ, MAP_PRIVATE, file, 0) + (1 << 21) - 6);
        }""")
    reads = """copyinstr(arg0), copyinstr(arg0, 3), stringof(copyin(arg0, 8)),
        *(userland char *)arg0, (copyinto(arg0 + 7, 3, this->p), stringof(this->p))"""
    script = f'{WORK} {{ this->p = alloca(8); printf("%s|%s|%s|%c|%s", {reads}); }}'
    assert dtl("-qn", script, "-c", program).lines == ["across two pages|acr|across t|a|two"]


def test_threads_share_globals_exactly_and_keep_their_own(threads):
    script = f"""{WORK} {{
        total++; by[arg0 & 1] += 2; wrong += self->calls++ != arg0;
        wrong += self->seen[arg0 & 3]++ != arg0 / 4;
    }}
    END {{ printf("%d %d %d", total, by[1], wrong); }}"""
    script = "long wrong, by[int]; " + script
    assert dtl("-qn", script, "-c", f"{threads} 3 8 2000").lines == ["48000 48000 0"]


def test_a_counter_that_passes_through_zero_loses_nothing(threads):
    script = f"""{WORK} {{ depth[1]++; depth[1]--; depth[1]++; depth[1]--; }}
    END {{ printf("%d", depth[1]); }}"""
    assert dtl("-qn", script, "-c", f"{threads} 1 8 20000").lines == ["0"]


def test_counters_at_zero_never_fill_the_table(threads):
    script = f"{WORK} {{ open[arg0]++; open[arg0]--; }}"
    assert "drop" not in dtl("-xdynvarsize=16k", "-qn", script, "-c", f"{threads} 1 1 2000").err


def test_members_point_where_their_values_do(build):
    program = build(
        """struct item { int *value; };
        __attribute__((noinline)) void take(struct item *item) { __asm__("" : : "r"(item)); }
        int main() { int n = 42; struct item item = { &n }; take(&item); }""",
        "-O0",
        "-g",
    )
    script = """struct note { int *first, *more[2]; char *own; } note;
    pid$target:a.out:take:entry {
        note.first = note.more[1] = args[0]->value;
        note.own = alloca(2); bcopy("x", note.own, 2);
        self->note = note; this->item = *args[0];
        printf("%d %d %d %s", *note.first, *self->note.more[1], *this->item.value, note.own);
    }"""
    assert dtl("-qn", script, "-c", str(program)).lines == ["42 42 42 x"]


def test_inlines_name_variables_and_an_overflow_is_pointed_out():
    result = run("""int i, a[int]; inline int j = i; inline int first = a[1];
        BEGIN { j = 2; first += j; printf("%d %d %d\\n", i, a[1], 5 * 1000 * 1000 * 1000); }
        BEGIN { trace(5L * 1000 * 1000 * 1000); }""")
    assert result.lines == ["2 2 705032704", "5000000000"]
    assert result.err.count("overflows") == 1
    assert ":2: 5 * 1000 * 1000 * 1000 overflows an int" in result.err


def test_characters_of_strings_can_be_assigned():
    result = run(r"""struct note { string text; } note; string empty; int n;
        BEGIN { s = self->s = a[1] = note.text = "abcd"; s[1] = '-'; self->s[2] = 0; }
        BEGIN { a[++n][0] = 'A'; note.text[4] = 'e'; *empty = 'x'; }
        BEGIN { printf("%s %d %s %d %s %s\n", s, self->s == "ab", a[1], n, note.text, empty); }
        BEGIN { s[n + 256] = 0; printf("beyond the end"); }""")
    assert result.lines == ["a-cd 1 Abcd 1 abcde x"]
    assert result.err.count("error on enabled probe") == 1


def test_ftruncate_empties_the_output(tmp_path):
    run('BEGIN { printf("a long line\\n"); ftruncate(); printf("b"); }', "-o", tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_text() == "b\n"


def test_stored_stacks_and_exact_drops(threads):
    script = f"""{WORK} {{ stacks[arg0] = ustack(); kept += stacks[arg0] != 0; }}
    {WORK} /arg0 % 2/ {{ stacks[arg0] = 0; }}
    END {{ @[stacks[2]] = sum(kept); }}"""
    result = dtl("-xdynvarsize=4k", "-qn", "long kept; " + script, "-c", f"{threads} 1 1 1000")
    ((stack, kept),) = result.stacks.items()
    dropped = sum(map(int, re.findall(r"(\d+) dynamic variable drop", result.err)))
    assert "`work" in stack[0]
    assert 0 < dropped == 1000 - kept
    assert "dynvarsize" in result.err


def test_a_dead_threads_arrays_are_freed(threads, spawn):
    target = spawn(threads, 10000, 1, 40, "wait")
    script = f"""{WORK} {{ self->a[arg0] = 1; this->kept = self->a[arg0]; }}
    {WORK} /arg0 == 39/ {{ printf("%d", this->kept); }}"""
    options = {"dynvarsize": "4k", "quiet": True}
    with Session(script, pid=target.pid, options=options) as session:

        def last_was_kept():
            target.stdin.write("x")
            target.stdin.flush()
            lines = wait_until(lambda: [e.line for e in session.poll() if hasattr(e, "line")])
            return "1" in str(lines[-1])

        wait_until(lambda: not last_was_kept(), "a full array")
        wait_until(last_was_kept, "room again")


def test_long_clauses_many_clauses_and_deep_expressions():
    nested = "".join(f"g{n % 5} + (" for n in range(150)) + "0" + ")" * 150
    chain = "".join(f'g1 == {n + 2} ? "s{n}" : ' for n in range(300)) + '"none"'
    script = "BEGIN { g0 = 0; g1 = 1; g2 = 2; g3 = 3; g4 = 4; n = 0; }"
    script += "".join(f"BEGIN /n == {number}/ {{ n++; }}" for number in range(300))
    script += "BEGIN /n/ {" + "n = n + g1;" * 400 + 'printf("%d\\n", n); }'
    script += "BEGIN /!n/ {" + "n = n + g1;" * 400 + "}"
    script += f'BEGIN {{ printf("%d %d %s\\n", n, {nested}, {chain}); }}'
    assert run(script).lines == ["700", "700 300 none"]
