import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl.base.errors import DtlError
from dtl.binary import btf
from dtl.binary.kallsyms import KernelSymbols
from dtl.binary.symtab import Function
from dtl.lang import types
from dtl.providers.kernel_types import kernel_type

SOURCE = """
typedef const volatile unsigned long word;
struct sample {
    char first;
    union { int either; struct { short low, high; }; };
    unsigned three : 3, five : 5;
    word last[2];
} sample;
enum colour { RED, BLUE = 70000 } colour;
"""

KALLSYMS = b"""ffffffff81000000 T _stext
ffffffff81000000 T first
ffffffffc0001000 t driver\t[disk]
ffffffff81000100 t second
ffffffff81000200 T _etext
ffffffff82000000 D variable
"""


@pytest.fixture(scope="module")
def image(build):
    program = build(SOURCE, "--target=bpf", "-g", "-c", compiler="clang")
    section = program.with_name("btf")
    subprocess.run(["llvm-objcopy", f"--dump-section=.BTF={section}", program], check=True)
    return section.read_bytes()


def test_members_and_enumerators_are_where_the_compiler_put_them(image):
    for parsed in (btf.Btf(image), btf.Btf(image, btf.Btf(image).index)):
        members = parsed.members(parsed.find("sample", btf.Kind.STRUCT))
        assert {member.name: (member.bit_offset, member.bits) for member in members} == {
            "first": (0, 0),
            "either": (32, 0),
            "low": (32, 0),
            "high": (48, 0),
            "three": (64, 3),
            "five": (67, 5),
            "last": (128, 0),
        }
        assert parsed.enumerators(parsed.find("colour", btf.Kind.ENUM)) == {"RED": 0, "BLUE": 70000}
        assert parsed.find("sample", btf.Kind.UNION) is None


@given(st.data())
def test_a_truncated_image_is_an_error(image, data):
    with pytest.raises(DtlError, match="BTF cannot be read"):
        btf.Btf(image[: data.draw(st.integers(0, len(image) - 1))])


@pytest.mark.kernel
def test_the_running_kernels_layouts_equal_bpftools():
    dump = subprocess.check_output(["bpftool", "btf", "dump", "file", btf.PATH], text=True)
    for name in ("task_struct", "signal_struct", "pid"):
        size, body = re.search(rf"STRUCT '{name}' size=(\d+).*\n((?:\t.*\n)+)", dump).groups()
        assert btf.struct_size(name) == kernel_type(f"struct {name}").size == int(size)
        for member, bits in re.findall(r"'(\w+)' type_id=\d+ bits_offset=(\d+)", body):
            assert btf.member_offset(name, member) == int(bits) // 8
    assert btf.member_offset("task_struct", "no_such_member") is None
    assert btf.struct_size("no_such_struct") is None
    assert btf.tracepoint_arguments("sys_exit") == 2
    assert btf.tracepoint_arguments("no_such_tracepoint") is None


@pytest.mark.kernel
def test_kernel_types_as_d_types():
    task = kernel_type("struct task_struct")
    assert task.member("real_parent").type.target is task
    assert task.member("comm").type == types.Array(types.CHAR, 16)
    assert task.member("pid").type == types.PID
    assert dict(kernel_type("enum pid_type").enumerators)["PIDTYPE_SID"] == 3
    assert kernel_type("union task_struct") is kernel_type("task_struct") is None


def test_kallsyms():
    symbols = KernelSymbols(KALLSYMS)
    assert symbols.covering(0xFFFFFFFF810000FF) == Function(0xFFFFFFFF81000000, 0x100, "first")
    assert symbols.covering(0xFFFFFFFF81000100).name == "second"
    assert symbols.covering(0xFFFFFFFFC0001010).name == "driver"
    assert symbols.module_at(0xFFFFFFFFC0001010) == "disk"
    assert symbols.module_at(0xFFFFFFFF81000100) == "vmlinux"
    for outside in (0x1000, 0xFFFFFFFF81000208, 0xFFFFFFFF82000000, 0xFFFFFFFFD0000000):
        assert symbols.covering(outside) is None
    assert symbols.address_of("variable") == 0xFFFFFFFF82000000
    assert symbols.address_of("driver") == 0xFFFFFFFFC0001000
    assert symbols.address_of("disk") is None
