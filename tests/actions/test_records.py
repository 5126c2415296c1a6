"""What the recording actions print, to the byte and in order."""

import os
import pty
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.running import DTL, Tracer, dtl, wait_until

pytestmark = pytest.mark.kernel

HOSTILE = "\x1b]0;x\x07\udcff$(touch owned);'\""


def without_numbers(text):
    return re.sub(r"(?m)^[ \d]{2}\d [ \d]{5}\d ", "", text)


def test_rows_columns_and_dumps():
    script = r"""
        struct pair { short a; char b[2]; } pair;
        char word[6];
        BEGIN { n = 1; }
        BEGIN { }
        BEGIN { trace((char)-1); trace((short)2); trace(3); trace(-1ul); trace("s"); printf("!"); }
        BEGIN { pair.a = 0x4142; pair.b[0] = 1; word[0] = 'h'; trace(pair); trace(word); }
        BEGIN { p = alloca(20); bcopy("0123456789abcdefgh\n", p, 20); tracemem(p, 20, 19); }
        BEGIN { if (n == 0) { trace("no"); } }
        BEGIN { n ? printf("yes") : printf("no"); if (n) { trace(5ll); } else { trace("no"); } }
        BEGIN { trace("lost"); trace(1 / (n - 1)); }
        BEGIN { exit(3); }
        BEGIN { trace("after the exit"); }
        END { printf("end"); }
    """
    result = dtl("-n", script, status=3)
    begin = ":BEGIN".rjust(32) + " "
    ruler = "\n             0  1  2  3  4  5  6  7  8  9  a  b  c  d  e  f  0123456789abcdef\n"
    assert without_numbers(result.out) == (
        f"CPU     ID {'FUNCTION:NAME':>32}\n"
        f"{begin}\n"
        f"{begin}  -1     2          3 18446744073709551615  {'s':33}!\n"
        f"{begin}{ruler}         0: {'42 41 01 00':47}  BA..\n  {'h':33}\n"
        f"{begin}{ruler}"
        "         0: 30 31 32 33 34 35 36 37 38 39 61 62 63 64 65 66  0123456789abcdef\n"
        f"        10: {'67 68 0a':47}  gh.\n\n"
        f"{begin}yes{5:20}\n"
        f"{begin}\n"
        f"{':END':>32} end\n\n"
    )
    fault = r"error on enabled probe ID 8 \(ID 1: dtrace:::BEGIN\): divide-by-zero in action #2"
    assert re.search(fault + " at line 11", result.err)


def test_strings_of_every_length_arrive_whole():
    lengths = (0, 22, 23, 24, 25, 95, 96, 97, 256)
    prints = "".join(f'BEGIN {{ printf("%s %d %s|\\n", "a", {n}, "{"x" * n}"); }}' for n in lengths)
    assert dtl("-qn", prints + "BEGIN { exit(0); }").lines == [f"a {n} {'x' * n}|" for n in lengths]


def test_print_shows_members():
    script = """
        enum colour { RED, GREEN };
        struct inner { int64_t n; };
        struct outer { int a[2]; char name[4]; enum colour c; int bit:3; struct inner in; } o;
        BEGIN { o.a[1] = -5; o.name[0] = 27; o.c = GREEN; o.bit = -2; o.in.n = 7; }
        BEGIN { print(o); print(o.a[1]); print(&o.in); exit(0); }
    """
    assert dtl("-qn", script).out == (
        "(struct outer) {\n"
        " .a = (int [2])[0, -5],\n"
        ' .name = (char [4])"\\033",\n'
        " .c = (enum colour)GREEN,\n"
        " .bit = (int)-2,\n"
        " .in = (struct inner) {\n  .n = (int64_t)7,\n },\n"
        "}\n"
        "(int)-5\n"
        "(struct inner) {\n .n = (int64_t)7,\n}\n\n"
    )


def test_setopt_takes_effect_in_order():
    script = """
        BEGIN { setopt("quiet"); }
        BEGIN { trace(1); setopt("rawbytes", "on"); trace((short)2); setopt("rawbytes", "off"); }
        BEGIN { setopt("strsize", "9"); setopt("nosuch"); trace(3); exit(0); }
    """
    result = dtl("-n", script)
    assert result.lines[1].endswith(":BEGIN 1")
    assert [line.split() for line in result.lines[3:]] == [["0:", "02", "00", ".."], ["3"]]
    assert "'strsize' cannot change" in result.err
    assert "no option 'nosuch'" in result.err


def test_flow_is_indented_for_each_thread(calls):
    script = """
        pid$target:a.out:work:entry, pid$target:a.out:hit:entry { trace(arg0); }
        pid$target:a.out:hit:entry { trace(arg0); }
        pid$target:a.out:work:return, pid$target:a.out:hit:return { trace(-1); }
    """
    heading, *rows = dtl("-Fn", script, "-c", f"{calls} 4 300").out.splitlines()[:-1]
    assert heading == "CPU FUNCTION".ljust(45)
    shown = [row[4:45].rstrip() for row in rows]
    assert shown[0] == " -> work"
    assert {line: shown.count(line) for line in shown} == {
        " -> work": 4,
        "   -> hit": 1200,
        "    | hit:entry": 1200,
        "   <- hit": 1200,
        " <- work": 4,
    }


def test_stacks_and_addresses_are_named(calls):
    script = r"""
        pid$target:a.out:hit:entry {
            self->stack = ustack(2);
            ustack(1); ufunc(ucaller); umod(ucaller); uaddr(uregs[R_PC]); ufunc(16);
            printf("\n%A %A\n", uregs[R_PC], 32);
            @pc[uregs[R_PC]] = count();
        }
        pid$target:a.out:main:entry /0/ { self->unset = ustack(); }
        pid$target:a.out:done:entry { printf("%-1k", self->stack); printf("%k.", self->unset); }
        END { printa("%A %@d\n", @pc); }
    """
    out = dtl("-qn", script, "-c", f"{calls} 1 1").out
    names = "".join(f"  {name:50}" for name in ("calls`work", "calls", "calls`hit", "0x10"))
    assert re.sub(r"\+0x\w+", "+N", re.sub(r" *\[stack ends.*\n", "", out)) == (
        f"\n{' ' * 14}calls`hit\n{names}\ncalls`hit 0x20\n"
        "\n calls`hit\n calls`work+N\n\n.calls`hit 1\n\n"
    )


def test_kernel_addresses_are_named():
    symbols = (line.split() for line in Path("/proc/kallsyms").read_text().splitlines())
    address = next(int(fields[0], 16) for fields in symbols if fields[2] == "vfs_read") + 4
    script = r"""
        BEGIN { func($1); mod($1); printf("%a\n", $1); }
        BEGIN { @[$1] = count(); printa("%a\n", @); exit(0); }
    """
    assert dtl("-qn", script, hex(address)).out.split() == [
        "vmlinux`vfs_read",
        "vmlinux",
        *["vmlinux`vfs_read+0x4"] * 2,
    ]


def test_a_targets_string_stays_text(calls):
    script = r"""
        pid$target:a.out:hit:entry {
            printf("\033[1m%s\n", copyinstr(arg2)); trace(copyinstr(arg2));
            @[copyinstr(arg2)] = count();
        }
    """
    arguments = ["-qn", script, "-c", shlex.join([str(calls), "1", "1", HOSTILE])]
    assert dtl(*arguments).out.count(HOSTILE) == 3
    ours, theirs = pty.openpty()
    subprocess.run([DTL, *arguments], stdin=subprocess.DEVNULL, stdout=theirs, check=True)
    os.write(theirs, b"<end>")
    shown = b""
    while not shown.endswith(b"<end>"):
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert shown.count(b"\x1b") == 1
    assert shown.count(rb"\x1b]0;x\x07\xff$(touch") == 3


def test_system_and_freopen(calls, tmp_path):
    script = r"""
        pid$target:a.out:hit:entry {
            printf("a ");
            system("printf '%%s ' %s '%s' \"%s\" %d; %s", copyinstr(arg2), copyinstr(arg2),
                copyinstr(arg2), 7, "echo own");
            printf("b\n");
            freopen("part-%d", 1); printf("c\n"); system("echo d");
            freopen("/no/such/file"); printf("e\n");
            freopen(""); printf("f\n");
        }
    """
    result = dtl("-wqn", script, "-c", shlex.join([str(calls), "1", "1", HOSTILE]), cwd=tmp_path)
    assert result.out == f"a {HOSTILE} {HOSTILE} {HOSTILE} 7 own\nb\nf\n\n"
    assert "cannot open /no/such/file" in result.err
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"part-1": "c\nd\ne\n"}


def test_stop_and_raise(calls, spawn):
    target = spawn(calls, 1, -2)
    script = """
        pid$target:a.out:hit:entry /arg1 == 0/ { stop(); }
        pid$target:a.out:done:entry { raise(10); }
    """
    with Tracer("-wn", script, "-p", target.pid) as tracer:
        target.stdin.close()
        wait_until(lambda: ") T " in Path(f"/proc/{target.pid}/stat").read_text())
        target.send_signal(signal.SIGCONT)
        assert target.wait() == -signal.SIGUSR1
        tracer.finish()
