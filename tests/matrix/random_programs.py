"""Seeded random C and C++ programs that print a journal of their own calls.

The caller notes a call's arguments and result, so the callee is free to ignore a parameter or to
leave by a tail call. A function calls only itself and those with higher numbers.
"""

import random
import re
from pathlib import Path
from typing import NamedTuple

from tests.matrix.journal import FIXED, FREE, INLINE

FUNCTIONS = 20
FUEL = 6  # calls under each one that the fixed part makes

_INTEGERS = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]
_C_TYPES = {"pointer": "const u64 *", "float": "double", "-": "void"}
_RETURNS = {"-": "return;", "pair": "{ pair both = {x, ~x * 3}; return both; }"}


class Parameter(NamedTuple):
    type: str
    use: str = "live"  # or "dead", or "constant" where every caller passes the same value


class Function(NamedTuple):
    number: int
    kind: str
    form: str  # "plain"; in C++ also "namespace", "template", "method" or "virtual"
    parameters: list[Parameter]
    result: str

    @property
    def key(self):
        return f"own_{self.number}"

    @property
    def is_member(self):
        return self.form in ("method", "virtual")

    @property
    def name(self):
        if self.is_member:
            return f"Box{self.number}::{self.key}"
        return f"shop::{self.key}" if self.form == "namespace" else self.key


def generate(seed, *, cplusplus):
    return _Generator(seed, cplusplus).program()


def _c_type(name):
    return _C_TYPES.get(name, name)


def _note(variable, type_name):
    if type_name == "pair":
        return f"WORD({variable}.low); WORD({variable}.high);"
    return "" if type_name in ("float", "-") else f"WORD({variable});"


def _as_word(variable, type_name):
    forms = {"pair": "({0}.low ^ {0}.high)", "pointer": "*{0}", "-": "1"}
    return forms.get(type_name, "(u64){0}").format(variable)


class _Generator:
    def __init__(self, seed, cplusplus):
        self.chance = random.Random(seed)
        self.cplusplus = cplusplus
        self.functions = [self.signature(number) for number in range(FUNCTIONS)]

    def program(self):
        holes = {
            "FUNCTIONS": lambda: "\n\n".join(map(self.definition, self.functions[::-1])),
            "SOME_CALLS": lambda: self.descents(self.chance.sample(self.functions, 2)),
            "ALL_CALLS": lambda: self.descents(self.functions),
            "SETUP": lambda: "\n\t".join(map(self.setup, self.functions)),
        }
        frame = (Path(__file__).parent / "programs/frame.c").read_text()
        return re.sub(r"@([A-Z_]+)@", lambda hole: holes[hole[1]](), frame)

    def signature(self, number):
        choose = self.chance.choice
        kind = (FIXED, FREE, FIXED, INLINE, FIXED)[number % 5]
        forms = ["plain", "namespace", "template"] + ["method", "virtual"] * (kind == FIXED)
        uses = ["live", "live", "dead", "constant"] if kind == FREE else ["live"]
        types = [*_INTEGERS, "i64", "pointer", "pointer", "float"]
        count = choose((2, 3, 4) if kind == FREE else (0, 1, 2, 3, 4, 8))
        parameters = [Parameter(choose(types), choose(uses)) for _ in range(count)]
        if 0 < count < 4 and self.chance.random() < 0.3:  # So few that it stays in registers.
            parameters[self.chance.randrange(count)] = Parameter("pair")
        result = choose(["u64"] * 5 + ["i32", "i8", "pair", "pair", "-"])
        result = "pair" if number == FUNCTIONS - 1 else result  # Every program has one.
        form = choose(forms) if self.cplusplus else "plain"
        return Function(number, kind, form, parameters, result)

    def setup(self, function):
        types = [
            p.type.replace("pointer", "u64")
            + "?" * (function.kind == FREE and (p.use != "live" or p.type == "pointer"))
            for p in function.parameters
        ]
        listed = ",".join(["u64"] * function.is_member + types) or "-"
        text = f'SAY("function {function.name} {function.kind} {listed} {function.result}");'
        if function.is_member:
            text += f" new (OBJECT({function.number})) Box{function.number};"
        return text

    def descents(self, functions):
        return "\n\t\t".join(f"fuel = {FUEL}; {self.call(function)}" for function in functions)

    def definition(self, function):
        number, result = function.number, _c_type(function.result)
        listed = ", ".join(f"{_c_type(p.type)} p{n}" for n, p in enumerate(function.parameters))
        signature = f"{result} {function.key}({listed or 'void'})"
        text = f"{function.kind.upper()} {signature}\n{{\n\t{self.body(function)}\n}}"
        if function.is_member:
            return f"struct Box{number} {{\n{'virtual ' * (function.form == 'virtual')}{text}\n}};"
        if function.form == "template":
            return f"template <int N> {text}"
        if function.form == "namespace":
            return f"namespace shop {{\n{text}\n}}"
        if function.kind == FIXED:
            text += f"\nstatic {result} (*volatile to_{number})({listed or 'void'})"
            text += f" = {function.key};"
        return text

    def body(self, function):
        lines = [f"u64 x = state * 6364136223846793005 + {function.number};"]
        if function.form == "template":
            lines.append("x += N;")
        if function.is_member:
            lines.append("x += (u64)this;")
        for n, parameter in enumerate(function.parameters):
            if parameter.use != "dead":
                lines.append(f"x = x * 31 + {_as_word(f'p{n}', parameter.type)};")
        lines.append("state = x ^= x >> 29;")
        lines += [self.statement(function) for _ in range(self.chance.randint(0, 3))]
        return "\n\t".join([*lines, self.ending(function)])

    def callees(self, function):
        return self.functions[function.number + 1 : function.number + 9]

    def statement(self, function):
        def call():
            callees = self.callees(function)
            if not callees:
                return "ALLOCATE();"
            return f"if (fuel > 0) {self.call(self.chance.choice(callees))}"

        def switch():
            cases = (f"case {n}: {call() if n % 2 else f'x *= {n + 3};'} break;" for n in range(6))
            return f"switch (x >> 8 & 7) {{ {' '.join(cases)} }}"

        ways = [
            call,
            call,
            switch,
            lambda: "ALLOCATE();",
            lambda: "ALLOCATE();",
            lambda: f"for (int n = x & 3; n > 0; n--) {{ state = state + n; {call()} }}",
            lambda: f"if (__builtin_expect(x % 3 == 0, 0)) {{ ALLOCATE(); {call()} }}",
            lambda: f"if (x % 5 == 0) {self.ending(function)}",
            lambda: "if (handlers && x % 3 == 0) THROW();",
        ]
        if function.kind != INLINE:
            ways += [
                lambda: f"TRY({call()});",
                lambda: f"if (fuel > 0 && x & 16) {self.call(function, recursive=True)}",
                lambda: f"kept = alloca(16 + (x & 255)); {call()}",
                lambda: f"{{ volatile char big[70000]; big[x & 0xffff] = 1; {call()} }}",
                lambda: f"{{ char wide[64] __attribute__((aligned(64))); kept = wide; {call()} }}",
            ]
        if self.cplusplus:
            ways.append(lambda: f"{{ Cleanup cleanup; {call()} }}")
        return self.chance.choice(ways)()

    def ending(self, function):
        plain = _RETURNS.get(function.result, f"return ({function.result})x;")
        alike = [callee for callee in self.callees(function) if callee.result == function.result]
        if not alike or self.chance.random() < 0.3:
            return plain
        return f"{{ if (fuel > 0) {self.call(self.chance.choice(alike), tail=True)} {plain} }}"

    def argument(self, n, parameter):
        value = f"(x * {self.chance.getrandbits(60) | 1}u >> {self.chance.choice((0, 0, 40))})"
        if parameter.use == "constant":
            value = str(n + 41)
        forms = {"pointer": "ARENA + {0} % 64", "float": "{0} % 999", "pair": "{{{0}, x}}"}
        value = forms.get(parameter.type, f"({parameter.type}){{0}}").format(value)
        return f"{_c_type(parameter.type)} a{n} = {value};"

    def call(self, function, *, tail=False, recursive=False):
        """A block that calls the function and notes it."""
        how, callee, notes = "call", function.name, []
        has_pointer = function.form == "plain" and function.kind == FIXED
        if function.is_member:
            how = "pointer" if function.form == "virtual" else "call"
            callee = f"((Box{function.number} *)OBJECT({function.number}))->{function.key}"
            notes.append(f"WORD(OBJECT({function.number}));")
        elif function.form == "template":
            callee += f"<{self.chance.randint(1, 2)}>"
        elif has_pointer and not recursive and self.chance.random() < 0.25:
            how, callee = "pointer", f"to_{function.number}"
        numbered = list(enumerate(function.parameters))
        lines = ["fuel = fuel - 1;", *(self.argument(n, parameter) for n, parameter in numbered)]
        lines += ['SAY("tail");'] * tail + [f'SAY("{how} {function.key}");', *notes]
        lines += [_note(f"a{n}", parameter.type) for n, parameter in numbered]
        call = f"{callee}({', '.join(f'a{n}' for n, _ in numbered)});"
        if tail:
            lines += [call, "return;"] if function.result == "-" else [f"return {call}"]
        else:
            lines.append(call if function.result == "-" else f"{function.result} r = {call}")
            lines += ['SAY("return");', _note("r", function.result)]
            lines.append(f"x += {_as_word('r', function.result)};")
        return f"{{ {' '.join(filter(None, lines))} }}"
