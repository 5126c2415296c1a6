"""The REPL on a real terminal, against a real target that counts its own calls."""

import os
import re
import signal
import termios
from pathlib import Path

import pytest

from tests.repl.terminal import Terminal
from tests.support.running import DTL, dtl

pytestmark = pytest.mark.kernel

ORDER = "pid$target:a.out:take_order:entry"
COUNT = f"{ORDER} {{ @orders = count(); }}"
CTRL_C, CTRL_D, BACKSPACE, UP, RIGHT = "\x03", "\x04", "\x7f", "\x1b[A", "\x1b[C"


class Repl(Terminal):
    def ready(self):
        self.until(lambda: self.line == "dtl>", "an empty prompt")

    def enter(self, text, expected):
        """Type an input, and wait for a pattern in what comes of it."""
        start = self.position
        self.send(f"{text}\r")
        return self.expect(expected, start + 1)

    def do(self, text, expected):
        """Like `enter`, for an input that leaves an empty prompt. Gives all that it printed."""
        start = self.position
        self.enter(text, expected)
        self.until(lambda: self.line == "dtl>" and self.position > start, "the next prompt")
        return self.text.split("\n", start + 1)[-1]

    def value(self, name):
        return int(re.search(rf"{name}:\s+(-?\d+)", self.do(f":print {name}", rf"^{name}:"))[1])

    @property
    def position(self):
        return len(self.screen.scrolled) + self.screen.cursor.y

    def expect_line(self, text):
        self.until(lambda: self.line == text, repr(text))

    def colour_of(self, word):
        return self.screen.buffer[self.screen.cursor.y][self.line.index(word)].fg


class Shop:
    def __init__(self, process):
        self.process, self.pid = process, process.pid
        self.taken()

    def taken(self):
        return int(self.process.stdout.readline().split()[1])

    def begin(self, orders):
        print(orders, file=self.process.stdin, flush=True)

    def serve(self, orders):
        """Gives the number of orders taken so far, by the target's own count."""
        self.begin(orders)
        return self.taken()

    def stop_serving(self):
        self.serve(0)
        return self.taken()


@pytest.fixture
def program(build):
    return build(Path(__file__).with_name("programs") / "shop.c", "-O0", "-g")


@pytest.fixture
def shop(program, spawn):
    return Shop(spawn(program))


@pytest.fixture
def start(tmp_path):
    def start(*arguments, **env):
        return Repl(DTL, *arguments, cwd=tmp_path, env={"XDG_STATE_HOME": str(tmp_path), **env})

    return start


@pytest.fixture
def repl(start, shop):
    with start("-p", shop.pid) as repl:
        repl.ready()
        yield repl


def test_a_clause_goes_live_and_its_aggregation_can_be_seen_in_every_way(repl, shop, tmp_path):
    repl.send("pid$target:libc:malloc:entry {\r@[ustack()] = count();\r")
    repl.until(lambda: "...>     @[ustack()] = count();" in repl.text, "an indented line")
    repl.do("}", r"\[1\] live, matched 1 probe")
    repl.expect(rf"pid {shop.pid} \(shop\) \| 1 probe \| [\d,]+ hits/s \| 0 drops")
    shop.serve(1234)
    printed = repl.do(":print @", " 1234$")

    frame = re.search(r"shop`take_order\+0x\w+", printed)[0]
    listing = repl.do(f":dis {frame}", "ret")
    assert re.search(r"malloc\(48\);\n.*\n=> .* malloc@plt  <- the call that made this", listing)

    repl.do(":flame @ graph.html", "wrote graph.html")
    assert "shop`take_order" in (tmp_path / "graph.html").read_text()
    repl.do(":flame @ stacks.folded", "wrote")
    assert (tmp_path / "stacks.folded").read_text().endswith("order;libc.so.6`malloc 1234\n")

    repl.send(":top @\r")
    repl.expect(r"1,234 .* 100.0% #+ malloc < take_order < serve < main")
    shop.serve(1000)
    repl.expect("2,234 ")
    repl.send(f"{CTRL_C}half a line{CTRL_C}")
    repl.expect("dtl> half a line")
    repl.ready()
    repl.do(":print", " 2234$")

    repl.do(":clear @", "@ cleared")
    shop.serve(77)
    repl.enter(":quit", r"^ +77$")
    assert repl.finish() == 0
    assert repl.attributes[3] & termios.ECHO
    assert shop.serve(1) == 2312


def test_edits_under_load_neither_lose_nor_double_a_hit(repl, shop, tmp_path):
    repl.do(":set strsize=64", "strsize = 64")
    repl.do("inline int STEP = 1;", "dtl>")
    repl.do("#pragma D option nodemangle", "dtl>")
    repl.do("BEGIN { total = 0; }", r"\[1\] live")
    repl.do(f"{ORDER} {{ @orders = count(); @highest = max(total + STEP); }}", r"\[2\] live")
    shop.begin(-20)
    repl.expect(r"\| [1-9][\d,]* hits/s")
    repl.do(f"{ORDER} {{ @other = count(); }}", r"\[3\] live")
    repl.enter(":edit 2", r"editing \[2\]")
    repl.do(f"{BACKSPACE}@more = count(); }}", r"\[2\] live")
    repl.do(":drop 1 3", r"\[1, 3\] dropped")
    taken = shop.stop_serving()
    assert repl.value("@orders") == taken
    assert 0 < repl.value("@other") < taken
    assert re.findall(r"(?m)^\[(\d)\] pid.*@more", repl.do(":list", "aggregations")) == ["2"]

    repl.do(":save kept.d", "wrote kept.d")
    assert "nodemangle\n#pragma D option strsize=64" in (tmp_path / "kept.d").read_text()
    rerun = dtl("-qs", tmp_path / "kept.d", "-c", f"{shop.process.args[0]} 55")
    assert rerun.lines == ["taken 55", "55", "1", "55"]


def test_an_error_points_at_its_place_and_the_text_comes_back(repl, shop):
    text = f"{ORDER} {{ @orders = ccount(); }}"
    repl.enter(text, r"error: .*ccount")
    repl.expect_line(f"dtl> {text}")
    assert repl.screen.cursor.x == len("dtl> ") + text.index("ccount")
    repl.do(f"{RIGHT}{BACKSPACE}", r"\[1\] live")
    shop.serve(5)
    for wrong, message in {
        ":prnt @a": "did you mean :print",
        ":print @order": "no aggregation is called @order; there is @orders",
        ":drop 7": "no clause 7",
        ":attach": "usage: :attach PID",
        ":attach 4194305": "4194305",
        ":load /no/such.d": "No such file",
        ":save /no/such.d": "No such file",
        ":set strsiz=1": "did you mean strsize",
        ":dis take_ordre": "did you mean take_order",
    }.items():
        repl.do(wrong, f"^error: .*{message}")
    assert repl.value("@orders") == 5


def test_reusing_an_aggregation_with_other_keys_offers_to_reset_it(repl, shop):
    repl.do(COUNT, "live")
    shop.serve(9)
    keyed = f"{ORDER} {{ @orders[probefunc] = count(); }}"
    repl.enter(keyed, r"Reset @orders, and drop \[1\]\? \[y/N\]")
    repl.do("n", "dtl>")
    assert repl.value("@orders") == 9
    repl.enter(keyed, "Reset")
    repl.do("y", r"\[2\] live")
    shop.serve(4)
    repl.do(":print @orders", r"take_order +4$")


def test_threads_are_shown_while_a_clause_runs(repl, shop):
    repl.do(COUNT, "live")
    assert re.search(rf"thread {shop.pid} \(shop\): sleeping in read", repl.do(":threads", "`main"))


def test_a_very_wide_clause_asks_first(repl):
    asked = repl.enter("pid$target:libc:_IO_*: { @ = count(); }", r"matches ([\d,]+) probes\. ")
    assert int(asked[1].replace(",", "")) > 10_000
    repl.do("", "dtl>")
    repl.do(":list", "no clauses")


def test_output_arrives_above_the_line_being_typed_and_a_flood_is_throttled(repl, shop):
    action = 'printf("order %d for %s", args[0]->number, stringof(args[0]->customer->name));'
    repl.do(f"{ORDER} {{ {action} @orders = count(); }}", "live")
    repl.send(":print @ord")
    repl.expect_line("dtl> :print @ord")
    shop.serve(2)
    repl.expect(r"order 2 for \\x1b\]0;title\\x07\\x1b\[2Jeve\ndtl> :print @ord$")
    assert repl.screen.title == ""

    def accounted():
        withheld = re.findall(r"output throttled: ([\d,]+) not shown", repl.text)
        return repl.text.count("eve\n") + sum(int(n.replace(",", "")) for n in withheld)

    taken = shop.serve(10_000)
    repl.until(lambda: accounted() == taken, "every record to be shown or counted")
    assert repl.text.count("eve\n") < taken / 2
    repl.do("ers", f" {taken}$")


def test_completion_highlighting_and_history(start, shop):
    with start("-p", shop.pid) as repl:
        repl.ready()
        repl.send("pid$target:a.out:tkord")
        repl.expect(r"take_order +shop")
        repl.send("\t:entry { trace(args[0]->cus")
        repl.expect(r"customer +struct customer \*")
        repl.expect(r"\| void trace\(")
        repl.send("\t->vis")
        repl.expect(r"visits +int")
        repl.send("\t); }")
        clause = f"{ORDER} {{ trace(args[0]->customer->visits); }}"
        repl.expect_line(f"dtl> {clause}")
        assert len({repl.colour_of(word) for word in ("pid$", "trace", "customer")}) == 3
        repl.do("", "live")
        repl.send(CTRL_D)
        assert repl.finish() == 0
    with start(NO_COLOR="1") as repl:
        repl.ready()
        repl.send("pid$target:a")
        repl.expect_line(f"dtl> {clause}")
        repl.send(f"{CTRL_C}help\r{UP}")
        repl.expect(":quit")
        assert not re.search(rb"\x1b\[(\d+;)*(3|4|9|10)\d[;m]", repl.raw)


def test_a_terminal_that_answers_no_questions_has_the_toolbar_too(start, shop):
    with start("-p", shop.pid) as repl:
        repl.screen.write_process_input = lambda _: None
        repl.ready()
        repl.do(f"{ORDER} {{ trace(4321); }}", "live")
        shop.serve(1)
        repl.expect(r"(?s)take_order:entry +4321\ndtl>.*\| 1 probe \|")


def test_a_dumb_terminal_still_gets_output(start):
    with start(TERM="dumb") as repl:
        repl.ready()
        repl.enter("tick-100ms { trace(4300 + 21); }", "4321")
        repl.process.send_signal(signal.SIGTERM)
        assert repl.finish() == 0


def test_targets_come_and_go_while_clauses_and_values_stay(start, program, shop, tmp_path):
    script = "pid$target:a.out:$1:entry { @orders = count(); }\nEND { printf($$2); }\n"
    (tmp_path / "count.d").write_text(script)
    with start() as repl:
        repl.expect("no target")
        repl.do(f":run {program} 300", "held until")
        assert re.search(r"shop +\d+ functions, symtab and DWARF +\S", repl.do(":modules", "libc"))
        assert "1 probe" in repl.do(":probes pid$target:a.out:take*:entry", "take_order +entry")
        repl.do(":load count.d take_order 'the end'", r"(?s)\[1, 2\] live.*taken 300")
        repl.expect(r"^pid \d+ .*exited")
        repl.do(f":attach {shop.pid}", "attached to")
        shop.serve(20)
        repl.do(":detach", "detached from")
        shop.serve(1000)
        repl.do(f":run --hold {program} 1", "held until :continue")
        assert repl.value("@orders") == 320
        repl.do(":continue", "taken 1$")
        assert repl.value("@orders") == 321
        repl.do("tick-10ms { exit(0); }", r"exit\(\) has stopped")
        repl.process.send_signal(signal.SIGTERM)
        repl.expect(r"the end\s+@orders:\s+321")
        assert repl.finish() == 0


def test_an_aggregation_alone_prints_and_ctrl_c_interrupts_a_command(repl, shop, tmp_path):
    repl.do(COUNT, "live")
    shop.serve(12)
    for text in ("@orders", "printa(@orders);"):
        assert re.search(r"@orders:\s+12", repl.do(text, "^@orders:"))
    os.mkfifo(tmp_path / "nobody")
    for command in (":flame @orders nobody", ":load nobody"):
        start = repl.position
        repl.send(f"{command}\r")
        repl.until(lambda start=start: repl.position > start, "the command to be taken")
        repl.send(CTRL_C)
        repl.expect("^interrupted$", start)
        repl.ready()
        os.rename(tmp_path / "nobody", tmp_path / f"abandoned{start}")
        os.mkfifo(tmp_path / "nobody")
    assert shop.serve(30) == repl.value("@orders") == 42
    repl.do(":flame @orders graph.svg", r"wrote graph.svg \(svg")
    assert "<svg" in (tmp_path / "graph.svg").read_text()
