"""Random programs that print their own true call chain beside their real frames.

Each run is one descent from main() to probe(). Every function notes itself on the way, so the
notes are the chain. Functions are spread over a program and two libraries.
"""

import random
from typing import NamedTuple

FUNCTIONS = 36
DESCENTS = 150
FILES = ("prog", "upper", "lower")

PRELUDE = """
#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif
extern int depth, chain[], indirect[];
extern volatile int sink;
extern int (*volatile table[])(int);
int pick(int);
int probe(int);
"""

RUNTIME = r"""
#include <execinfo.h>
#include <stdio.h>
int depth, chain[256], indirect[256];
volatile int sink;
static unsigned state = 1;
APART int pick(int n) { state = state * 1103515245 + 12345; return (state >> 16) % n; }
APART int probe(int x)
{
	void *frames[256];
	int count = backtrace(frames, 256);
	for (int i = 0; i < depth; i++) {
		printf("%s%d ", indirect[i] ? "*" : "", chain[i]);
		indirect[i] = 0;
	}
	printf("|");
	for (int i = 0; i < count; i++)
		printf(" %p", frames[i]);
	printf("\n");
	depth = 0;
	return x;
}
"""

MAIN = r"""
#include <stdio.h>
int main(void)
{
	char line[4096];
	FILE *maps = fopen("/proc/self/maps", "r");
	for (int i = 0; i < %d; i++)
		sink = i & 1 ? f0(i) : f1(i) + 1;
	while (fgets(line, sizeof line, maps))
		fputs(line, stderr);
}
"""


class Call(NamedTuple):
    function: str
    indirect: bool  # reached by a call through a pointer, which leaves no trace of its target


class Descent(NamedTuple):
    chain: list[Call]  # outermost first
    addresses: list[int]  # return addresses, innermost first


def _inlined(seed):
    return set(random.Random(-seed).sample(range(2, FUNCTIONS), FUNCTIONS // 7))


def inlined_functions(seed):
    return {f"f{n}" for n in _inlined(seed)}


def generate(seed, *, cycles):
    """The source of each file."""
    chance = random.Random(seed)
    homes = [min(n * len(FILES) // FUNCTIONS, len(FILES) - 1) for n in range(FUNCTIONS)]
    inlined = _inlined(seed)
    shared = [PRELUDE, *(f"int f{n}(int);" for n in range(FUNCTIONS) if n not in inlined)]
    bodies = [_body(chance, n, inlined, cycles) for n in range(FUNCTIONS)]
    for n in sorted(inlined, reverse=True):
        shared.append(f"static inline __attribute__((always_inline)) int f{n}(int x) {bodies[n]}")
    files = [list(shared) for _ in FILES]
    for n in sorted(set(range(FUNCTIONS)) - inlined):
        files[homes[n]].append(f"APART int f{n}(int x) {bodies[n]}")
    entries = ", ".join("0" if n in inlined else f"f{n}" for n in range(FUNCTIONS))
    files[0] += [f"int (*volatile table[])(int) = {{{entries}}};", MAIN % DESCENTS]
    files[-1].append(RUNTIME)
    return {name: "\n".join(lines) for name, lines in zip(FILES, files, strict=True)}


def _body(chance, n, inlined, cycles):
    ways = [_way(chance, n, inlined, cycles) for _ in range(chance.choice((1, 1, 1, 2, 2, 3, 6)))]
    note = f"chain[depth++] = {n};" + (" if (depth > 100) return probe(x);" if cycles else "")
    # With no call of pick(), a function needs no frame, and its jumps can be conditional.
    choice = chance.choice((f"pick({len(ways)})", f"(unsigned)x / {n + 2} % {len(ways)}"))
    if len(ways) == 2 and chance.random() < 0.5:
        return f"{{ {note} if (__builtin_expect({choice}, 0)) {{ {ways[0]} }} {ways[1]} }}"
    cases = " ".join(f"case {k}: {way}" for k, way in enumerate(ways[1:]))
    return f"{{ {note} switch ({choice}) {{ {cases} default: {ways[0]} }} }}"


def _way(chance, n, inlined, cycles):
    target = n + chance.randint(1, 7)
    if cycles and chance.random() < 0.1:
        target = chance.choice([k for k in range(n + 1) if k not in inlined])
    is_tail = chance.random() < 0.65
    callee, before = f"f{target}" if target < FUNCTIONS else "probe", ""
    if target < FUNCTIONS and target not in inlined and chance.random() < 0.12:
        callee, before = f"table[{target}]", "indirect[depth] = 1; "
    return f"{before}return {callee}(x + {chance.randint(0, 9)}){'' if is_tail else ' + sink'};"


def parse(output):
    for line in output.splitlines():
        chain, addresses = line.split("|")
        calls = [Call(f"f{word.lstrip('*')}", word[0] == "*") for word in chain.split()]
        yield Descent(calls, [int(word, 16) for word in addresses.split()])
