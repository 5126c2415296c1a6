"""The TypeScript compiler, from its start to its exit, as it compiles the rxjs library."""

import shlex
import shutil
import subprocess
import tempfile

from sampling.profile import profile
from tests.runtimes.versions import builds

BUILDS = builds("node", "node", shutil.which("node") or "/usr/bin/node")
PACKAGES = ("typescript@5.9", "rxjs@7.8")


def measure(node):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, *PACKAGES], check=True)
        flags = f"--outDir {folder}/out --strict --declaration --sourceMap --lib esnext,dom"
        flags += " --target es2017 --moduleResolution node"
        compiler = f"{folder}/node_modules/typescript/lib/tsc.js"
        source = f"{folder}/node_modules/rxjs/src/index.ts"
        return profile("-c", f"{shlex.quote(str(node))} {compiler} {flags} {source}")
