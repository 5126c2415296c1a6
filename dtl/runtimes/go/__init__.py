"""Go's frames are native, but its runtime moves between stacks in ways that no rule describes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from dtl.abi.headers import header
from dtl.abi.linkage import Library, header_unit
from dtl.unwind.runtime import Claim, Runtime, RuntimeFile, Traits

if TYPE_CHECKING:
    from dtl.binary.module import Module

_FORMAT = 1
_MEMBERS = (
    *("g.m", "g.stack.lo", "g.stack.hi", "g.sched.sp", "g.sched.pc", "g.sched.lr", "g.sched.bp"),
    *("m.g0", "m.curg"),
)
_PARTS = {
    "runtime.schedule": "GO_SCHEDULER",
    "runtime.execute": "GO_SCHEDULER",
    "runtime.mcall": "GO_LEAVING",
    "runtime.morestack": "GO_LEAVING",
    "runtime.systemstack": "GO_SYSTEMSTACK",
    "runtime.asmcgocall": "GO_CALLING_C",
    "runtime.cgocallback": "GO_CALLED_BY_C",
    "runtime.clone": "GO_CLONE",
}
_WORD = 8
_X86_SAVES_G = re.compile(rb"\x48\x89\x7c\x24(.)", re.DOTALL)  # mov %rdi, N(%rsp)


def _recognise(module: Module) -> RuntimeFile | None:
    from dtl.binary.go_module import is_go

    if not is_go(module.elf):
        return None
    from dtl.binary.go_runtime import GoTls, find_go_runtime

    runtime = find_go_runtime(module)
    if runtime is None:
        return None

    def build() -> bytes:
        return json.dumps(list(_claims(module))).encode()

    found = json.loads(module.cached("go-switches", f"{module.key}-{_FORMAT}", build))
    claims, tls = [Claim(*each) for each in found], runtime.tls or GoTls()
    names = ("tls_offset", "tls_slot", *(member.replace(".", "_") for member in _MEMBERS))
    codec = header("go_hook.h").struct("go_file").codec(*names, "saved_g_at", "saved_depth_at")
    offsets = (*map(runtime.offset, _MEMBERS), *_saved_by_asmcgocall(module, claims))
    return RuntimeFile(claims, codec.pack(tls.offset % (1 << 64), tls.slot, *offsets))


def _claims(module: Module) -> Iterator[Claim]:
    from dtl.binary.pclntab import find_pclntab
    from dtl.unwind.golang import WRITES_SP

    c, table, wanted = header("go_hook.h"), find_pclntab(module.elf), dict(_PARTS)
    for symbol, flags, runs in table.frame_sizes() if table else ():
        part, start = wanted.get(symbol.name), symbol.address
        if part == "GO_SCHEDULER":
            yield Claim(start, start + symbol.size, c[part])
        elif part and flags & WRITES_SP:  # a wrapper of the same name does not
            yield Claim(start, start + 1, c["GO_UNSWITCHED"], steps=True)
            first = start + 1
            for end, size in runs:
                if size // _WORD >= c["GO_SIZES"]:
                    raise ValueError(f"{symbol.name} has an unexpected frame")
                if first < start + end:
                    yield Claim(first, start + end, c[part] + size // _WORD, steps=True)
                    first = start + end
        else:
            continue
        del wanted[symbol.name]
        if not wanted:  # the runtime comes first, so most of the table is never read
            return


def _saved_by_asmcgocall(module: Module, claims: list[Claim]) -> tuple[int, int]:
    """Where it keeps the goroutine and the depth of its stack, from the stack pointer."""
    if module.machine == "aarch64":
        return 0, _WORD
    c = header("go_hook.h")
    own = (each for each in claims if each.part & -c["GO_SIZES"] == c["GO_CALLING_C"])
    code = b"".join(module.read(each.start, each.end - each.start) for each in own)
    if not code:
        return 0, 0
    # The places differ between releases, so they are taken from the code.
    found = _X86_SAVES_G.search(code)
    if found is None or found[1][0] < _WORD:
        raise ValueError("runtime.asmcgocall is not as dtl knows it")
    return found[1][0], found[1][0] - _WORD


GO = Runtime("go", Traits.STEPS, Library((header_unit("go_hook.h"),)), _recognise)
