"""The search for copied breakpoints finds each that was planted, and nothing else."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl.binary.breakpoints import BREAKPOINTS, Breakpoints, Proof, Region
from tests.pid.support import context_of
from tests.support.tools import instructions, libc

BASE = 0x7000_0000_0000


class Library:
    """A stretch of a real libc, with the instructions that objdump finds in it."""

    def __init__(self, module, prefix):
        self.module, self.trap = module, BREAKPOINTS[module.machine]
        first = module.functions.named("qsort")[0].address
        self.functions = [f for f in module.functions if first <= f.address < first + 20_000]
        self.start, self.end = first, self.functions[-1].end
        span = (f"--start-address={self.start}", f"--stop-address={self.end}")
        listed = instructions(module.path, "-d", *span, prefix=prefix)
        self.instructions = [a for a in listed if module.functions.covering(a)]

    def planted(self, sites, start, end):
        code = bytearray(self.module.read(start, end - start))
        for site in sites:
            if start <= site < end:
                code[site - start : site - start + len(self.trap)] = self.trap
        return code


def sweep(module, sites, memory, proof=Proof.CODE):
    breakpoints = Breakpoints()
    breakpoints.add(module, sites)
    region = Region(lambda at, n: bytes(memory[at - BASE :][:n]), BASE, BASE + len(memory))
    for copy in breakpoints.search(region, region.start, region.end, proof):
        memory[copy.at - BASE : copy.at - BASE + len(copy.original)] = copy.original
    return memory


@pytest.fixture(scope="module", params=["", "aarch64-linux-gnu-"], ids=["native", "aarch64"])
def library(request):
    with context_of() as (context, _):
        yield Library(context.modules.of_path(libc(request.param)), request.param)


@pytest.mark.parametrize("share", [0.01, 0.2, 0.6])
def test_a_whole_copy_becomes_the_files_again(library, share):
    sites = random.Random(share).sample(
        library.instructions, int(share * len(library.instructions))
    )
    memory = library.planted(sites, library.start, library.end)
    assert sweep(library.module, sites, memory) == library.planted((), library.start, library.end)


@given(seed=st.integers(0, 1 << 32), filler=st.sampled_from(["noise", "traps", "zeros"]))
def test_one_function_among_other_bytes(library, seed, filler):
    chance = random.Random(seed)
    function = chance.choice([f for f in library.functions if f.size >= 64])
    sites = [f.address for f in library.functions]
    sites += chance.sample(library.instructions, 50)
    fill = {"noise": chance.randbytes(600), "traps": library.trap * 600, "zeros": bytes(600)}[
        filler
    ]
    before, after = fill[: 4 * chance.randrange(40)], fill[300:]
    copy, clean = (library.planted(each, function.address, function.end) for each in (sites, ()))
    assert sweep(library.module, sites, bytearray(before + copy + after)) == before + clean + after


@given(seed=st.integers(0, 1 << 32), proof=st.sampled_from([Proof.CODE, Proof.DATA]))
def test_code_without_dtls_breakpoints_is_not_changed(library, seed, proof):
    """As a JIT compiler leaves it: functions, with traps between them and where dtl has none."""
    chance = random.Random(seed)
    sites = {f.address for f in library.functions} | set(library.instructions[::97])
    # A probed function of one instruction looks just like the padding before its neighbour.
    sites -= {f.address for f in library.functions if f.size == len(library.trap)}

    def sides(address):
        read = library.module.read
        return {("before", read(address - 8, 8)), ("after", read(address + len(library.trap), 8))}

    # A trap amid the same code as one of dtl's, in a twin function, cannot be told from it.
    taken = set().union(*map(sides, sites))
    others = {each for each in chance.sample(library.instructions, 100) if not sides(each) & taken}
    memory = bytearray()
    for function in chance.sample(library.functions, 5):
        memory += library.trap * chance.randrange(40)
        memory += library.planted(others, function.address, function.end)
    assert sweep(library.module, sites, bytearray(memory), proof) == memory


@pytest.mark.parametrize(
    ("nop", "call"),
    [("0f1f440000", "e812345678"), ("662e0f1f840000000000", "488d642480e812345678")],
)
def test_a_nop_that_the_kernel_has_turned_into_a_call(build, nop, call):
    listed = ",".join(map(str, bytes.fromhex(nop)))
    source = f"""long f(long x) {{
        x = x * 0x12345677 + 0x7654321;
        __asm__ volatile(".byte {listed}" : "+r"(x));
        return x * 0x31415927 ^ 0x27182819; }}"""
    with context_of() as (context, _):
        module = context.modules.of_path(str(build(source, "-O2", "-shared")))
        (function,) = module.functions.named("f")
        code = module.read(function.address, function.size)
        at = code.index(bytes.fromhex(nop))
        memory = bytearray(b"\xcc" + code[1:].replace(bytes.fromhex(nop), bytes.fromhex(call)))
        swept = sweep(module, [function.address, function.address + at], memory)
    # What is left of the call is the nop's operand.
    assert swept[: at + 5] == code[: at + 5]
    assert swept[at + len(nop) // 2 :] == code[at + len(nop) // 2 :]
