"""No breakpoint rests on a table that the code contradicts."""

import lzma
import random
import re
import struct

import pytest

from dtl.binary import witness
from dtl.binary.usdt import read_notes
from dtl.symbols.functions import unnamed_functions
from tests.pid.support import PROGRAMS, analysis_of, context_of, records, trace, untraced
from tests.support.tools import instructions, libc, run, symbols

FUNCTIONS = 12
SOURCE = "\n".join(
    [
        "#include <stdio.h>",
        "volatile long sink;",
        *(
            f"__attribute__((noipa)) long f{n}(long x) "
            f"{{ sink = 0x9090909090909090 + {n}; return x * {n + 3} + sink % 7; }}"
            for n in range(FUNCTIONS)
        ),
        "int main(void) { long x = 1;",
        *(f"x = f{n}(x);" for n in range(FUNCTIONS)),
        'printf("%ld\\n", x); return 0; }',
    ]
)
COUNTING = 'pid$target:a.out:%s:entry { printf("hit %%s 1\\n", probefunc); }'


@pytest.fixture
def program(build):
    return build(SOURCE, "-O2")


def with_symbols_from(donor, program, folder, way, moved=None):
    """A stripped copy of the program, whose symbols are the donor's, with some of them moved."""
    debug, copy = folder / "prog.debug", folder / "prog"
    run("objcopy", "--only-keep-debug", donor, debug)
    data = debug.read_bytes()
    for name, distance in (moved or {}).items():
        size = int(re.search(rf"(?m)^\w+ (\w+) T {name}$", run("nm", "-S", donor))[1], 16)
        address = symbols(donor)[name]
        old, new = (struct.pack("<QQ", at, size) for at in (address, address + distance))
        data = data.replace(old, new)
    debug.write_bytes(data if way == "debug file" else lzma.compress(data))
    adding = "--add-gnu-debuglink=" if way == "debug file" else "--add-section=.gnu_debugdata="
    run("objcopy", "--strip-all", f"{adding}{debug}", program, copy)
    return copy


def found_in(path):
    with context_of() as (context, said):
        return context.modules.of_path(str(path)).functions.named("f3"), " ".join(said)


@pytest.mark.parametrize("way", ["debug file", "MiniDebugInfo"])
def test_symbols_of_another_build_with_the_same_id_are_refused(build, tmp_path, way):
    program, other = (build(SOURCE, level, "-Wl,--build-id=0x1234") for level in ("-O2", "-O0"))
    assert found_in(with_symbols_from(program, program, tmp_path, way))[0]
    found, said = found_in(with_symbols_from(other, program, tmp_path, way))
    assert not found
    assert re.search("another build|code that lies elsewhere", said)


@pytest.mark.parametrize("way", ["debug file", "MiniDebugInfo"])
def test_a_shifted_table_is_refused_whole(program, tmp_path, way):
    moved = {f"f{n}": -4 for n in range(FUNCTIONS)}
    found, said = found_in(with_symbols_from(program, program, tmp_path, way, moved))
    assert not found
    assert "the table does not fit the code" in said


@pytest.mark.kernel
@pytest.mark.parametrize("way", ["debug file", "MiniDebugInfo"])
def test_one_wrong_symbol_is_skipped(program, tmp_path, way):
    copy = with_symbols_from(program, program, tmp_path, way, {"f3": 4})
    result = trace(copy, COUNTING % "f[0-9]*", "-q")
    assert untraced(program).strip() in result.lines
    assert records(result, "hit") == {f"f{n}": [1] for n in range(FUNCTIONS) if n != 3}
    assert "skipped prog`f3: nothing in the code confirms" in result.err
    refused = trace(copy, f"pid$target:a.out:-:{symbols(program)['f3'] + 4:x}", status=1)
    assert "no function of prog is known to hold" in refused.err


def with_moved_frames(program, folder, names, distance):
    copy, starts = folder / "prog", {symbols(program)[name] for name in names}
    run("strip", "-o", copy, program)
    data = bytearray(copy.read_bytes())
    with analysis_of(copy) as analysis:
        section = analysis.module.section(".eh_frame")
    for at, start in re.findall(r"(?m)^(\w+) .* FDE .*pc=(\w+)", run("readelf", "-wf", copy)):
        if int(start, 16) in starts:
            place = section.offset + int(at, 16) + 8
            struct.pack_into("<i", data, place, struct.unpack_from("<i", data, place)[0] + distance)
    copy.write_bytes(data)
    return copy


@pytest.mark.kernel
def test_wrong_call_frame_information_gives_no_breakpoints(program, tmp_path):
    names = [f"f{n}" for n in range(FUNCTIONS)]
    result = trace(with_moved_frames(program, tmp_path, ["f3"], 4), COUNTING % "sub_*", "-q")
    assert untraced(program).strip() in result.lines
    assert f"skipped prog`sub_{symbols(program)['f3'] + 4:x}:" in result.err
    assert f"sub_{symbols(program)['f4']:x}" in records(result, "hit")
    result = trace(with_moved_frames(program, tmp_path, names, -4), COUNTING % "sub_*", status=1)
    assert "call-frame information of" in result.err
    assert "the table does not fit the code" in result.err


@pytest.mark.parametrize("prefix", ["", "aarch64-linux-gnu-"])
def test_the_code_shows_the_same_instructions_as_objdump(prefix):
    path = libc(prefix)
    with analysis_of(path) as analysis:
        elf, text = analysis.module.elf, analysis.module.section(".text")
        span = range(text.address, text.address + 0x10000)
        real = instructions(path, "-dz", "-j.text", f"--stop-address={span.stop}", prefix=prefix)
        chosen = random.Random(1).sample(span, 600)
        shown = {each for each in chosen if witness.starts_instruction(elf, each)}
        assert shown <= real.keys()
        assert len(shown) > 0.97 * len(real.keys() & set(chosen))
        unnamed = unnamed_functions(analysis.module)
        assert [each.name for each in unnamed if analysis.code.is_doubtful(each.address)] == []


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("word", "symbol", "distance", "complaint"),
    [(0, "f3", 4, "points inside an instruction"), (2, "table", 2, "has a semaphore that is")],
)
def test_a_wrong_usdt_note_is_ignored(build, tmp_path, word, symbol, distance, complaint):
    source = (PROGRAMS / "markers.c").read_text() + "long f3(void) { return 0x9090909090909090; }"
    program, copy = build(source, "-O2"), tmp_path / "prog"
    with analysis_of(program) as analysis:
        note = next(each for each in read_notes(analysis.module) if each.name == "sizes")
        words = [note.address, analysis.module.section(".stapsdt.base").address, note.semaphore]
    right = struct.pack("<3Q", *words)
    words[word] = symbols(program)[symbol] + distance
    copy.write_bytes(program.read_bytes().replace(right, struct.pack("<3Q", *words)))
    copy.chmod(0o755)
    result = trace(copy, 'demo$target::: { printf("hit %s 1\\n", probename); }', "-q")
    assert complaint in result.err
    assert records(result, "hit").keys() == {"places", "twelve", "is-watched"}
