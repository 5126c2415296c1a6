"""What the package's build adds to the source: the man page, and dtl/prebuilt."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parents[1]


class BuildHook(BuildHookInterface):
    def initialize(self, version, build_data):
        self._folder = TemporaryDirectory()
        folder = Path(self._folder.name)
        (page := folder / "dtl.1").write_text(
            runpy.run_path(ROOT / "scripts/man_page.py")["page"]()
        )
        build_data["shared_data"][str(page)] = "share/man/man1/dtl.1"
        prebuilt = ROOT / "dtl/prebuilt" if version == "editable" else folder / "prebuilt"
        command = [sys.executable, "-B", "-m", "dtl.tools.prebuild", prebuilt]
        environment = {**os.environ, "DTL_CACHE_DIR": str(folder / "cache")}
        # Where dtl cannot run, as on another system, the package does without.
        subprocess.run(command, cwd=ROOT, env=environment, check=False)
        if version != "editable" and prebuilt.exists():
            build_data["force_include"][str(prebuilt)] = "dtl/prebuilt"

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()
