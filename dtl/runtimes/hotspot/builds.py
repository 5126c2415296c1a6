"""Works out which build of HotSpot a file holds."""

from __future__ import annotations

import re
from functools import partial

from dtl.binary.module import Module
from dtl.runtimes.hotspot.layouts import VERSIONS
from dtl.runtimes.hotspot.machine import Machine
from dtl.unwind.runtime import PART_INTERPRETER, Claim, RuntimeFile

# As in "OpenJDK 64-Bit Server VM (17.0.15+6) for linux-amd64 JRE (17.0.15+6), built on ...".
_RELEASE = re.compile(rb" JRE \(((\d{1,4})[!-(*-~]{0,80})\)")
_STARTING = PART_INTERPRETER + 1


def examine(module: Module) -> RuntimeFile | None:
    starters = module.functions.named("JNI_CreateJavaVM")
    if not starters or not module.variables.named("gHotSpotVMStructs"):
        return None  # it only mentions HotSpot, as a debugger does
    release = _RELEASE.search(module.section_data(".rodata"))
    if not release:
        what = "a HotSpot that does not state its version"
    elif int(release[2]) not in VERSIONS:
        known = f"{', '.join(map(str, VERSIONS[:-1]))} and {VERSIONS[-1]}"
        what = f"Java {release[1].decode()}, and dtl knows {known}"
    elif module.machine != "x86_64":
        what = f"Java {release[1].decode()} for {module.machine}, and dtl knows it for x86_64"
    else:
        # All Java runs in generated code. This claim only tells Python early of a JVM that starts.
        claim = Claim(starters[0].address, starters[0].address + starters[0].size, _STARTING)
        return RuntimeFile([claim], attach=partial(Machine, module, int(release[2])))
    module.warn(f"{module.path} is {what}, so its stacks have only native frames")
    return None
