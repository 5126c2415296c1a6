"""A Rust program of random types. It passes a value of each, returns it, and prints it."""

import random

SCALARS = {
    "u8": lambda chance: chance.randrange(256),
    "i16": lambda chance: chance.randrange(-(1 << 15), 1 << 15),
    "u32": lambda chance: chance.getrandbits(32),
    "i64": lambda chance: chance.getrandbits(63) - (1 << 62),
    "bool": lambda chance: chance.choice(["true", "false"]),
    "char": lambda chance: chance.choice(["'a'", "'\\n'", "'é'", "'\\''"]),
    "f32": lambda chance: f"{chance.randrange(-999, 999) / 10}",
    "f64": lambda chance: f"{chance.random():.6f}e{chance.randrange(-20, 20)}",
    "()": lambda chance: "()",
    "&'static str": lambda chance: f'"{"ab" * chance.randrange(3)}"',
    "String": lambda chance: f'String::from("{"xyz" * chance.randrange(3)}")',
    "std::num::NonZeroU8": lambda chance: "std::num::NonZeroU8::new(9).unwrap()",
}


class Program:
    def __init__(self, seed, count):
        self.chance, self.definitions = random.Random(seed), []
        self.cases = [self.any(self.chance.randint(1, 3)) for _ in range(count)]

    def any(self, depth):
        """A type, and a value of it."""
        chance = self.chance
        if not depth or chance.random() < 0.15:
            name = chance.choice(list(SCALARS))
            return name, str(SCALARS[name](chance))
        kind = chance.choice(["Option"] * 3 + ["Result", "enum", "struct"] * 2 + ["tuple", "held"])
        parts = [self.any(depth - 1) for _ in range(chance.randint(1, 3))]
        (first, value), (last, other) = parts[0], parts[-1]
        if kind == "Option":
            return f"Option<{first}>", chance.choice(["None", f"Some({value})", f"Some({value})"])
        if kind == "Result":
            return f"Result<{first}, {last}>", chance.choice([f"Ok({value})", f"Err({other})"])
        if kind == "tuple":
            return tuple("(" + "".join(f"{each[n]}, " for each in parts) + ")" for n in (0, 1))
        if kind == "held":
            holders = [
                (f"{name}<{first}>", f"{name}::new({value})") for name in ("Box", "Rc", "Arc")
            ]
            lists = [(f"Vec<{first}>", f"vec![{value}, {value}]"), (f"[{first}; 1]", f"[{value}]")]
            return chance.choice(holders + lists)
        return self.defined(kind, parts)

    def defined(self, kind, parts):
        chance, name = self.chance, f"T{len(self.definitions)}"
        attribute = "#[repr(C)]" * (chance.random() < 0.25)
        if kind == "struct":
            members, values = (
                ", ".join(f"m{n}: {p[k]}" for n, p in enumerate(parts)) for k in (0, 1)
            )
            value = f"{name} {{ {values} }}"
        else:
            variants = [
                (f"V{n}({type})", f"V{n}({value})") for n, (type, value) in enumerate(parts)
            ]
            variants += [(f"U{n}", f"U{n}") for n in range(chance.randrange(3))]
            members = ", ".join(each for each, _ in variants)
            value = f"{name}::{chance.choice(variants)[1]}"
        self.definitions.append(f"#[derive(Debug)] {attribute} {kind} {name} {{ {members} }}")
        return name, value

    def text(self):
        lines = ["#![allow(warnings)]", "use std::{hint::black_box, rc::Rc, sync::Arc};"]
        calls = []
        for n, (type, value) in enumerate(self.cases):
            lines.append(f"#[inline(never)] fn give{n}() -> {type} {{")
            lines.append(f"    black_box({n}); black_box({value}) }}")  # so that no two are merged
            lines.append(f"#[no_mangle] pub static mut LAST{n}: Option<&({type},)> = None;")
            before, other = self.cases[n - 1]
            lines.append(f"#[inline(never)] fn take{n}(a: {before}, b: {type}) -> {before} {{")
            lines.append(f"    black_box({n}); black_box(b); black_box(a) }}")
            calls.append(f"black_box(take{n}(black_box({other}), black_box({value})));")
            calls.append(f"let held = Box::leak(Box::new((give{n}(),)));")
            calls.append(
                f'println!("own case{n}: {{:?}}", held.0); unsafe {{ LAST{n} = Some(held) }};'
            )
        lines.append("#[no_mangle] #[inline(never)] pub fn done() { black_box(()); }")
        kept = [
            f"black_box(unsafe {{ std::ptr::addr_of!(LAST{n}) }});" for n in range(len(self.cases))
        ]
        return "\n".join([*lines, *self.definitions, "fn main() {", *calls, *kept, "done(); }"])
