"""The ways to build a program, and the making of each build."""

import hashlib
import itertools
import os
import random
import shutil
from pathlib import Path
from typing import NamedTuple

from tests.matrix import random_programs
from tests.support import toolchains
from tests.support.tools import run

PROGRAMS = Path(__file__).parent / "programs"

# A build takes one value of each factor of its family, and these joined by "-" are its name.
_C_FACTORS = {
    "compiler": ("gcc", "clang"),
    "language": ("c", "cpp"),
    "level": ("O0", "O2", "O3", "lto"),
    "linker": ("bfd", "gold", "lld", "mold"),
    "layout": ("pie", "nopie", "static", "staticpie"),
    "names": ("dwarf", "symbols", "stripped"),
    "code": ("plain", "hardened", "thunks"),
    "rewriter": ("asis", "bolt", "inplace", "oldtext", "hugify"),
}
_GO_FACTORS = {
    "compiler": ("go",),
    "release": toolchains.GO_RELEASES,
    "language": ("pure", "cgo"),
    "linker": ("internal", "bfd", "lld"),
    "layout": ("pie", "nopie"),
    "names": ("dwarf", "stripped"),
}
_RUST_FACTORS = {
    "compiler": ("rust",),
    "mangling": ("legacy", "v0"),
    "level": ("O0", "O3", "lto"),
    "linker": ("bfd", "lld"),
    "names": ("dwarf", "symbols", "stripped"),
}
FAMILIES = (_C_FACTORS, _GO_FACTORS, _RUST_FACTORS)

# The toolchains themselves cannot make a working program with all the values of one of these.
IMPOSSIBLE = {
    ("gcc", "lto", "lld"): "lld cannot load gcc's LTO plugin",
    ("gold", "staticpie"): "gold has no static PIE",
    ("staticpie", "hugify"): "BOLT's output crashes",
    ("gold", "static", "bolt"): "BOLT's output crashes",
    ("static", "hugify"): "BOLT's output crashes",
    ("lld", "static", "bolt"): "BOLT's output crashes",
    ("static", "oldtext"): "BOLT cannot disassemble all of libc",
    ("staticpie", "oldtext"): "BOLT cannot disassemble all of libc",
    ("mold", "oldtext"): "BOLT's output crashes",
    ("mold", "cpp", "bolt"): "BOLT's output crashes",
    ("mold", "cpp", "hugify"): "BOLT's output crashes",
}

_C_FLAGS = {
    "O0": ["-O0"],
    "O2": ["-O2"],
    "O3": ["-O3"],
    "lto": ["-O2", "-flto"],
    "pie": ["-fPIE", "-pie"],
    "nopie": ["-fno-PIE", "-no-pie"],
    "static": ["-static"],
    "staticpie": ["-fPIE", "-static-pie"],
    "dwarf": ["-g"],
    "hardened": ["-fstack-protector-strong", "-fcf-protection", "-fno-plt", "-Wl,-z,now"],
    "bolt": ["-Wl,--emit-relocs"],
    "oldtext": ["-Wl,--emit-relocs"],
    "hugify": ["-Wl,--emit-relocs"],
}
_THUNKS = {"gcc": ["-mfunction-return=thunk", "-mindirect-branch=thunk"], "clang": ["-mretpoline"]}
_BOLT_MODES = {
    "bolt": ["-reorder-functions=hfsort"],
    "inplace": [],  # Without relocations, a function's hot part stays where it was.
    "oldtext": ["-reorder-functions=hfsort", "-use-old-text"],
    "hugify": ["-reorder-functions=hfsort", "-hugify"],
}
_BOLT_FLAGS = [
    "-reorder-blocks=ext-tsp",
    "-split-functions",
    "-split-all-cold",
    "-split-eh",
]


class Build(NamedTuple):
    values: tuple[str, ...]

    def __str__(self):
        return "-".join(self.values)

    def has(self, *values):
        return set(values) <= set(self.values)

    @property
    def is_rewritten(self):
        return any(map(self.has, _BOLT_MODES))

    def one_of(self, values):
        return next(value for value in self.values if value in values)


class Program(NamedTuple):
    build: Build
    path: Path
    unstripped: Path  # the same code at the same addresses, with its symbols


def every_build(factors=None):
    for family in [factors] if factors else FAMILIES:
        for values in itertools.product(*family.values()):
            if not any(Build(values).has(*clash) for clash in IMPOSSIBLE):
                yield Build(values)


def pairs(build):
    return set(itertools.combinations(build.values, 2))


def covering_builds():
    """A few builds in which every two values that can meet in a family do."""
    for family in FAMILIES:
        candidates = {build: pairs(build) for build in every_build(family)}
        order = list(candidates)
        random.Random(0).shuffle(order)
        missing, chosen = set().union(*candidates.values()), []
        while missing:
            chosen.append(max(order, key=lambda build: len(candidates[build] & missing)))
            missing -= candidates[chosen[-1]]
        yield from sorted(chosen, key=list(candidates).index)


def named(name):
    return next(build for build in every_build() if str(build) == name)


def make(build, store, seed=0, sources=None):
    """Build the program in a folder under `store`, unless an earlier run has."""
    sources = sources or _sources(build, seed)
    recipe = repr(
        (sources, Path(__file__).read_text().partition("\n_C_FLAGS")[2], _installed(build))
    )
    folder = store / f"{build}.{hashlib.sha1(recipe.encode()).hexdigest()[:8]}"
    program = Program(build, folder / "program", folder / "unstripped")
    if program.path.exists():
        return program
    for outdated in store.glob(f"{build}.*"):
        shutil.rmtree(outdated)
    folder.mkdir(parents=True)
    for name, text in sources.items():
        (folder / name).write_text(text)
    compile_ = (
        _compile_go if build.has("go") else _compile_rust if build.has("rust") else _compile_c
    )
    compile_(build, [folder / name for name in sources], program.unstripped)
    finished = folder / "finished"
    if build.has("stripped"):
        # GNU strip breaks what BOLT's -hugify makes of mold's output.
        strip = "llvm-strip" if build.has("mold", "hugify") else "strip"
        run(strip, "-o", finished, program.unstripped)
    else:
        os.link(program.unstripped, finished)
    assert run(finished, timeout=60).endswith("end\n"), "the program does not work"
    finished.rename(program.path)
    return program


def _sources(build, seed):
    if build.has("go") or build.has("rust"):
        names = ["program.rs"] if build.has("rust") else ["main.go", f"{build.values[2]}.go"]
        return {name: (PROGRAMS / name).read_text() for name in names}
    text = random_programs.generate(f"{build} {seed}", cplusplus=build.has("cpp"))
    return {"program.cc" if build.has("cpp") else "program.c": text}


def _installed(build):
    """When each tool was installed, so that an upgrade makes the build anew."""
    tools = ["gcc", "clang", "ld.bfd", "ld.lld", "mold", toolchains.BOLT]
    if build.has("go"):
        tools.append(toolchains.go(build.one_of(toolchains.GO_RELEASES)))
    version = run("rustc", "--version") if build.has("rust") else ""
    return version, [os.stat(shutil.which(tool)).st_mtime for tool in tools]


def _compile_c(build, sources, output):
    compiler = build.values[0]
    flags = [flag for value in build.values for flag in _C_FLAGS.get(value, [])]
    flags += _THUNKS[compiler] * build.has("thunks")
    flags.append(f"-fuse-ld={build.one_of(_C_FACTORS['linker'])}")
    command = {"gcc": "g++", "clang": "clang++"}[compiler] if build.has("cpp") else compiler
    linked = output if build.has("asis") else output.with_name("linked")
    run(command, "-w", "-pthread", *flags, *sources, "-o", linked)
    if linked != output:
        _optimize_with_bolt(build, linked, output)


def _optimize_with_bolt(build, linked, output):
    profile = output.with_name("profile")
    profile.write_text(_profile(linked))
    flags = ["-update-debug-sections"] * build.has("dwarf") + _BOLT_MODES[build.one_of(_BOLT_MODES)]
    flags += ["-use-gnu-stack"] * build.has("stripped")  # Or strip loses the new segment.
    run(toolchains.BOLT, linked, f"-data={profile}", *_BOLT_FLAGS, *flags, "-o", output)


def _profile(path):
    """Made-up samples in the program's own functions, so that BOLT moves them and splits them.

    BOLT cannot instrument static programs, and sampling for real needs hardware counters.
    """
    chance, lines = random.Random(0), ["no_lbr"]
    for row in map(str.split, run("nm", "--defined-only", "-S", path).splitlines()):
        if len(row) == 4 and row[2] in "TtWw" and "own_" in row[3]:
            name = f"{row[3]}/1" if row[2] == "t" else row[3]  # BOLT numbers local symbols.
            offsets = [0, *(chance.randrange(int(row[1], 16)) for _ in range(3))]
            lines += [f"1 {name} {offset:x} {chance.randint(1, 999)}" for offset in offsets]
    return "\n".join(lines) + "\n"


def _compile_go(build, sources, output):
    linker = build.one_of(_GO_FACTORS["linker"])
    link = f"-linkmode=external -extldflags=-fuse-ld={linker}"
    flags = [f"-ldflags={'-linkmode=internal' if linker == 'internal' else link}"]
    flags.append(f"-buildmode={'pie' if build.has('pie') else 'exe'}")
    cgo = build.has("cgo") or linker != "internal"
    release = build.one_of(toolchains.GO_RELEASES)
    toolchains.go_build(release, sources[1], output, *flags, sources[0], cgo=cgo)


def _compile_rust(build, sources, output):
    settings = [
        f"symbol-mangling-version={build.one_of(_RUST_FACTORS['mangling'])}",
        f"opt-level={0 if build.has('O0') else 3}",
        f"lto={'fat' if build.has('lto') else 'off'}",
        f"link-arg=-fuse-ld={build.one_of(_RUST_FACTORS['linker'])}",
        "debuginfo=2" if build.has("dwarf") else "strip=debuginfo",
        "overflow-checks=off",
    ]
    flags = ["--edition=2021", "-Awarnings", "-Zunstable-options", *(f"-C{s}" for s in settings)]
    # Asking for the legacy mangling by name is an unstable option, which this variable allows.
    run("rustc", *flags, *sources, "-o", output, env=os.environ | {"RUSTC_BOOTSTRAP": "1"})
