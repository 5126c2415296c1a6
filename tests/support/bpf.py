"""Loads dtl's C without a D script, for tests of the kernel layer and of the fixed C."""

from dtl.abi.linkage import Library, ProgramKind, Unit
from dtl.kernel import links, program
from dtl.kernel.compiler import compile_units
from dtl.kernel.control import Control, firing_library, in_nested_pid_namespace
from dtl.kernel.linker import Linker
from dtl.kernel.maps import Maps


class Bench:
    """Some C with its libraries, ready to load and attach. A context manager."""

    def __init__(self, text, *libraries, memory_bytes=4096):
        library = firing_library(memory_bytes, 1, editable=False, counting=False).join(
            Library((Unit("test", text),), constants={"memory_bytes": memory_bytes}), *libraries
        )
        self.maps = Maps()
        self.maps.declare(library.maps)
        self.control = Control(self.maps)
        self.linker = Linker(compile_units(library.units), self.maps, library.constants)
        self.warnings = []
        self._programs = []
        self._links = []
        if in_nested_pid_namespace():
            self.load("dtl_find_namespace").run()
        self.control.start()

    def load(self, entry, kind=ProgramKind.DIRECT, multi=True):
        multi = multi and links.has_uprobe_multi()
        self._programs.append(program.load(self.linker, entry, kind, multi=multi))
        return self._programs[-1]

    def attach(self, loaded, point):
        self._links += links.attach(loaded, point, self.warnings.append)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        links.detach(self._links)
        for loaded in self._programs:
            loaded.close()
        self.control.close()
        self.maps.close()
