"""Runs the command that follows it, which is dtl, as if the kernel had no sched_exit_tp."""

import runpy
import sys

from dtl.binary import btf

arguments_of = btf.tracepoint_arguments
btf.tracepoint_arguments = lambda name: None if name == "sched_exit_tp" else arguments_of(name)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
