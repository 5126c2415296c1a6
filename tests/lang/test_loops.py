"""for and while: against a C compiler, in every kind of probe, and at their limits."""

import random
import re
import subprocess

import pytest

from dtl.config.options import Options
from tests.kernel.test_stack_depth import DEMANDING, too_deep
from tests.lang.support import c_text, errors, run
from tests.support.running import dtl


class LoopProgram:
    """Random loops in the common ground of C and D. Each has a counter, so all of them end."""

    def __init__(self, seed):
        self.chance, self.counters = random.Random(seed), []
        self.body = " ".join(self.loop(0) for _ in range(3)) + ' printf("end %d\\n", mix);'

    def condition(self):
        counter = self.chance.choice(self.counters)
        return f"({counter} + mix) % {self.chance.randint(2, 4)} == 0"

    def statements(self, depth):
        return (
            "{ " + " ".join(self.statement(depth) for _ in range(self.chance.randint(1, 3))) + "}"
        )

    def statement(self, depth):
        kind, counter = self.chance.randrange(7 if depth < 3 else 5), self.counters[-1]
        if kind < 2:
            return f"if ({self.condition()}) {('break', 'continue')[kind]};"
        if kind == 2:
            return f'printf("{self.chance.randrange(99)} %d %d\\n", {counter}, mix);'
        if kind < 5:
            return f"mix = (mix * 3 + {counter} + 1) % 1009;"
        if kind == 5:
            arms = self.statements(depth + 1), self.statements(depth + 1)
            return f"if ({self.condition()}) {arms[0]} else {arms[1]}"
        return self.loop(depth + 1)

    def loop(self, depth):
        self.counters.append(n := f"n{len(self.counters)}")
        turns = self.chance.randint(0, 6)
        head = self.chance.choice(
            (
                f"for ({n} = 0; {n} < {turns}; {n}++) {{",
                f'for ({n} = 0; {n} < {turns}; {n}++, printf("step\\n")) {{',
                f"{n} = 0; while ({n}++ < {turns}) {{",
                f"for ({n} = 0;;) {{ if (++{n} > {turns}) break;",
            )
        )
        return f'{head} {self.statements(depth)[1:-1]} printf("{n}\\n"); }}'


@pytest.mark.kernel
def test_random_loops_do_what_c_does(build):
    programs = [LoopProgram(seed) for seed in range(12)]
    names = ", ".join(max((each.counters for each in programs), key=len))
    declared, bodies = f"int mix, {names};", [each.body for each in programs]
    in_c = f"#include <stdio.h>\n{declared} int main(void) {{ {' '.join(bodies)} }}"
    expected = subprocess.check_output([build(in_c)], text=True)

    result = run(declared + "".join(f"BEGIN {{ {body} }}\n" for body in bodies))

    assert expected.count("\n") > 200
    assert (result.out, result.err) == (expected + "\n", "")


@pytest.mark.kernel
def test_the_limit_faults_and_other_ways_to_leave():
    filler = "".join(f"x = x * 3 / (arg0 + {n + 1});" for n in range(150))  # cuts a clause in parts
    script = f"""
    BEGIN {{ for (n = 0; n < 10; n++) ; printf("ten are allowed\\n"); }}
    BEGIN {{ n = 0; while (1) n++; printf("not reached\\n"); }}
    BEGIN {{ x = 1; for (n = 0; n < 6; n++) ; {filler} for (n = 0; n < 6; n++) ; }}
    BEGIN {{ printf("a"); for (n = 2; ; n--) printf("%d", 2 / n); }}
    ERROR {{ for (this->i = 0; this->i < 2; this->i++) printf("<%d %d %d>", arg4, arg5, n); }}
    BEGIN {{ for (n = 0; n < 3; n++) {{ @ = count(); printa(" %@d", @); }} }}
    BEGIN {{ held = speculation(); }}
    BEGIN {{ speculate(held); for (n = 0; n < 3; n++) printf(" s%d", n); }}
    BEGIN {{ printf(" before"); }}
    BEGIN {{ commit(held); }}
    BEGIN {{ for (n = 0; n < 4; n++) {{ printf(" e%d", n); if (n == 1) exit(3); }} printf(" z") }}
    """
    result = dtl("-q", "-x", "maxloops=10", "-n", script, status=3)

    faults = 2 * "<20 10 10>" + 2 * "<20 10 4>" + "a12" + 2 * "<4 0 0>"
    assert result.out.strip() == f"ten are allowed\n{faults} 1 2 3 before s0 s1 s2 e0 e1 e2 e3 z"
    assert result.err.count("limit of 10 turns (-x maxloops)") == 2


@pytest.mark.kernel
def test_a_slow_loop_is_cut_off():
    work = f's = "{"a" * 200}"; ' + "s = toupper(strjoin(s, s)); " * 3
    script = f"string s; BEGIN {{ while (1) {{ {work} }} }}"
    assert "loops ran for more than a second" in run(script, "-x", "maxloops=1m").err


LIST = r"""
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
struct node { long value; struct node *next; };
__attribute__((noipa)) void visit(struct node *list) { getppid(); }
static void *work(void *list) { for (int n = 0; n < 500; n++) visit(list); return 0; }
int main(void)
{
    struct node *list = 0;
    pthread_t threads[8];
    for (int n = 1; n <= 20; n++) {
        struct node *head = malloc(sizeof *head);
        *head = (struct node){n, list};
        list = head;
    }
    for (int n = 0; n < 8; n++) pthread_create(&threads[n], 0, work, list);
    for (int n = 0; n < 8; n++) pthread_join(threads[n], 0);
}
"""


@pytest.mark.kernel
def test_eight_threads_walk_a_list_with_stacks_and_aggregations_in_the_body(build):
    script = """
    pid$target:a.out:visit:entry {
        for (this->n = args[0]; this->n != NULL; this->n = this->n->next)
            for (this->i = 0; this->i < 2; this->i++) {
                @sum = sum(this->n->value); @stacks[ustack(2)] = count();
            }
        this->i = 1 / (self->seen++ != 0);
    }
    ERROR { for (this->i = 0; this->i < 3; this->i++) @faults[jstack(1)] = count(); }
    syscall::getppid:entry /pid == $target/ { for (i = 0; i < 0; i++) ; @calls = count(); }
    """
    result = dtl("-qn", script, "-c", build(LIST, "-O2", "-g"))

    numbers = [int(line) for line in result.lines if line.isdigit()]
    assert numbers == [4000 * 2 * 210, 4000 * 40, 8 * 3, 4000]
    assert re.search(r"prog`visit\n\s*prog`work", result.out)
    assert "a loop steps the global i" in result.err


def test_demanding_bodies_keep_to_the_stack_of_a_uprobe():
    loop = "for (this->i = 0; this->i < arg0; this->i++) {{ {} }}"
    clauses = [f"BEGIN {{ {loop.format(each)} }}" for each in DEMANDING]
    clauses += [f"BEGIN, ERROR {{ {loop.format('x = 1 / arg0; ustack();')} }}"] * 5
    assert too_deep("\n".join(clauses)) == {}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("if (1) continue;", "continue is outside any loop"),
        ("while (1) ; break;", "break is outside any loop"),
        ("for (int i = 0; i < 3; i++) trace(1);", "a loop declares nothing"),
        ("for (n = 0; n < 3) trace(1);", "syntax error"),
        ("while (trace(1)) ;", "void"),
        ("while (*curthread) ;", "a loop"),
        ("for = 1;", "syntax error"),
        ("do { } while (0);", "D has no 'do'"),
    ],
)
def test_a_mistake_gets_one_error(body, words):
    [found] = errors(f"BEGIN {{ {body} }}")
    assert words in f"{found.message} {found.hint}"


def test_the_keywords_are_still_names_where_they_could_be():
    assert not errors("BEGIN { self->for = this->while = 1; @break[self->for] = count(); }")


def test_a_script_without_loops_has_nothing_of_them():
    assert "loop" not in c_text("BEGIN { trace(1); }", options=Options(maxloops=5))
