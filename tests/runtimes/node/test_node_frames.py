"""At a probe, jstack() has the frames and lines of V8's own stack trace."""

import json
import shlex

import pytest

from tests.runtimes.node.graphs import random_program
from tests.runtimes.node.support import ON_X86, assert_same, at_hits, comparable, javascript_frames
from tests.runtimes.python.support import functions, is_whole, noted, stacks_in
from tests.support.running import OWN_PID_NAMESPACE, Tracer, dtl, only_child

pytestmark = [pytest.mark.kernel, ON_X86]

HEAD = "const witness = require('./witness.js'), hit = witness.hit;\n"
COLD_AND_HOT = (
    "rounds(1, true); for (const n of [20, 200, 2000]) rounds(n, false), rounds(1, true);"
)
EAGER = ("--no-concurrent-recompilation", "--no-concurrent-osr")
TIERS = {
    "default": (),
    "baseline": ("--always-sparkplug", "--max-optimized-bytecode-size=0"),
    "turbofan": EAGER,
}


def has_inlined(stacks):
    return any(
        frame["kind"] == "inlined" and frame["file"].endswith("app.js")
        for stack in stacks.values()
        for frame in stack
    )


@pytest.mark.parametrize(("seed", "tier"), list(enumerate(["default", "baseline", "turbofan"])))
def test_random_call_graphs_cold_and_hot(node, seed, tier):
    ours, theirs = node.trace(random_program(seed) + COLD_AND_HOT, *TIERS[tier])
    assert_same(ours, theirs)
    assert has_inlined(ours) or tier != "turbofan"


DEOPTIMIZED = """
for (const f of FUNCTIONS) %PrepareFunctionForOptimization(f);
witness.before = () => {
  for (const f of FUNCTIONS) %DeoptimizeFunction(f);
};
for (const optimize of OPTIMIZERS) {
  for (const f of FUNCTIONS) %PrepareFunctionForOptimization(f);
  rounds(5, false);
  for (const f of FUNCTIONS) optimize(f);
  rounds(1, true);
}
"""


def test_code_that_is_deoptimized_in_mid_call_keeps_its_lines(node):
    optimizers = "[(f) => %OptimizeFunctionOnNextCall(f), (f) => %OptimizeMaglevOnNextCall(f)]"
    text = random_program(3) + DEOPTIMIZED.replace("OPTIMIZERS", optimizers)
    ours, theirs = node.trace(text, "--allow-natives-syntax")
    assert_same(ours, theirs)
    assert has_inlined(ours)


def test_objects_and_code_that_move_between_hits(node):
    text = random_program(4, size=12) + "witness.before = gc;" + COLD_AND_HOT
    flags = ("--expose-gc", "--compact-on-every-full-gc", "--stress-compaction", *EAGER)
    assert_same(*node.trace(text, *flags))


ORDER = """
const addon = require('./addon.node');
function inner() {
  hit();
}
function outer() {
  [1].forEach(() => addon(inner));
}
outer();
"""


def test_native_frames_lie_between_those_that_they_join(node):
    probe = "pid$target:libc:ftruncate64:entry"
    ours, theirs = node.trace(HEAD + ORDER, script=at_hits(probe=probe))
    assert_same(ours, theirs)
    wanted = ["noteHit", "inner", "through_addon", "forEach", "outer", "__libc_start_main"]
    assert [name for name in functions(ours[1]) if name in wanted] == wanted
    assert not [name for name in functions(ours[1]) if "InterpreterEntry" in (name or "")]


def test_ustack_names_compiled_code_and_leaves_the_interpreter_native(node):
    text = HEAD + ORDER.replace("outer();", "%CompileBaseline(inner);\nouter();")
    text = text.replace("%Compile", "%PrepareFunctionForOptimization(inner); %Compile")
    ours, theirs = node.trace(text, "--allow-natives-syntax", script=at_hits("ustack(1000)"))
    assert javascript_frames(ours[1]) == [tuple(theirs[1][0])]
    assert is_whole(ours[1]) and "through_addon" in functions(ours[1])


SCRIPTS = r"""
import { createRequire } from 'module';
import vm from 'vm';
import { Worker } from 'worker_threads';
globalThis.require = createRequire(import.meta.url);
const hit = (globalThis.hit = require('./witness.js').hit);

const locals = (count) => Array.from({ length: count }, (_, n) => `v${n}`).join();
for (const names of [locals(74), locals(75)])
  vm.runInThisContext(`(function many() { let ${names};\n hit(); () => [${names}] })()`, 'm.js');
const long = 'a long name in ' + ['several', 'parts ☃'].reduce((all, part) => all + part) + '.js';
vm.runInThisContext(`\n\nhit();`, { filename: long, lineOffset: 40 });
vm.runInThisContext(`...\n\nhit(); // a slice of another string`.slice(3), long.slice(2));
vm.runInThisContext('\n'.repeat(200000) + 'hit();', 'long.js');
(0, eval)('\nhit();\n//# sourceURL=named.js');

// Each script is freed, and the next can get its place. Each worker numbers its scripts alike.
for (let n = 0; n < 20; n++, gc())
  vm.runInThisContext(`(function f${n % 3}() {${'\n'.repeat(n % 2)} hit(); })()`, `s${n % 5}.js`);
for (const n of [1, 2, 3]) {
  const text = `(function w${n}() {${'\n'.repeat(n)} require('./witness.js').hit(); })()`;
  await new Promise((done) => new Worker(text, { eval: true }).on('exit', done));
}
await null;
hit();
process.kill(process.pid, 'SIGKILL');
"""


def test_scripts_of_every_origin_in_a_process_that_dies_at_once(node):
    ours, theirs = node.trace(SCRIPTS, "--expose-gc", name="app.mjs")
    assert len(ours) == 30
    assert_same(ours, theirs)


def test_a_source_too_large_for_the_kernel_to_copy(node):
    wait = "setInterval(() => require('fs').statSync('out.json').size && process.exit(), 9)"
    assert_same(*node.trace(HEAD + "// 𠮷\n" * 400_000 + "hit();" + wait))


WAITING = """
function serve() {
  hit();
}
console.log('ready');
require('readline').createInterface(process.stdin).on('line', serve);
"""


def test_a_running_process_in_a_container(node, spawn):
    """Its program is at a path that only it can see, and its pid there is 1."""
    (inside := node.folder / "inside").mkdir()
    _, *arguments = node.command(HEAD + WAITING, "--always-sparkplug")
    prefix = node.path.resolve().parents[1]
    enter = f"mount --bind {prefix} {inside} && exec {inside}/bin/node {shlex.join(arguments)}"
    unshare = spawn(*OWN_PID_NAMESPACE, "sh", "-c", enter, cwd=node.folder)
    unshare.stdout.readline()
    pid = only_child(unshare)
    with Tracer("-n", at_hits(), "--format", "json", "-o", node.output, "-p", pid) as tracer:
        unshare.communicate("\n" * 3)
        tracer.finish()
    assert_same(stacks_in(node.output), noted(node.folder))


UNTIL_KNOWN = """
function work() {
  hit();
  const seen = require('fs').readFileSync('out.json', 'utf8').split('"function":"work"').length;
  if (seen < 5) setTimeout(work, 50);
}
work();
"""


def test_processes_that_dtl_was_not_told_of(node):
    """Hits before the file has been recognised may have gaps. A later process has none at all."""
    first = node.command(HEAD + UNTIL_KNOWN, "--always-sparkplug")
    text = HEAD + "witness.number = 1e5;\n(function brief() { hit(); })();"
    second = node.command(text, "--always-sparkplug", name="brief.js")
    script = f"""
        "$@" >dtl.log 2>&1 & tracer=$!
        until grep -q matched dtl.log; do sleep 0.05; done
        {shlex.join(first)}; {shlex.join(second)}
        kill -INT $tracer; wait $tracer"""
    prefix = [*OWN_PID_NAMESPACE, "bash", "-mc", script, "-"]
    flags = ("--format", "json", "-o", node.output)
    dtl("-n", at_hits(only="pid > 1"), *flags, prefix=prefix, cwd=node.folder)
    ours, theirs = stacks_in(node.output), noted(node.folder)
    assert ours.keys() == theirs.keys()
    for number, stack in ours.items():
        frames, true = comparable(javascript_frames(stack)), comparable(theirs[number])
        assert frames == true or not is_whole(stack)
        assert set(frames) <= set(true)
    assert is_whole(ours[max(ours)]) and "brief" in functions(ours[max(ours)])


BUSY = """
function leaf(n) {
  return /a+b/.test('a'.repeat(n % 50)) ? null : { n, list: [n] };
}
class Thing {
  constructor(n) {
    this.kept = [n, n + 1].map(leaf, this, 'extra');
  }
}
function middle(n, missing) {
  return new Thing(n);
}
function main() {
  const kept = [];
  for (let n = 0; process.cpuUsage().user < 1e6; )
    for (let turn = 0; turn < 2000; turn++) kept[n++ % 50000] = middle(n);
}
main();
"""
CALLS = [("leaf", 2), ("Thing", 6), ("middle", 10), ("main", 13), ("<anonymous>", 18)]


@pytest.mark.parametrize("flags", [(), ("--no-opt",)], ids=["all tiers", "no TurboFan"])
def test_samples_show_only_calls_that_the_program_makes(node, flags):
    script = "profile-4999 /pid == $target/ { @[jstack()] = count(); }"
    options = ("--format", "json", "-o", node.output, "-x", "rawstacks")
    command = shlex.join(node.command(BUSY, "--compact-on-every-full-gc", *flags))
    dtl("-qn", script, *options, "-c", command, prefix=OWN_PID_NAMESPACE)
    right = wrong = broken = 0
    for row in json.loads(node.output.read_text().splitlines()[-1])["rows"]:
        stack, count = row["keys"][0]["stack"], row["value"]
        own = [(f, n) for f, file, n in javascript_frames(stack) if (file or "").endswith("app.js")]
        if not is_whole(stack):
            broken += count
        elif len(own) > 1:
            pairs = zip(own[::-1], CALLS[::-1], strict=False)
            if len(own) <= len(CALLS) and all(
                name == true and first <= (line or first) <= first + 4
                for (name, line), (true, first) in pairs
            ):
                right += count
            else:
                wrong += count
                print(count, own, functions(stack)[:5])
    assert right > 1000 and wrong == 0
    assert broken <= right / 40
