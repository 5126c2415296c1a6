"""Runs Java programs that note their stacks with Witness.java, and compares dtl's with those."""

import os
import re
import shlex
from pathlib import Path

from tests.runtimes.python.support import is_whole, stacks_in
from tests.runtimes.versions import builds
from tests.support.running import dtl
from tests.support.tools import run

HERE = Path(__file__).parent
JAVAS = builds("java", "java", "/usr/lib/jvm/java-17-openjdk-amd64/bin/java")
IS_HIT = "arg1 >> 32 == 0x6a617661"
BODY = "{ trace(arg1); jstack(1000); }"
AT_SYSCALL = f"syscall::lseek:entry /{IS_HIT} && progenyof($target)/ {BODY}"
AT_FUNCTION = f"pid$target:libc:lseek64:entry /{IS_HIT}/ {BODY}"
QUICK_START = ("-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-J-Xshare:auto")


class Java:
    """A JDK, with the programs of this folder built for it."""

    def __init__(self, path, folder):
        self.path, self.folder = path.resolve(), folder
        self.home = self.path.parents[1]
        release = (self.home / "release").read_text()
        self.version = int(re.search(r'JAVA_VERSION="(\d+)', release)[1])
        self.compile(folder, *HERE.glob("*.java"))
        includes = (f"-I{self.home}/include", f"-I{self.home}/include/linux")
        library = folder / "libnatives.so"
        run("gcc", "-O2", "-shared", "-fPIC", *includes, "-o", library, HERE / "natives.c")

    def compile(self, folder, *sources):
        flags = (*QUICK_START, "-encoding", "UTF-8", "-cp", self.folder, "-d", folder)
        run(self.home / "bin" / "javac", *flags, *sources)

    def words(self, *arguments):
        """Nothing here changes how the JVM runs code."""
        paths = (f"-Djava.library.path={self.folder}", "-cp", f"{self.folder}{os.pathsep}.")
        native = ["--enable-native-access=ALL-UNNAMED"] * (self.version >= 25)
        return list(map(str, (self.path, *paths, *native, *arguments)))

    def command(self, *arguments):
        return shlex.join(self.words(*arguments))


def trace(folder, command, script=AT_SYSCALL, *flags, prefix=()):
    """dtl's stacks and the program's own, each by the number of the hit."""
    output = folder / "out.json"
    arguments = ("-qn", script, "--format", "json", "-o", output, "-x", "rawstacks", *flags)
    result = dtl(*arguments, "-x", "bufsize=16m", "-c", command, prefix=prefix, cwd=folder)
    assert result.err == "", result.err
    return stacks_in(output), noted(folder)


def noted(folder):
    def frame(text):
        function, file, line = text.split(";")
        return [function, None if file == "null" else file, int(line) if int(line) >= 0 else None]

    rows = (line.split("\t") for line in (folder / "stacks.txt").read_text().splitlines())
    return {int(number): list(map(frame, frames)) for number, *frames in rows}


def java_frames(stack):
    return [[each["function"], each["file"], each["line"]] for each in stack if "runtime" in each]


def assert_same(ours, theirs):
    """A hit's innermost frames are those that make the system call, after the note was taken."""
    assert ours.keys() == theirs.keys() and ours
    for number, stack in ours.items():
        frames = java_frames(stack)
        inner = [function for function, *_ in frames[: -len(theirs[number])]]
        assert frames[len(inner) :] == theirs[number], stack
        seek = "java.io.RandomAccessFile.seek"
        assert inner in ([seek + "0", seek], ["Witness.seekInC"]), stack
        assert is_whole(stack), stack
