"""All that dtl needs to show the frames of Toy (toy.c). docs/runtimes.md goes through it."""

from pathlib import Path

from dtl.abi.headers import Header
from dtl.abi.linkage import Library, Unit
from dtl.model.frames import RuntimeFrame
from dtl.model.values import decode
from dtl.unwind.runtime import Claim, Instance, Runtime, RuntimeFile, Traits

HOOK = (Path(__file__).parent / "hook.h").read_text()

_C = Header(HOOK)
_FILE = _C.struct("toy_file").codec("top_offset_address")
_INSTANCE = _C.struct("toy_instance").codec("heap")
_FUNCTION = _C.struct("toy_function").codec("serial", "first_line", "name", "file")


class Toy(Instance):
    def __init__(self, process, heap_address):
        self._process, self._heap_address = process, heap_address

    def data(self):
        heap = self._process.read(self._process.bias + self._heap_address, _INSTANCE.size)
        return heap if any(heap) else None

    def describe(self, code, check, description):
        serial, first_line, *texts = _FUNCTION.unpack(description)
        name, file = (decode(text.partition(b"\0")[0]) for text in texts)
        if serial != check:  # another thread changed it between the hook's two reads
            return None
        return lambda words: [RuntimeFrame("toy", name, file, first_line + words[0])]


def recognise(module):
    if b"\0toy_version\0" not in module.section_data(".dynstr"):  # far cheaper than its symbols
        return None

    def variable(name):
        return module.variables.named(name)[0].address

    version = int.from_bytes(module.read(variable("toy_version"), 8), "little")
    if version != 1:
        module.warn(f"{module.path} is Toy {version}, whose frames dtl cannot show")
        return None
    interpreter = module.functions.named("toy_eval")[0]
    return RuntimeFile(
        [Claim(interpreter.address, interpreter.address + interpreter.size)],
        _FILE.pack(variable("toy_top_offset")),
        lambda process: Toy(process, variable("toy_heap")),
    )


TOY = Runtime(
    "toy",
    Traits.NAMES | Traits.STEPS | Traits.GENERATES | Traits.CHAINED,
    Library((Unit("toy", HOOK),)),
    recognise,
)
