"""What return probes cost, and USDT's long nop. Each function measures one round."""

from __future__ import annotations

import re
from collections import Counter
from functools import partial

from benchmark.hits import OUTPUT, Target, counted, each_call, in_sqlite, started
from benchmark.pages import ROOT
from benchmark.peers import each_peer, newer_peer
from benchmark.tools import DTL, build, expect, own_libc, sized, total
from dtl.binary.modules import Modules
from dtl.config.options import Options
from dtl.live.features import kernel_has
from dtl.providers.base import Context, Description, Enabled, Needs, Trap
from dtl.providers.pid.provider import PidProvider

_LEAKS_ROWS = 6_000
_ALLOCATORS = {"malloc": "arg0", "calloc": "arg0 * arg1", "realloc": "arg1"}
_ALLOCATORS |= {"posix_memalign": "arg2", "memalign": "arg1", "valloc": "arg0"}


def timed_by_stack() -> dict[str, float]:
    ours = """
        pid$target:a.out:pushes:entry { self->t = timestamp; }
        pid$target:a.out:pushes:return /self->t/
        { @[ustack()] = quantize(timestamp - self->t); self->t = 0; }"""
    cost = counted(build("calls"), "deep", [DTL, "-n", ours])
    expect("dtl's frames", OUTPUT.read_text().count("`"), 20)
    program = build("calls", "-fno-omit-frame-pointer")
    theirs = f"""
        uprobe:{program}:pushes {{ @t[tid] = nsecs; }}
        uretprobe:{program}:pushes /@t[tid]/
        {{ @[ustack] = hist(nsecs - @t[tid]); delete(@t[tid]); }}"""
    return {"dtl": cost, **each_peer(partial(counted, program, "deep", ["bpftrace", "-e", theirs]))}


def unwanted() -> dict[str, float]:
    """The entry's predicate holds for one call in a thousand."""
    program, calls = build("calls"), sized(300_000)

    def run(*tracer: str) -> float:
        cost = each_call(program, "pushes", tracer, calls)
        expect(f"the count of {tracer}", total(OUTPUT.read_text()), -(-calls // 1000))
        return cost

    ours = """
        pid$target:a.out:pushes:entry /arg0 % 1000 == 0/ { self->t = timestamp; }
        pid$target:a.out:pushes:return /self->t/ { @ = quantize(timestamp - self->t); self->t = 0; }
    """
    theirs = f"""
        uprobe:{program}:pushes /arg0 % 1000 == 0/ {{ @t[tid] = nsecs; }}
        uretprobe:{program}:pushes /@t[tid]/ {{ @ = hist(nsecs - @t[tid]); delete(@t[tid]); }}"""
    return {"dtl": run(DTL, "-n", ours), **each_peer(partial(run, "bpftrace", "-e", theirs))}


def _leaks_in_bpftrace() -> str:
    """examples/leaks.d, less its care for a realloc that fails and for posix_memalign's result."""
    libc, own = own_libc(), "pid == PID"
    entries = "".join(
        f"""uprobe:{libc}:{name} /{own}/ {{
            @depth[tid] = @depth[tid] + 1;
            if (@depth[tid] == 1) {{ @stack[tid] = ustack; @size[tid] = (int64)({size}); }}
        }}"""
        for name, size in _ALLOCATORS.items()
    )
    returns = ", ".join(f"uretprobe:{libc}:{name}" for name in _ALLOCATORS)
    return f"""{entries}
        {returns} /{own} && @depth[tid]/ {{
            @depth[tid] = @depth[tid] - 1;
            if (@depth[tid] == 0 && retval && @size[tid]) {{
                @size_of[retval] = @size[tid];
                @stack_of[retval] = @stack[tid];
                @leaked[@stack[tid]] = sum(@size[tid]);
            }}
        }}
        uprobe:{libc}:free, uprobe:{libc}:realloc /{own} && @size_of[arg0]/ {{
            @leaked[@stack_of[arg0]] = sum(-@size_of[arg0]);
            delete(@size_of[arg0]);
            delete(@stack_of[arg0]);
        }}
        END {{ clear(@depth); clear(@stack); clear(@size); clear(@size_of); clear(@stack_of); }}"""


def leaks() -> dict[str, float]:
    """Seconds added to the workload. bpftrace 0.17 finds almost none of the blocks."""
    run = partial(in_sqlite, sized(_LEAKS_ROWS))
    untraced, leaked = run(), []

    def added(pattern: str, *tracer: str) -> float:
        seconds = (run(*tracer) - untraced) / 1e9
        leaked.append(sum(map(int, re.findall(pattern, OUTPUT.read_text(), re.M))))
        expect(f"the bytes that {tracer[0]} found", leaked[-1], leaked[0] or "some")
        return seconds

    # The script is quiet, so this line says when its probes are live.
    script = ("-s", str(ROOT / "examples/leaks.d"), "-n", 'BEGIN { printf("matched\\n"); }')
    ours = partial(added, r"(-?\d+) bytes leaked", DTL, *script)
    return {
        "dtl": ours(),
        "dtl, `-x uretprobes`": ours("-wxuretprobes"),
        **newer_peer(partial(added, r"\]: (-?\d+)$", "bpftrace", "-e", _leaks_in_bpftrace())),
    }


def long_nop() -> dict[str, float]:
    def cost(name: str) -> float:
        return counted(
            build("marks"), name, [DTL, "-n", f"bench$target:::{name} {{ @ = count(); }}"]
        )

    return {"dtl": cost("wide"), "a plain nop": cost("narrow")}


def unstepped(module: str) -> dict[str, float]:
    """Of a library's named functions in sqlite3, those whose `arg1` is had with no single step."""
    with started("sqlite3") as target:
        target.ask("select 1;")
        plain = _traps(target, module, Options(stats=True))
        forced = _traps(target, module, Options(stats=True, uretprobes=True, destructive=True))
    return {
        "dtl": plain[Trap.EMULATED],
        "dtl, `-x uretprobes`": forced[Trap.EMULATED],
        "all of them": plain.total(),
    }


def _traps(target: Target, module: str, options: Options) -> Counter[Trap]:
    """It only plans, so nothing is attached. Each entry is probed too, as when calls are timed."""
    said: list[str] = []
    modules = Modules(options, said.append)
    context = Context(options, modules, lambda: [target.pid], said.append, said.append, False)
    provider = PidProvider(context._replace(has=kernel_has))
    entries, returns = (
        provider.match(Description("pid$target", module, "", name)) for name in ("entry", "return")
    )
    enabled = [Enabled(probe, n, 1, Needs.ARG1) for n, probe in enumerate(returns)]
    enabled += [Enabled(p, n, 2, Needs.NOTHING) for n, p in enumerate(entries, len(returns))]
    provider.plan(enabled, Needs.ARG1)
    found = Counter(map(provider.trap, returns))
    modules.close()
    return found
