"""dtl names gdb's real frames, and must arrive at the frames that gdb adds from DWARF."""

import re

import pytest

from dtl.model.frames import FrameKind
from tests.support.tools import run
from tests.symbols.support import PROGRAMS, Naming, brief, gdb_hits

BUILDS = [
    *(
        (source, compiler, (level,))
        for source, compilers in (("calls.c", "gcc clang"), ("widgets.cc", "g++ clang++"))
        for compiler in compilers.split()
        for level in ("-O0", "-O2", "-O3")
    ),
    ("calls.c", "gcc", ("-O2", "-gdwarf-4", "-no-pie", "-fno-pie")),
    ("calls.c", "gcc", ("-O2", "-flto", "-fno-plt", "-gz")),
    ("calls.c", "clang", ("-Os", "-gdwarf-4", "-fuse-ld=lld")),
    ("calls.c", "gcc", ("-O2", "-gdwarf64", "-fcf-protection", "-Wl,-z,ibtplt")),
    *(("shapes.rs", "rustc", (f"-Copt-level={level}",)) for level in (0, 2, 3)),
]


def last_word(name):
    """gdb spells names from DWARF and dtl from symbols, so only the function's own word is kept."""
    name = re.sub(r"\(anonymous namespace\)|(?<=operator)\(\)|\[abi:\w+\]", "", name)
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)", "", name)) != name:
        name = shorter
    word = re.sub(r"(::h[0-9a-f]{16})?( const)? *$", "", name).split("::")[-1].split(" ")[-1]
    return re.sub(r"\{+closure.*", "closure", word).split(".")[0]


def physical_frames(frames, is_inlined):
    """Each real or tail-call frame, after the calls that are inlined in it."""
    group = []
    for frame in frames:
        group.append(frame)
        if not is_inlined(frame):
            yield group
            group = []


@pytest.fixture(scope="module", params=BUILDS, ids=lambda build: " ".join((*build[:2], *build[2])))
def recipe(request):
    return request.param


@pytest.fixture(scope="module")
def traced(recipe, build):
    source, compiler, flags = recipe
    program = build(PROGRAMS / source, "-g", *flags, compiler=compiler)
    return program, *gdb_hits(program)


@pytest.fixture(scope="module")
def true_chains(recipe, build):
    """Without optimization every call has a frame. gdb misses some tail calls that dtl finds."""
    source, compiler, _ = recipe
    level = "-Copt-level=0" if compiler == "rustc" else "-O0"
    _, hits = gdb_hits(build(PROGRAMS / source, "-g", level, compiler=compiler))
    return [[last_word(frame["name"] or "") for frame in hit] for hit in hits]


def test_every_frame_of_gdb_is_there_in_order_and_no_false_one(traced, true_chains):
    program, mappings, hits = traced
    assert len(hits) >= 3
    with Naming(lines=True) as naming:
        for hit, chain in zip(hits, true_chains, strict=True):
            stack = [frame for frame in naming.name_hit(mappings, hit) if frame.module]
            theirs = list(physical_frames(hit, lambda frame: frame["kind"] == "inlined"))
            del theirs[0][:-1]  # at a function's entry, dtl takes no call in it to have begun
            for group in physical_frames(stack, lambda frame: frame.kind is FrameKind.INLINED):
                frame = group[-1]
                if frame.kind is not FrameKind.TAIL_CALL or same_jump(frame, theirs[0][-1]):
                    compare(group, theirs.pop(0), program.name)
                elif frame.module == program.name:
                    assert last_word(frame.function) in chain, brief(stack)
            assert not theirs
        assert not naming.warnings


def same_jump(ours, theirs):
    """A jump through the GOT that the linker made direct is followed by a byte of padding."""
    return theirs["kind"] == "tail-call" and (theirs["pc"] - ours.address) % 4096 <= 1


def compare(ours, theirs, program):
    assert (ours[-1].kind is FrameKind.TAIL_CALL) == (theirs[-1]["kind"] == "tail-call")
    if theirs[-1]["kind"] == "tail-call":  # gdb shows only the innermost call at a jump
        ours = ours[:1]
    assert len(ours) == len(theirs)
    for frame, expected in zip(ours, theirs, strict=True):
        if frame.module == program or frame.kind is FrameKind.INLINED:  # libc has many aliases
            assert last_word(expected["name"]).endswith(last_word(frame.function))
        # gdb skips some rows of the line table, so only the lines of inlined calls are compared.
        if frame is not ours[0]:
            assert (frame.file.split("/")[-1], frame.line) == (expected["file"], expected["line"])


def test_the_same_tail_calls_are_found_without_debug_information(traced, tmp_path):
    program, mappings, hits = traced
    bare = tmp_path / program.name
    run("objcopy", "--strip-debug", program, bare)
    with Naming() as naming:
        assert naming.module(bare).dwarf_file is None
        for hit in hits:
            full = naming.name_hit(mappings, hit)
            without = naming.name_hit(mappings, hit, {str(program): bare})
            assert not_inlined(without) == not_inlined(full)


def test_a_stripped_file_has_the_same_frames_as_addresses(traced, tmp_path):
    program, mappings, hits = traced
    bare = tmp_path / program.name
    run("strip", program, "-o", bare)
    with Naming() as naming:
        for hit in hits:
            full = naming.name_hit(mappings, hit)
            without = naming.name_hit(mappings, hit, {str(program): bare})
            assert places(without) == places(full)


def not_inlined(stack):
    return [str(frame) for frame in stack if frame.kind is not FrameKind.INLINED]


def places(stack):
    return [(frame.kind, frame.address) for frame in stack if frame.kind is not FrameKind.INLINED]


@pytest.fixture(scope="module", params=["-gdwarf-4", "-gdwarf-5"])
def optimized(request, build):
    program = build(PROGRAMS / "calls.c", "-O2", request.param)
    return program, *gdb_hits(program)


EXPECTED = [
    ["tailer [tail call]", "parse_item [inlined]", "parse_list [inlined]", "top"],
    ["tailer [tail call]", "outer_tailer [tail call]"],
    ["inlined_tailer [inlined]", "holds_inlined_tailer [tail call]"],
    ["conditional [tail call]"],
    ["switcher [tail call]"],
    ["complain", "has_cold_part.cold"],
    ["complain", "has_cold_part.cold"],
    ["?", "fork_in_road [tail call]"],
    ["?", "through_pointer [tail call]"],
    ["sort [tail call]"],
    ["handler"],
    ["finish", "ends_in_a_call"],
]


def test_each_shape_of_call(optimized):
    program, mappings, hits = optimized
    with Naming() as naming:
        found = [brief(naming.name_hit(mappings, hit), program.name) for hit in hits]
    assert found == [["leaf", *middle, "main", "_start"] for middle in EXPECTED]


def test_rawstacks_shows_only_real_frames(optimized):
    program, mappings, hits = optimized
    with Naming(rawstacks=True) as naming:
        stack = naming.name_hit(mappings, hits[0])
    assert brief(stack, program.name) == ["leaf", "top", "main", "_start"]


def test_call_sites_give_tail_calls_where_only_a_debug_file_is_at_hand(optimized, tmp_path):
    program, mappings, hits = optimized
    run("objcopy", "--only-keep-debug", program, tmp_path / "anything")
    with Naming() as live:
        image = live.module(program).image
        raw = [live.raw_stack(mappings, hit) for hit in hits[:4]]
        expected = [live.symbolizer.stack(stack) for stack in raw]
    moved = image._replace(path="/nowhere/calls")
    with Naming(debugdir=(str(tmp_path),)) as report:
        assert not report.modules.of_image(moved).section(".text")
        for stack, frames in zip(raw, expected, strict=True):
            own = [x._replace(image=moved) for x in stack.locations if x.image == image]
            assert report.lines(*own) == [str(frame) for frame in frames if frame.image == image]
