"""Every runtime whose frames dtl can walk."""

from __future__ import annotations

from dtl.runtimes.go import GO
from dtl.runtimes.hotspot import JAVA
from dtl.runtimes.python import PYTHON
from dtl.runtimes.v8 import V8
from dtl.unwind.runtime import Runtime

RUNTIMES: list[Runtime] = [PYTHON, JAVA, V8, GO]
"""A runtime's number in the kernel is its place here, counted from 1. It is never stored."""
