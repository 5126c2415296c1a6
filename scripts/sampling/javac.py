"""javac, compiling the HTTP client from the sources that come with the JDK."""

import shlex
import tempfile
import zipfile
from pathlib import Path

from sampling.profile import profile
from tests.runtimes.java.support import JAVAS

BUILDS = JAVAS
MODULE = "java.net.http"


def measure(java):
    home = java.resolve().parents[1]
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(home / "lib/src.zip") as archive:
        names = [name for name in archive.namelist() if name.startswith(f"{MODULE}/j")]
        archive.extractall(folder, names)
        files = Path(folder, "files")
        files.write_text("".join(f"{folder}/{name}\n" for name in names if name.endswith(".java")))
        flags = [
            "--patch-module",
            f"{MODULE}={folder}/{MODULE}",
            "-XDignore.symbol.file",
            "-d",
            f"{folder}/out",
        ]
        return profile("-c", shlex.join([str(home / "bin/javac"), *flags, f"@{files}"]))
