"""Versions of V8 that dtl does not know, and objects that make no sense."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtl.binary.files import MALFORMED
from dtl.runtimes.v8 import deopts, positions
from dtl.runtimes.v8.layouts import TYPES, VERSIONS, WITNESSES
from tests.runtimes.node.support import ON_X86, at_hits, javascript_frames
from tests.runtimes.python.support import is_whole
from tests.support.running import dtl
from tests.support.tools import run

pytestmark = ON_X86

DAMAGE = """
#include <stddef.h>
#include <unistd.h>
typedef void *value;
int napi_get_cb_info(value, void *, size_t *, value *, value *, void **);
int napi_get_buffer_info(value, value, void *data, size_t *);
int napi_create_function(value, const char *, size_t, void *, void *, value *);
static long noise[512];

/* The plan: a number, what to write, and the offsets that lead there, ended by -1. */
static value hit_while_damaged(value env, void *info)
{
    value arguments[2];
    size_t count = 2;
    long *plan, object = 0, *place, kept;

    napi_get_cb_info(env, info, &count, arguments, NULL, NULL);
    napi_get_buffer_info(env, arguments[1], &plan, NULL);
    place = arguments[0];
    for (long *offset = plan + 2; *offset >= 0; offset++)
        place = (long *)((object = *place) - 1 + *offset);
    for (int n = 0; n < 512; n++)
        noise[n] = n % 2 ? (n + plan[0]) * 0x9e3779b97f4a7c15 : (long)&noise[n / 2] + 1;
    kept = *place;
    *(volatile long *)place = plan[1] == 2 ? object : plan[1] == 3 ? (long)noise + 1 : plan[1];
    ftruncate(999, plan[0]);
    *(volatile long *)place = kept;
    return NULL;
}
value napi_register_module_v1(value env, value exports)
{
    napi_create_function(env, "hit", 3, hit_while_damaged, NULL, &exports);
    return exports;
}
"""
DAMAGING = """
const vm = require('vm'), hit = require('./damage.node');
let number = 0;
function caller(path, value) {{
  const plan = Buffer.from(new BigInt64Array([++number, value, ...path, -1].map(BigInt)).buffer);
  const text = `(function victim(hit, plan) {{\\n hit(victim, plan); // ${{number}}\\n}})`;
  vm.runInThisContext(text, 'a name in parts ' + number)(hit, plan);
}}
const shared = [{o.function_shared}], script = [...shared, {o.shared_script}];
const scope = [...shared, {o.shared_name}], name = [...script, 16], source = [...script, 8];
const paths = [[0], shared, [...shared, 0], scope, [...scope, 0], [...scope, {o.scope_locals}]];
paths.push(script, [...script, 0], name, [...name, 0], [...name, 8], source, [...source, 8]);
for (const path of paths)
  for (const value of [1, 2, 3, 8, -1, -7, 2 ** 47 + 1]) caller(path, value);
"""


@pytest.mark.kernel
def test_damaged_objects_give_no_false_frame(node, build):
    (node.folder / "damage.node").write_bytes(build(DAMAGE, "-shared", "-fPIC").read_bytes())
    version = tuple(map(int, run(node.path, "-p", "process.versions.v8").split(".")[:2]))
    (node.folder / "stacks.json").touch()
    text = DAMAGING.format(o=VERSIONS[version].offsets)
    ours, _ = node.trace(text, "--single-threaded")
    assert len(ours) == 13 * 7
    seen = set()
    for number, stack in ours.items():
        victim, caller, *_ = javascript_frames(stack)
        for found, true in zip(victim, ("victim", f"a name in parts {number}", 2), strict=True):
            assert found in (true, None), (number, victim)
        assert caller == ("caller", str(node.folder / "app.js"), 7)
        assert stack[-1]["kind"] == "real"
        seen.add(victim.count(None))
    assert seen >= {1, 3}


OTHER = """
#include <unistd.h>
int _ZN2v88internal7Version6major_E = MAJOR, _ZN2v88internal7Version6minor_E = MINOR;
int v8dbg_HeapObjectTag = 1, v8dbg_TaggedSize = TAGGED;
int main(void) { return ftruncate(999, 0) + ftruncate(999, 1) + 2; }
"""
FITTING = "".join(
    [f"int v8dbg_{name} = 1;" for name in TYPES.values()]
    + [f"int v8dbg_{s} = {getattr(VERSIONS[11, 3].offsets, m)};" for m, s in WITNESSES.items()]
)


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("major", "minor", "tagged", "more", "named"),
    [
        (12, 9, 8, "", "V8 12.9, and dtl knows that of Node 18, 20, 22, 24 and 26"),
        (11, 3, 4, "", "V8 11.3 with compressed pointers"),
        (11, 3, 8, "", "a build of V8 11.3 whose objects have an unusual layout"),
        (11, 3, 8, FITTING, "a build of V8 11.3 whose built-ins dtl cannot find"),
    ],
    ids=["version", "compressed", "layout", "built-ins"],
)
def test_an_unknown_build_gives_native_frames_and_one_warning(
    build, major, minor, tagged, more, named
):
    flags = (f"-DMAJOR={major}", f"-DMINOR={minor}", f"-DTAGGED={tagged}")
    result = dtl(
        "-qn", at_hits(), "--format", "json", "-c", build(OTHER + more, "-rdynamic", *flags)
    )
    (warning,) = result.err.splitlines()
    assert named in warning
    records = [each for each in map(json.loads, result.lines) if each["type"] == "record"]
    assert len(records) == 2
    for record in records:
        stack = record["items"][1]["values"][0]["stack"]
        assert is_whole(stack) and stack[1]["function"] == "main"


@given(st.binary(max_size=80), st.binary(max_size=20), st.booleans(), st.integers(-2, 1 << 33))
def test_any_table_gives_an_answer_or_is_malformed(table, bytecode, choice, offset):
    readers = (
        lambda: positions.Positions(table, choice).at(offset).offset >= -1,
        lambda: (
            -1 <= positions.Spans(table, bytecode, bytes(range(6)) * 3).bytecode_at(offset) < 20
        ),
        lambda: len(positions.inlinings(table)) == len(table) // 16,
        lambda: len(deopts.calls(table, 4 * choice, choice)) <= len(table),
        lambda: len(deopts.frames(bytes(200), b"\x0e\0" + table, 0, VERSIONS[14, 6].deopt)) < 80,
    )
    for read in readers:
        try:
            is_sound = read()
        except MALFORMED:
            continue
        assert is_sound


@given(
    st.lists(
        st.tuples(st.text("aé𠮷", min_size=1), st.sampled_from(["\n", "\r", "\r\n", "\u2028"]))
    )
)
def test_lines_are_counted_in_utf16_units(lines):
    found, offset = positions.Lines("".join(text + end for text, end in lines)), 0
    for number, (text, end) in enumerate(lines, 1):
        units = len((text + end).encode("utf-16-le")) // 2
        assert {found.at(offset + n) for n in range(units)} == {number}
        offset += units
    assert found.at(offset + 1) is None and found.at(-1) is None
