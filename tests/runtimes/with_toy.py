"""Runs the command that follows it, which is dtl, with Toy among the runtimes."""

import runpy
import sys

from toy import TOY

from dtl.runtimes.registry import RUNTIMES

RUNTIMES.append(TOY)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
