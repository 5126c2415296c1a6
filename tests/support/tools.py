"""Runs the toolchain's programs, whose answers dtl's are compared with.

A `prefix` such as "aarch64-linux-gnu-" selects a cross toolchain.
"""

import os
import re
import subprocess


def run(*command, **options):
    """The standard output of a command that must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def libc(prefix=""):
    return os.path.realpath(run(f"{prefix}gcc", "-print-file-name=libc.so.6").strip())


def build_id(path):
    return run("readelf", "-n", path).split("Build ID: ")[1].split()[0]


def symbols(path, *flags):
    """nm's {name: address}."""
    rows = (line.split() for line in run("nm", "--defined-only", *flags, path).splitlines())
    return {row[-1]: int(row[0], 16) for row in rows}


def instructions(path, *flags, prefix=""):
    """objdump's {address: text}, in order, for the code that the flags select."""
    listing = run(f"{prefix}objdump", "--no-show-raw-insn", *flags, path)
    return {int(at, 16): text for at, text in re.findall(r"(?m)^ +(\w+):\t(.*)", listing)}
