"""Seeded random programs, whose functions reach each other in every way that V8 treats apart."""

import random

# How a function is defined, with NAME and BODY to fill in. Each can be called as NAME(n).
DEFINITIONS = (
    "function NAME(n) {\nBODY\n}",
    "function NAME(n, missing, too) {\nBODY\n}",
    "const NAME = (n) => {\nBODY\n};",
    "const NAME = function NAME_own(n) {\nconst kept = () => n;\nBODY\nreturn kept;\n};",
    "const NAME = ({ NAME_größe𠮷(n) {\nBODY\n} }).NAME_größe𠮷;",
    "const NAME_box = {};\nNAME_box.inferred = function (n) {\nBODY\n};\n"
    "const NAME = NAME_box.inferred;",
    "class NAME_Class {\nconstructor(n) {\nBODY\n}\n}\nconst NAME = (n) => new NAME_Class(n);",
    "const NAME_box = {\nset value(n) {\nBODY\n}\n};\nconst NAME = (n) => { NAME_box.value = n; };",
    "function* NAME_steps(n) {\nyield 1;\nBODY\n}\n"
    "function NAME(n) {\nfor (const _ of NAME_steps(n)) total++;\n}",
    "async function NAME(n) {\nBODY\n}",
)
CALLS = (
    *["NAME(n);"] * 8,
    "NAME(\nn,\n1, 2);",
    "NAME.call(null, n);",
    "NAME(...[n, total]);",
    "NAME.bind(null, n)();",
    "[n].forEach((each) => NAME(each));",
    "[n, n].sort((a) => {\nNAME(a);\nreturn 0;\n});",
    "'a'.replace(/a/, () => (NAME(n), 'b'));",
    "JSON.stringify({ toJSON() { NAME(n); } });",
    "addon(() => NAME(n));",
    "try {\nNAME(n);\n} finally {\ntotal++;\n}",
    "for (let i = 0; i < 1; i++)\nNAME(n + i);",
)
HEAD = """'use strict';
const witness = require('./witness.js'), hit = witness.hit, addon = require('./addon.node');
let total = 0;
"""
TAIL = """
function rounds(count, armed) {
  witness.armed = armed;
  for (let n = 0; n < count; n++)
    f0(n);
}
"""


def random_program(seed, size=30):
    """It defines rounds(count, armed), and FUNCTIONS."""
    chance, parts = random.Random(seed), []
    for n in range(size):
        body = ["hit();", f"total += n & {n};"]
        for later in (n + 1, n + chance.randint(10, 30)):
            if later < size:
                body.append(chance.choice(CALLS).replace("NAME", f"f{later}"))
        ends = ["\n", "\n", "\n\n", "\r\n", " // ☃\n", "\u2028"]
        text = "".join(line + chance.choice(ends) for line in chance.sample(body, len(body)))
        parts.append(chance.choice(DEFINITIONS).replace("NAME", f"f{n}").replace("BODY", text))
    names = ", ".join(f"f{n}" for n in range(size))
    return HEAD + "\n".join(parts) + f"\nconst FUNCTIONS = [{names}];" + TAIL
