"""Traces a build, and judges what dtl says against the program's own journal, and against gdb.

An answer is right, or refused for one of the reasons in refusals.py. Anything else is wrong.
"""

import re
from collections import Counter, defaultdict

from tests.matrix import journal as journals
from tests.matrix import refusals, stacks, tracing, witnesses
from tests.matrix.journal import INLINE, key_of, narrow, words
from tests.matrix.refusals import Question
from tests.support.tools import run

CHECKS = (
    "unharmed",
    "allocations",
    "counts",
    "all counts",
    "arguments",
    "results",
    "args[]",
    "stacks",
    "all stacks",
)

# It takes no stack, so dtl moves entry probes and uses uretprobes where it can.
_COUNTS = """\
{mark} {{ marked = 1; }}
{everything} {{ @all[probefunc, probename] = count(); }}
{everything} /!marked/ {{ @early[probefunc, probename] = count(); }}
"""

# Each record starts with a tag that says what it holds. An error abandons only its own clause.
_VALUES = """\
{everything} {{ @[ustack()] = count(); }}
{entries}, {returns} {{ trace("stack"); ustack(); }}
{entries} {{
    trace("arguments");
    trace(arg0); trace(arg1); trace(arg2); trace(arg3); trace(arg4);
    trace(arg5); trace(arg6); trace(arg7); trace(arg8);
}}
{first_results} {{ trace("arg1"); trace(arg1); }}
{second_results} {{ trace("arg2"); trace(arg2); }}
"""

# Other people's functions that are left by a long jump or an exception, or still run at the mark.
_NEED_NOT_RETURN = re.compile(
    r"^_start$|^main$|libc_start|longjmp|_Unwind_(Raise|Resume)|__cxa_throw|call_terminate"
    r"|thunk|retpoline|hugify"
    r"|4main|lang_start|begin_short_backtrace|call_once|panic|resume_unwind|do_call|catch_unwind"
    r"|own_"
)


class Verdict:
    def __init__(self):
        self.right = Counter()  # {check: how many answers}
        self.refused = defaultdict(Counter)  # {check: {reason: how many answers}}
        self.wrong = defaultdict(list)  # {check: descriptions}

    @classmethod
    def of_counts(cls, right, refused):
        verdict = cls()
        verdict.right.update(right)
        verdict.refused.update({check: Counter(each) for check, each in refused.items()})
        return verdict


def judge(program, trace=tracing.trace):
    """`trace` runs dtl. The tests of these checks pass one that tells lies."""
    examiner = _Examiner(program, trace)
    examiner.allocations()
    examiner.counts()
    examiner.values_and_stacks()
    if program.build.has("dwarf"):
        examiner.typed_values()
    return examiner.verdict


class _Examiner:
    def __init__(self, program, trace):
        self.program, self.build, self.run_dtl = program, program.build, trace
        self.untraced = run(program.path, timeout=60)
        self.journal = journals.read(self.untraced)
        self.symbols = tracing.Symbols(program)
        self.verdict = Verdict()
        functions = self.journal.functions.items()
        self.probed = {key: function for key, function in functions if function.kind != INLINE}

    # The runs.

    def allocations(self):
        """The main one-liner, with the size as a second key to tell the calls apart."""
        allocator = "libc:malloc"
        if self.build.has("go"):
            allocator = "a.out:runtime.mallocgc"
        elif self.build.has("static") or self.build.has("staticpie"):
            allocator = f"a.out:{self.symbols.probe_names('malloc')[0]}"
        script = f"pid$target:{allocator}:entry {{ @[ustack(), arg0] = count(); }}\n"
        trace = self.run_dtl(self.program, "allocations", script)
        if not self.completed(trace, "allocations"):
            return
        seen = defaultdict(list)
        for stack, size, count in trace.rows("@"):
            seen[size] += [stack] * count
        for size, chain in self.journal.allocations.items():
            if len(seen[size]) == 1:
                self.stack("allocations", seen[size][0], chain, "the allocator", within="malloc")
            else:
                problem = f"{len(seen[size])} allocations of {size} bytes, not one"
                self.differs(Question("allocations", self.build), problem, trace.warnings)

    def counts(self):
        """Entry and return probes on every function of the program."""
        marks = [each for each in self.symbols.all if witnesses.LAST_COUNTED in each.name]
        mark = f"pid$target:a.out:-:{marks[0].address:x}" if marks else "BEGIN"
        script = _COUNTS.format(mark=mark, everything=self.everything())
        trace = self.run_dtl(self.program, "counts", script, "-xnodemangle")
        if not self.completed(trace, "counts"):
            return
        counts = Counter()
        for symbol, name, count in self.counted(trace, "@all"):
            counts[key_of(symbol.name), name] += count
        for key in self.probed:
            for name, calls in self.sides(key):
                self.count("counts", f"{key}:{name}", counts[key, name], len(calls), trace)
        # Go has no mark, as its scheduler makes no two runs alike. A moved one cannot fire.
        if marks and not self.build.has("hugify"):
            self.counts_of_others(trace)

    def counts_of_others(self, trace):
        entered = witnesses.entries_by_gdb(self.program)
        counts = Counter()
        for symbol, name, count in self.counted(trace, "@early"):
            counts[symbol.address, name] += count
        # An IFUNC lends its name to its implementation, so only the count says which that is.
        rows = trace.rows("@early")
        renamed = [(n, name) for function, name, n in rows if function in self.symbols.ifuncs]
        alike = defaultdict(list)  # Static functions can share a name, and so a row.
        for symbol in {each.address: each for each in self.symbols.all}.values():
            if self.symbols.is_known(symbol) and not symbol.is_part and not key_of(symbol.name):
                alike[symbol.mangled].append(symbol.address)
        for function, addresses in alike.items():
            true = sum(entered[address] for address in addresses)
            for name in ("entry", "return"):
                seen = sum(counts[address, name] for address in addresses)
                if name == "return" and seen < true and _NEED_NOT_RETURN.search(function):
                    continue
                if not seen and (true, name) in renamed:
                    renamed.remove((true, name))
                    seen = true
                if seen or true:
                    self.count("all counts", f"{function}:{name}", seen, true, trace)

    def values_and_stacks(self):
        """A stack at every function's entry and return, and the values of the program's own."""
        own = list(self.probed.values())
        giving = [[each for each in own if len(words(each.results)) > n] for n in (0, 1)]
        script = _VALUES.format(
            everything=self.everything(),
            entries=self.probes(own, "entry"),
            returns=self.probes(own, "return"),
            first_results=self.probes(giving[0], "return"),
            second_results=self.probes(giving[1], "return"),
        )
        trace = self.run_dtl(self.program, "values", script)
        if not self.completed(trace, "stacks"):
            return
        records = self.records(trace)
        for key, function in self.probed.items():
            for name, calls in self.sides(key):
                messages = self.messages(trace, key, name)
                self.plain_values(function, name, calls, records, messages)
                self.own_stacks(f"{key}:{name}", calls, records[key, name, "stack"], messages)
        for stack, _ in trace.rows("@"):
            frames = stacks.frames_of(stack, self.symbols)
            if stacks.is_whole(frames):
                self.verdict.right["all stacks"] += 1
            else:
                question = Question("all stacks", self.build, frames=tuple(map(str, frames)))
                self.differs(question, f"not whole: {stacks.spell(frames)}", stacks.ends(frames))

    def typed_values(self):
        """args[], with a clause for each value. Those that dtl refuses are left out of a retry."""
        places = [
            (key, *place)
            for key, function in self.probed.items()
            for place in self.typed_places(function)
        ]
        while True:
            script = "".join(
                f"{self.probes([self.probed[key]], name)} {{ trace({index}); "
                f"trace((uint64_t)args[{index}]); }}\n"
                for key, name, index, *_ in places
            )
            trace = self.run_dtl(self.program, "typed", script)
            errors = re.findall(r"(?m)^\S+:(\d+):\d+: error: (.*)", trace.complaints)
            refused = {int(line) - 1: message for line, message in errors}
            for line, message in refused.items():
                key, *_, type_name = places[line]
                question = Question("args[]", self.build, self.probed[key], type=type_name)
                self.differs(question, message, [message])
            places = [each for line, each in enumerate(places) if line not in refused]
            if not (refused and places):
                break
        if not self.completed(trace, "args[]"):
            return
        records = self.records(trace)
        for key, name, index, word, type_name in places:
            question = Question("args[]", self.build, self.probed[key], type=type_name)
            calls = dict(self.sides(key))[name]
            expected = [narrow(call.words[word], type_name) for call in calls]
            seen = [narrow(value, type_name) for (value,) in records[key, name, index]]
            what = f"args[{index}] at {key}:{name}"
            self.values(question, what, calls, expected, seen, self.messages(trace, key, name))

    def typed_places(self, function):
        """(probe's name, index in args[], index in the journal, type) for each integer value."""
        for n, type_name in enumerate(function.parameters):
            before = function.parameters[:n]
            if type_name.rstrip("?") not in ("float", "pair", "hidden", "implicit"):
                yield "entry", n - before.count("implicit"), len(words(before)), type_name
        if function.results and function.results != ["pair"]:
            yield "return", 1, 0, function.results[0]

    # Asking dtl, and reading its answers.

    def everything(self):
        patterns = [""]
        if self.build.has("stripped") and not self.build.has("pure", "internal"):
            patterns = ["", "sub_*"] if self.build.has("go") else ["sub_*"]
        return ", ".join(f"pid$target:a.out:{p}:{n}" for p in patterns for n in ("entry", "return"))

    def probes(self, functions, name):
        names = [each for function in functions for each in self.symbols.probe_names(function.name)]
        return ", ".join(f"pid$target:a.out:{each}:{name}" for each in names)

    def sides(self, key):
        return ("entry", self.journal.calls[key]), ("return", self.journal.returns[key])

    def counted(self, trace, aggregation):
        """(symbol, probe's name, count). A stripped file does not say what is only a part."""
        for function, name, count in trace.rows(aggregation):
            symbol = self.symbols.find(function)
            if symbol and not (symbol.is_part and self.build.has("stripped")):
                yield symbol, name, count

    def probe_key(self, event):
        return key_of(self.symbols.of_probe(event["probe"]["function"])), event["probe"]["name"]

    def records(self, trace):
        """{(function's key, probe's name, tag): the other values of each record, in order}"""
        found = defaultdict(list)
        for record in trace.of_type("record"):
            tag, *values = (item["values"][0] for item in record["items"])
            found[*self.probe_key(record), tag].append(values)
        return found

    def messages(self, trace, key, name):
        """The errors at one probe, and the warnings that name its function or cut a list short."""
        errors = [e["message"] for e in trace.of_type("error") if self.probe_key(e) == (key, name)]
        names = [key, *self.symbols.probe_names(self.probed[key].name), r"\d+ (more|other)"]
        about = re.compile("|".join(rf"\b{n}\b" for n in names if n[0] != '"'))
        return [*set(errors), *filter(about.search, trace.warnings)]

    # Judging them.

    def differs(self, question, problem, messages, *, gave_value=False):
        """dtl did not give the true answer, which is wrong unless a message says why."""
        if reason := refusals.excuse(question, messages, gave_value=gave_value):
            self.verdict.refused[question.check][reason] += 1
        elif problem not in self.verdict.wrong[question.check]:
            self.verdict.wrong[question.check].append(problem)

    def completed(self, trace, check):
        """Whether dtl ran the program to its end, with the same output as without it."""
        first_words = trace.complaints.strip().partition("\n")[0]
        if trace.status != 0:
            self.verdict.wrong[check].append(f"dtl's status was {trace.status}: {first_words}")
        elif trace.output != self.untraced:
            self.verdict.wrong["unharmed"].append(f"the output differs when traced: {first_words}")
        else:
            self.verdict.right["unharmed"] += 1
            return True
        return False

    def count(self, check, what, seen, true, trace):
        if seen == true:
            self.verdict.right[check] += 1
        else:
            problem = f"{what} fired {seen} times, not {true}"
            question = Question(check, self.build)
            self.differs(question, problem, trace.warnings, gave_value=seen > true)

    def plain_values(self, function, name, calls, records, messages):
        key = key_of(function.name)
        if name == "return":
            question = Question("results", self.build, function)
            for n, type_name in enumerate(words(function.results)):
                expected = [narrow(call.words[n], type_name) for call in calls]
                seen = [narrow(v, type_name) for (v,) in records[key, name, f"arg{n + 1}"]]
                what = f"arg{n + 1} at {key}:return"
                self.values(question, what, calls, expected, seen, messages)
            return
        question = Question("arguments", self.build, function)
        # argN is a register. Only debug information can say that the parameter is no longer there.
        if function.parameters and (self.build.has("dwarf") or not question.may_drop_parameters):
            types = words(function.parameters)
            expected = [tuple(map(narrow, call.words, types)) for call in calls]
            seen = [tuple(map(narrow, each, types)) for each in records[key, name, "arguments"]]
            self.values(question, f"{key}:entry", calls, expected, seen, messages)

    def values(self, question, what, calls, expected, seen, messages):
        """Holds each value to its call, in order. Where some are missing, the rest must fit."""
        rest, missing = seen[::-1], len(calls) - len(seen)
        for call, true in zip(calls, expected, strict=True):
            asked = question._replace(call=call)
            if rest and rest[-1] == true:
                self.verdict.right[question.check] += 1
                rest.pop()
            elif missing > 0:
                missing -= 1
                self.differs(asked, f"{what} gave nothing", messages)
            else:
                problem = f"{what} gave {rest.pop()}, not {true}"
                self.differs(asked, problem, messages, gave_value=True)
        if rest:
            self.verdict.wrong[question.check].append(f"{what} gave {len(rest)} values too many")

    def own_stacks(self, where, calls, records, messages):
        if len(records) != len(calls):
            problem = f"{where} has {len(records)} stacks, not {len(calls)}"
            question = Question("stacks", self.build)
            self.differs(question, problem, messages, gave_value=len(records) > len(calls))
            return
        for call, (stack,) in zip(calls, records, strict=True):
            if call.chain.callers[0].in_tail_call:
                stack = stacks.without_inlined_exit(stack, self.program.path)
            self.stack("stacks", stack, call.chain, where)

    def stack(self, check, value, chain, where, within=None):
        frames = stacks.frames_of(value, self.symbols)

        def agrees(known, **how):
            how |= {"inlined_are_known": known, "within": within}
            return stacks.agrees(frames, chain, self.journal.functions, **how)

        # BOLT drops some inlined calls from the debug information.
        if agrees(self.build.has("dwarf")) or (
            self.build.is_rewritten
            and agrees(False)
            and stacks.shows_described_calls(value, self.program.path)
        ):
            self.verdict.right[check] += 1
            return
        true = [f"{c.key}{' (tail)' * c.in_tail_call} by {c.reached_by}" for c in chain.callers]
        problem = f"at {where}: {stacks.spell(frames)}\n    is not {stacks.spell(true)}"
        is_true_so_far = agrees(False, may_end=True)
        self.differs(Question(check, self.build), problem, stacks.ends(frames) * is_true_so_far)
