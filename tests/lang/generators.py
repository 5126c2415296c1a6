"""Seeded random programs."""

import random

INTEGERS = [
    f"{sign} {size}"
    for size in ("char", "short", "int", "long", "long long")
    for sign in ("signed", "unsigned")
]
EDGES = [0, 1, 2, 3, 7, 127, 128, 255, 256, 32767, 65535, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1]
BINARY = ["+", "-", "*", "&", "|", "^", "==", "!=", "<", "<=", ">", ">=", "&&", "||"]
RECORD = (
    "struct record { char c; int b:5; unsigned u:11; long w:40; short a[4]; unsigned long l; };"
)


class IntegerProgram:
    """Statements that mean the same in D and in C with -fwrapv.

    `self->`, `this->` and an associative array are a struct and a plain array in C.
    """

    def __init__(self, seed, statements=60):
        self._random = random.Random(seed)
        pick = self._random.choice
        self._types = {name: pick(INTEGERS) for name in ("g0", "g1", "g2", "t0", "t1", "l0", "h")}
        self._places = ["g0", "g1", "g2", "self->t0", "self->t1", "this->l0", "h[1]", "h[2]"]
        self._places += [f"r.{member}" for member in ("c", "b", "u", "a[1]", "a[g0 & 3]", "l")]
        self.statements = [f"{place} = {self._constant()};" for place in self._places]
        self.statements += [self._statement() for _ in range(statements)]

    def _constant(self):
        pick = self._random.choice
        value = pick([pick(EDGES), self._random.getrandbits(pick([4, 16, 32, 63]))])
        return pick(["", "", "-"]) + pick([str, hex])(value) + pick(["", "", "u", "l", "ull"])

    def _statement(self):
        pick, place = self._random.choice, self._random.choice(self._places)
        value = self._expression(3)
        change = pick(
            [
                f"{place} {pick(['', '', '+', '-', '*', '&', '|', '^'])}= {value}",
                f"{place} {pick('/%')}= ({value} & 0xff) + 1",
                f"{place} {pick(['<<', '>>'])}= {value} & 31",
                pick([f"{place}++", f"--{place}", f"{place}--", f"++{place}"]),
                value,
            ]
        )
        kind = f"(int)sizeof({value} + 0), ({value}) * 0 - 1 < 0"
        return f'printf("%lld ", (long long)({change})); printf("%d %d\\n", {kind});'

    def _expression(self, depth):
        pick = self._random.choice
        if depth == 0 or self._random.random() < 0.1:
            return pick([f"({self._constant()})", pick(self._places), pick(self._places)])
        a, b, c = (self._expression(depth - 1) for _ in range(3))
        return pick(
            [
                *(f"({a} {sign} {b})" for sign in self._random.sample(BINARY, 5)),
                f"({a} {pick('/%')} ({pick(['', '-'])}(({b} & 0x7f) + 2)))",
                f"({a} {pick(['<<', '>>'])} ({b} & 31))",
                f"({pick('-~!+')}{a})",
                f"(({pick(INTEGERS)}){a})",
                f"({a} ? {b} : {c})",
            ]
        )

    def _declared(self, *names, prefix=""):
        return " ".join(f"{prefix}{self._types[name]} {name};" for name in names)

    def as_d(self):
        return "\n".join(
            [
                f"{RECORD} struct record r; {self._types['h']} h[int];",
                self._declared("g0", "g1", "g2"),
                self._declared("t0", "t1", prefix="self "),
                self._declared("l0", prefix="this "),
                "BEGIN {",
                *self.statements,
                "}",
            ]
        )

    def as_c(self):
        return "\n".join(
            [
                "#include <stdio.h>",
                f"{RECORD} struct record r; {self._types['h']} h[3];",
                self._declared("g0", "g1", "g2"),
                f"struct {{ {self._declared('t0', 't1', 'l0')} }} self[1], this[1];",
                "int main(void) {",
                *self.statements,
                "}",
            ]
        )


DECLARATIONS = f"""
{RECORD}
struct outer {{
    struct record r[2]; string s; char name[5]; int *p; union {{ int i; char c; }} u;
}};
struct view {{ int n; string s; char name[8]; struct record r; }};
translator struct view <struct outer o> {{ n = o.u.i + 1; s = o.s; name = o.name; r = o.r[1]; }};
inline int twice[int n] = n + n;
inline string joined[string a, string b] = strjoin(a, b);
int i; unsigned char c; long l; string s; int *p; char *cp; int a[3][2]; struct outer o;
struct outer *op; int h[int]; string names[string, int]; struct outer table[struct record];
self int i; self string s; self struct outer o; self long h[string]; self string names[int];
this int i; this string s; this struct outer o; this struct view v; this short *q;
BEGIN {{ st = ustack(); this->q = alloca(8); }}
"""
_ATOMS = """i c l s p cp a o op st self->i self->s self->o this->i this->s this->o this->v this->q
0 1 -1 300 0x7fffffffffffffff NULL 'x' "" "abc" "a/b/../c" pid execname probename arg0 timestamp
o.r[0] curthread""".split()  # noqa: SIM905
_FORMS = [
    *(f"@ {sign} @" for sign in [*BINARY, "/", "%", "<<", ">>", "^^", ",", "=", "=", "=", "+="]),
    *(f"({type})@" for type in ("char", "uint64_t", "string", "int *", "struct outer *", "void")),
    *(f"@.{member}" for member in ("r", "s", "name", "p", "u.c", "b", "w", "a", "n", "r[@].u")),
    *(f"{name}(@)" for name in ("strlen", "basename", "toupper", "lltostr", "alloca", "htons")),
    *(f"{name}(@, @)" for name in ("strtok", "substr", "strchr", "index", "copyin", "copyinstr")),
    *"""-@ !@ ~@ *@ &@ @++ --@ @[@] @->s @->r[@] @->p h[@] names[@,@] table[@] self->h[@] twice[@]
    self->names[@] joined[@,@] @?@:@ @?@:@ stringof(@) sizeof(@) bcopy(@,@,@) inet_ntoa(@)
    xlate<struct\tview>(@)""".replace("\n", " ").split(" "),
]


def any_statements(seed, is_valid, count):
    """Statements over every kind of type and variable, grown from the parts that `is_valid`."""
    chance = random.Random(seed)
    pool, statements = list(_ATOMS), []
    while len(statements) < count:
        first, *rest = chance.choice([form for form in _FORMS if form]).split("@")
        parts = (chance.choice(chance.choice([_ATOMS, pool])) for _ in rest)
        expression = first + "".join(
            f"({part}){after}" for part, after in zip(parts, rest, strict=True)
        )
        if len(expression) < 400 and is_valid(f"sizeof({expression});"):
            pool.append(expression)
        use = chance.choice(["{};", "trace({});", "@a{1}[{0}] = count();", "if ({}) i++;"])
        statement = use.replace("{}", "{0}").format(f"({expression})", len(statements))
        if len(expression) < 400 and is_valid(statement):
            statements.append(statement)
    return statements
