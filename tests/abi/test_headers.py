"""Python's reading of dtl's C headers, held to a C compiler's."""

import contextlib
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtl.abi.headers import Header, header, header_text, include_folders

HEADERS = sorted(path.name for folder in include_folders() for path in Path(folder).glob("*.h"))
TOKENS = "u8 u64 a b struct union { } [ ] ( ) ; , * 2 + : sizeof"
TYPES = header_text("dtl.h").partition("#define NULL")[0] + "#endif\n"


def claims(read):
    """Static assertions of all that Python makes of the declarations."""
    for tag, text in read.declarations.aggregates.items():
        name, type = f"{text.split()[0]} {tag}", read.struct(tag)
        yield f"sizeof({name}) == {type.size}"
        for member, (offset, _) in type.members.items():
            yield f"__builtin_offsetof({name}, {member}) == {offset}"
    for name in read.declarations.expressions:
        with contextlib.suppress(KeyError, ValueError):  # a macro that is not a number
            yield f"(u64)({name}) == {read[name] % 2**64}ull"


def false_claims(text, asserted, machine="x86_64"):
    """Function bodies need the linker's names, so only the assertions' errors count."""
    source = text + "".join(f'\n_Static_assert({claim}, "");' for claim in asserted)
    command = ["clang", "-target", "bpf", "-fsyntax-only", "-ferror-limit=0", "-w", "-xc", "-"]
    command += [f"-I{folder}" for folder in include_folders()]
    command += ["-DDTL_AARCH64"] * (machine == "aarch64")
    errors = subprocess.run(command, input=source, text=True, capture_output=True).stderr
    assert "fatal error" not in errors
    return [line for line in errors.splitlines() if line.startswith("<stdin>") and "error" in line]


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_every_number_and_layout_is_the_compilers(machine):
    checked = 0
    for name in HEADERS:
        if "\nstruct " in header_text(name) or "\n#define " in header_text(name):
            asserted = list(claims(header(name, machine)))
            assert not false_claims(f'#include "dtl.h"\n#include "{name}"', asserted, machine), name
            checked += len(asserted)
    assert checked > 500


def test_a_wrong_layout_would_be_noticed():
    size = header("firing.h").struct("dtl_firing").size
    assert false_claims('#include "firing.h"', [f"sizeof(struct dtl_firing) == {size + 8}"])


@st.composite
def bodies(draw, prefix="m", depth=2):
    lines = []
    for n in range(draw(st.integers(1, 4))):
        name = f"{prefix}{n}"
        lengths = draw(st.lists(st.sampled_from(["3", "1 << 1", "N - 2 * 2", "010"]), max_size=2))
        declarator = name + "".join(f"[{length}]" for length in lengths)
        if depth and draw(st.booleans()):
            keyword = draw(st.sampled_from(["struct", "union"]))
            inner = draw(bodies(f"{name}_", depth - 1))
            lines.append(f"{keyword} {{ {inner} }} {draw(st.sampled_from(['', declarator]))};")
        else:
            scalar = draw(st.sampled_from(["u8", "s16", "u32", "u64", "char", "const u8 *"]))
            lines.append(f"{scalar} {declarator}{draw(st.sampled_from(['', f', {name}b']))};")
    return " ".join(lines)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.lists(bodies(), min_size=5, max_size=5))
def test_random_structs_are_laid_out_as_the_compiler_does(drawn):
    text = "enum { M = 4, N };\n"
    text += "".join(f"struct s{n} {{\n\t{body}\n}};\n" for n, body in enumerate(drawn))
    assert not false_claims(TYPES + text, claims(Header(text)))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from(
            [
                "u8",
                "u64",
                "a",
                "b",
                "struct",
                "union",
                "{",
                "}",
                "[",
                "]",
                "(",
                ")",
                ";",
                ",",
                "*",
                "2",
                "+",
                ":",
                "sizeof",
            ]
        )
    )
)
def test_c_that_is_not_understood_is_an_error_or_a_sound_layout(tokens):
    with contextlib.suppress(KeyError, ValueError):
        type = Header("struct s {\n" + " ".join(tokens) + "\n};").struct("s")
        assert all(offset + member.size <= type.size for offset, member in type.members.values())


def test_a_codec_spans_the_type_and_skips_the_members_not_named():
    text = "struct in { u16 x, y; };\nstruct s { u8 a; struct in b; char c[3]; s32 d; };"
    type = Header(text).struct("s")
    packed = b"\0\0\0\0\x07\0hi\0\0\0\0\xff\xff\xff\xff"
    assert type.codec("b.y", "c", "d").pack(7, b"hi", -1) == packed
    with pytest.raises(ValueError, match="out of order"):
        type.codec("d", "a")
    with pytest.raises(KeyError, match="gone"):
        type.codec("gone")
