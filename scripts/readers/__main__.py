"""What would pyelftools cost in place of each of dtl's own readers?

A run starts dtl with an empty cache, and ends once it has printed its first hit. Runs
with and without pyelftools alternate. A ratio is that of the medians of their CPU times, which
include the compiler's.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from readers.swap import READERS

STACK = "pid$target:libc:write:entry { ustack(); exit(0); }"
C = ("gcc -O2 -g", "hello.c", '#include <stdio.h>\nint main(void) { puts("hello"); }')
RUST = ("rustc -O -g", "hello.rs", 'fn main() { println!("hello"); }')
CPP = (
    "g++ -O2 -g",
    "hello.cc",
    "#include <iostream>\n#include <regex>\n"
    'int main() { std::cout << std::regex_replace("hallo", std::regex("a"), "e") << std::endl; }',
)
GO = (
    "go build",
    "hello.go",
    'package main\nimport ("net/http"; "os")\n'
    'func main() { http.Header{"Say": {"hello"}}.Write(os.Stdout) }',
)
RETURN = "pid$target:libLLVM*:LLVMInitializeX86TargetInfo:return { trace(probefunc); exit(0); }"
CASES = {  # a script; a command, or a program to build; the readers that have much to do
    "c": (STACK, C, list(READERS)),
    "rust": (STACK, RUST, ["entries", "lines"]),
    "c++": (STACK, CPP, ["entries", "lines"]),
    "go": (STACK.replace("libc:write", "a.out:syscall.write"), GO, ["entries", "lines"]),
    "python": (STACK, "/usr/bin/python3 -c 'print(1)'", ["frames"]),
    "llvm": (RETURN, f"{shutil.which('clang')} --version", ["symbols", "relocations"]),
}


def command_of(program, folder):
    if isinstance(program, str):
        return program
    compiler, name, text = program
    (folder / name).write_text(text)
    subprocess.run([*compiler.split(), "-o", "hello", name], cwd=folder, check=True)
    return str(folder / "hello")


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def cold_start(reader, script, command):
    """The CPU time and the output. With the reader "none", nothing is swapped."""
    with tempfile.TemporaryDirectory() as name:
        ledger, out = Path(name, "ledger"), Path(name, "out")
        arguments = ["-x", "lines", "-o", out, "-qn", script, "-c", command]
        environment = os.environ | {"DTL_CACHE_DIR": f"{name}/cache", "DEBUGINFOD_URLS": ""}
        before = cpu_seconds()
        subprocess.run(
            [sys.executable, "-m", "readers.swap", reader, ledger, *arguments],
            env=environment,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        spared = sum(map(float, ledger.read_text().split()))
        return cpu_seconds() - before - spared, out.read_text()


def ratios(readers, script, command, rounds):
    """By reader; for "none", the seconds that the ratios are relative to."""
    times, texts = {reader: [] for reader in ("none", *readers)}, set()
    for _ in range(rounds):
        for reader, taken in times.items():
            seconds, text = cold_start(reader, script, command)
            taken.append(seconds)
            texts.add(text)
    if len(texts) != 1 or not text.strip():
        sys.exit(f"the runs of {command} printed nothing, or differed: {texts}")
    ours = median(times["none"])
    return {reader: median(taken) / ours for reader, taken in times.items()} | {"none": ours}


def main():
    parser = argparse.ArgumentParser("scripts/bench-readers", description=__doc__)
    parser.add_argument("--readers", nargs="+", choices=READERS)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--command", help="in place of the cases, a program of yours that writes")
    chosen = parser.parse_args()
    cases = {case: CASES[case] for case in chosen.cases}
    if chosen.command:
        cases = {chosen.command: (STACK, chosen.command, list(READERS))}
    with tempfile.TemporaryDirectory() as folder:
        for case, (script, program, readers) in cases.items():
            command = command_of(program, Path(folder))
            found = ratios(chosen.readers or readers, script, command, chosen.rounds)
            print(f"{case}: {found.pop('none'):.2f} s with dtl's readers")
            for reader, ratio in found.items():
                print(f"  {reader:12} {ratio:5.2f}", flush=True)


if __name__ == "__main__":
    main()
