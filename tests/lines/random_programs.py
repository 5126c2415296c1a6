"""Seeded random C programs that count the runs of their own lines.

They have what makes variables hard to find: narrow types, structs that the compiler splits, values
that die early, loops, macros and inlined calls.
"""

import random
import re

_SCALARS = ("char", "unsigned char", "short", "unsigned short", "int", "unsigned", "long", "size_t")
_HEAD = """\
#include <stdio.h>
#include <stdlib.h>
#define APART __attribute__((noinline))
#define TWICE(statement) do { statement; sink ^= 1; } while (0)
struct pair { long first; int second; };
struct small { short low; char high; unsigned flags : 3; };
volatile long sink;
long runs[4096];
APART long ran(int line, long value) { runs[line]++; sink = value; return sink; }
"""
_TAIL = """\
int main(int count, char **words)
{{
	for (int round = 0; round < 3; round++) {{
{calls}
	}}
	for (int line = 0; line < 4096; line++)
		if (runs[line])
			printf("%d %ld\\n", line, runs[line]);
	puts("end");
	return !words;
}}
"""


def counted_lines(text):
    return [number for number, line in enumerate(text.split("\n"), 1) if "ran(__LINE__" in line]


def runs_in(output):
    return {int(line): int(runs) for line, runs in re.findall(r"(?m)^(\d+) (\d+)$", output)}


def generate(seed, functions=8):
    writer = _Writer(random.Random(seed))
    for number in range(functions):
        writer.function(number)
    calls = [f"\t\tsink += {writer.call(each, ['count', 'round'])};" for each in writer.known]
    return _HEAD + "\n".join(writer.lines) + "\n" + _TAIL.format(calls="\n".join(calls))


class _Writer:
    def __init__(self, chance):
        self.chance, self.lines = chance, []
        self.known = []  # each function's name and its parameters' types
        self.names = 0

    def name(self, kind):
        """A name says its type, so that one clause can read it in every function."""
        self.names += 1
        return f"{kind.replace(' ', '_').replace('*', 'pointer')}_{self.names % 7}"

    def expression(self, values, depth=2):
        chance = self.chance
        if not depth or chance.random() < 0.25:
            return chance.choice(values) if chance.random() < 0.85 else str(chance.randint(-9, 99))
        left, right = (self.expression(values, depth - 1) for _ in range(2))
        small = chance.randint(2, 7)
        forms = [f"((size_t){left} {sign} {right})" for sign in "+-*^&|"]
        forms += [f"({left} / {small})", f"({left} % {small})", f"({left} >> {small})"]
        forms += [f"({left} < {right})", f"({left} > {right} ? {left} : {right})", f"(~{left})"]
        return chance.choice(forms)

    def argument(self, kind, values):
        if kind == "struct pair":
            return f"pair_of({self.expression(values, 1)}, {self.expression(values, 0)})"
        if kind == "struct small":
            return f"small_of({self.expression(values, 1)})"
        return "&runs[0]" if kind == "long *" else self.expression(values, 1)

    def call(self, function, values):
        name, kinds = function
        return f"{name}({', '.join(self.argument(kind, values) for kind in kinds)})"

    def declare(self, kind, scope):
        """A new name, and the integers that can be had from it."""
        name = next(each for _ in range(99) if (each := self.name(kind)) not in scope or _ == 98)
        scope.add(name)
        members = {"struct pair": ("first", "second"), "struct small": ("low", "high", "flags")}
        parts = [f"{name}.{member}" for member in members.get(kind, ())]
        return name, parts or [f"(*{name})" if kind == "long *" else name]

    def function(self, number):
        chance, scope, values, parameters = self.chance, set(), [], []
        if not number:
            self.lines += [
                "static struct pair pair_of(long a, int b) { struct pair p = { a, b }; return p; }",
                "static struct small small_of(long a)",
                "{ struct small s = { (short)a, (char)(a >> 3), (unsigned)a & 7 }; return s; }",
            ]
        pool = [*_SCALARS, "struct pair", "struct small", "long *"]
        kinds = chance.sample(pool, chance.randint(1, 8))
        for kind in kinds:
            name, parts = self.declare(kind, scope)
            parameters.append(f"{kind} {name}")
            values += parts
        linkage = chance.choice(("APART", "APART", "static APART", "static inline"))
        self.lines += [f"{linkage} long own_{number}({', '.join(parameters)})", "{"]
        values = self.block(values, scope, 1, chance.randint(4, 8))
        self.lines += [f"\treturn ran(__LINE__, {self.expression(values)}) + 1;", "}"]
        self.known.append((f"own_{number}", kinds))

    def block(self, values, scope, depth, count):
        chance, values, scope, indent = self.chance, list(values), set(scope), "\t" * depth
        for _ in range(count):
            roll, value = chance.random(), self.expression(values)
            counted = f"ran(__LINE__, {value})"
            if roll < 0.4:
                kind = chance.choice([*_SCALARS, "struct pair", "struct small"])
                first = self.argument(kind, values) if "struct" in kind else value
                first = counted if "struct" not in kind and chance.random() < 0.4 else first
                name, parts = self.declare(kind, scope)
                self.lines.append(f"{indent}{kind} {name} = {first};")
                values += parts
            elif roll < 0.55:
                assignable = [each for each in values if each[0] not in "(i" or "int_" in each]
                self.lines.append(f"{indent}{chance.choice(assignable or ['sink'])} ^= {counted};")
            elif roll < 0.62:
                self.lines.append(f"{indent}TWICE({counted});")
            elif roll < 0.72 and self.known and depth == 1:
                self.lines.append(
                    f"{indent}sink += {self.call(chance.choice(self.known), values)};"
                )
            elif roll < 0.9 and depth < 3:
                self.nested(values, scope, depth, value)
            else:
                self.lines.append(f"{indent}{counted};")
        return values

    def nested(self, values, scope, depth, value):
        indent, index = "\t" * depth, f"i{depth}"
        if self.chance.random() < 0.5:
            bound = self.chance.choice(("3", f"(int)({value} & 3)"))
            head = f"for (int {index} = 0, end = {bound}; {index} < end; {index}++) {{"
            self.lines.append(indent + head)
            self.block([*values, index], scope, depth + 1, self.chance.randint(1, 3))
        else:
            self.lines.append(f"{indent}if ({value} & 1) {{")
            self.block(values, scope, depth + 1, self.chance.randint(1, 3))
            self.lines.append(f"{indent}}} else {{")
            self.block(values, scope, depth + 1, self.chance.randint(1, 2))
        self.lines.append(f"{indent}}}")
