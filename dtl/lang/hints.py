"""D's spelling of what people bring from bpftrace and C, and signs of a shell's quoting."""

from __future__ import annotations

import re

_UPROBE = "pid$target:MODULE:FUNCTION:{}, with -p or -c"
_PROBES = (  # each pattern begins with a group of the words that may stand before the first colon
    ("(uprobe|u):", _UPROBE.format("entry")),
    ("(uretprobe|ur):", _UPROBE.format("return")),
    ("(usdt|U):", "PROVIDER$target:::NAME, with -p or -c"),
    (r"(?:tracepoint|t):syscalls:sys_enter_([\w*]+)", r"syscall::\1:entry"),
    (r"(?:tracepoint|t):syscalls:sys_exit_([\w*]+)", r"syscall::\1:return"),
    ("(tracepoint|t):raw_syscalls:", "syscall:::entry or syscall:::return"),
    (r"(?:tracepoint|t):sched:(sched_switch)\b", r"sched:::off-cpu, sched:::on-cpu or rawtp:::\1"),
    (r"(?:tracepoint|t):[\w*]+:([\w*]+)", r"rawtp:::\1, with locals->NAME for its arguments"),
    (r"(?:rawtracepoint|rt):(?:\w+:)?([\w*]+)", r"rawtp:::\1"),
    (r"(?:kprobe|k|kfunc|fentry|f):(?:([\w*]+):)?([\w*]+)", r"fbt:\1:\2:entry"),
    (r"(?:kretprobe|kr|kretfunc|fexit|fr):(?:([\w*]+):)?([\w*]+)", r"fbt:\1:\2:return"),
    ("(tracepoint|t|rawtracepoint):", "rawtp:::NAME"),
    ("(kprobe|k|kfunc|fentry):", "fbt::FUNCTION:entry"),
    ("(kretprobe|kr|kretfunc|fexit):", "fbt::FUNCTION:return"),
    ("(software|hardware):", "a probe of cpc, which dtl -l -P cpc lists"),
    (r"(?:profile|p):(hz|s|ms|us):(\d+)", r"profile-\2\1"),
    (r"(?:interval|i):(hz|s|ms|us):(\d+)", r"tick-\2\1"),
)

# As Go's `net/http.(*Server).Serve`, or `max<int>`. It ends at the probe's name, or with the text.
# What ends in a slash is a predicate.
_UNQUOTED_FUNCTION = re.compile(
    r"""(?P<head>pid[$\w]+:[^\s:"]*:)
    (?P<function>[^\s:"{,]{1,1024})(?<!/)
    (?:(?P<name>:(?:entry|return|inline|\*|))(?=[\s{,/]|$)|\s*$)""",
    re.VERBOSE,
)

_NAMES = {
    "args": "args[0], args[1] and so on, and locals->NAME",
    "comm": "execname",
    "nsecs": "timestamp",
    "elapsed": "timestamp, less its value in BEGIN",
    "retval": "arg1 in a return probe",
    "func": "probefunc",
    "probe": "probeprov, probemod, probefunc and probename",
    "curtask": "curthread",
    "kstack": "stack()",
    "ustack": "ustack()",
    "kaddr": "&`NAME",
    "username": "uid",
    "str": "copyinstr()",
    "hist": "quantize()",
    "lhist": "lquantize()",
    "stats": "count(), avg() and sum()",
    "delete": "an assignment of 0, as in a[key] = 0",
    "zero": "clear()",
    "ksym": "sym()",
    "reg": "uregs[]",
    "signal": "raise()",
    "ntop": "inet_ntop()",
    "time": 'printf("%Y", walltimestamp)',
    "strftime": 'printf("%Y", walltimestamp)',
    "strcmp": "== or < on strings",
    "strncmp": "== on substr()",
    "strcontains": "strstr()",
    "buf": "tracemem(copyin(...))",
}

EATEN_TARGET = (
    "if you wrote $target, the shell replaced it with nothing: "
    "put the script in single quotes, not double quotes"
)


def for_probe(description: str) -> str:
    # Every description of every script comes here, and compiling all the patterns takes long.
    word, colon, _ = description.partition(":")
    for pattern, spelling in _PROBES if colon else ():
        if word not in pattern.partition(")")[0].lstrip("(?:").split("|"):
            continue
        if found := re.match(pattern, description):
            return f"{found[0]} is bpftrace's; in D, use {found.expand(spelling)}"
    return EATEN_TARGET if description.startswith("pid:") else ""


def with_quotes(text: str, start: int) -> tuple[int, str] | None:
    """For a pid description whose function needs quotes and lacks them: its end, and its form."""
    found = _UNQUOTED_FUNCTION.match(text, start)
    if found is None or not re.search(r"[(/<%]", found["function"]):
        return None
    return found.end(), f'{found["head"]}"{found["function"]}"{found["name"] or ""}'


def for_name(name: str) -> str:
    return f"for {name}, D has {_NAMES[name]}" if name in _NAMES else ""


def for_character(character: str) -> tuple[str, str]:
    """The character's name, and what was probably meant."""
    import unicodedata

    if "\udc80" <= character <= "\udcff":
        return f"byte {ord(character) - 0xDC00:#x}, which is not UTF-8", "save the script as UTF-8"
    name = unicodedata.name(character, "")
    if "QUOTATION MARK" in name or "PRIME" in name:
        plain = '"' if "DOUBLE" in name else "'"
        hint = f"this is a curly quote, as from a web page; type a plain {plain}"
    elif "DASH" in name or "MINUS" in name or "HYPHEN" in name:
        hint = "type a plain -"
    elif character.isspace():
        hint = "it only looks like a space; type a plain one"
    else:
        hint = "it is invisible; delete it" if not character.isprintable() else ""
    return f"U+{ord(character):04X} {name}".rstrip(), hint
