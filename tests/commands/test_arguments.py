"""Flags, read without running anything."""

from pathlib import Path

import pytest

from dtl.base.errors import UsageError
from dtl.commands.arguments import interpreter_options, read_arguments
from dtl.config.flags import COMMANDS, TRACE
from dtl.config.options import Options
from tests.support.running import dtl


def test_flags_combine_repeat_and_mix_with_macro_arguments():
    arguments = read_arguments(
        ["-qZn", "BEGIN", "7", "-p1", "-p", " 2", "-xbufsize=1m", "--", "-3"]
    )
    assert arguments.every("n") == ["BEGIN"]
    assert arguments.pids() == [1, 2]
    assert arguments.operands == ("7", "-3")
    assert arguments.options(Options()) == Options(quiet=True, zdefs=True, bufsize=1 << 20)


def test_the_preprocessors_flags_keep_their_order():
    options = read_arguments(["-C", "-DA=1", "-UA", "-I", "my dir"]).options(Options())
    assert options.cppargs == ("-DA=1", "-UA", "-Imy dir")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-x", "bufsiz=1m"], "did you mean bufsize"),
        (["-b", "lots"], "takes a number"),
        (["--formt", "json"], "did you mean --format"),
        (["-n"], "-n requires argument"),
        (["-p", "12,,34"], "by pid or name"),
        (["-y"], "-y not recognized"),
    ],
)
def test_a_wrong_flag_names_its_fault(words, cause):
    with pytest.raises(UsageError, match=cause):
        arguments = read_arguments(words)
        arguments.options(Options())
        arguments.pids()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("#!/usr/sbin/dtrace -qs", Options(quiet=True)),
        ("#! /usr/sbin/dtrace -CZs", Options(cpp=True, zdefs=True)),
        ("#!/usr/bin/env -S dtl -x strsize=64 -s", Options(strsize=64)),
        ("#!/usr/sbin/dtrace -32 -qs", Options()),
        ("#!/bin/sh -q", Options()),
        ("/* dtrace -q */", Options()),
    ],
)
def test_a_scripts_first_line_gives_options(line, expected):
    assert interpreter_options(f"{line}\nBEGIN {{}}", Options()) == expected


@pytest.mark.parametrize("command", [TRACE, *COMMANDS], ids=lambda command: command.name)
def test_help_shows_every_flag(command):
    shown = dtl(*command.name.split(), "--help").out
    assert all(spelling in shown for flag in command.flags for spelling in flag.spellings)


def test_a_second_command_is_refused_where_only_one_would_run():
    assert "only once" in dtl("annotate", "libc:free", "-c", "true", "-c", "ls", status=2).err


def test_no_script_and_no_terminal_is_a_usage_error():
    assert "give -n or -s" in dtl(status=2).err
    assert "did you mean dtl -n 'BEGIN {}'" in dtl("BEGIN {}", status=2).err


def test_the_manual_has_every_flag_and_command():
    page = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    wanted = [f"`dtl {command.name}" for command in COMMANDS]
    wanted += [f"`{s}" for c in (TRACE, *COMMANDS) for flag in c.flags for s in flag.spellings]
    assert [text for text in wanted if text not in page] == []
