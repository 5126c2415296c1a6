"""Runs a table of clauses against a program that prints its own values as `own NAME: TEXT`."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from tests.support.running import dtl

PROGRAMS = Path(__file__).with_name("programs")
SEEDS = int(os.environ.get("DTL_VALUE_SEEDS", 1))  # more make the random tests longer


class Outcome(NamedTuple):
    own: dict  # what the program printed, by name
    text: dict  # what each clause printed, or "fault: " and why
    values: dict  # of each clause's last action, as JSON has them


def at(probe, **bodies):
    """The clauses of one probe, by name."""
    return {name: f"pid$target:a.out:{probe} {{ {body} }}" for name, body in bodies.items()}


def printing(probe, holder, *members):
    return at(probe, **{member: f"print({holder}{member})" for member in members})


def trace(program, clauses, folder, *flags):
    script = "\n".join(
        clause.replace("{ ", f'{{ printf("{name}:"); ', 1) for name, clause in clauses.items()
    )
    output = folder / "events.jsonl"
    result = dtl("-q", "-o", output, *flags, "-n", script, "-c", program)
    outcome = Outcome(dict(re.findall(r"(?m)^own (\w+): (.*)$", result.out)), {}, {})
    for event in map(json.loads, output.read_text().splitlines()):
        if event["type"] == "error":
            outcome.text[list(clauses)[event["clause"] - 1]] = f"fault: {event['message']}"
        elif event["type"] == "record":
            name, _, text = event["text"].partition(":")
            outcome.text[name] = text.rstrip("\n")
            outcome.values[name] = event["items"][-1]["values"][-1]
    return outcome


def on_one_line(text):
    """As it would be if no list were too long for a line."""
    text = re.sub(r"(?<= \{)\n *", " ", text)
    text = re.sub(r",\n *(?=[\])}])", "", text)
    return re.sub(r"(?<=,)\n *", " ", re.sub(r"(?<!,)\n *", "", text))


def squeezed(text):
    """Without the spaces that are outside quotes."""
    return re.sub(r'("(?:\\.|[^"\\])*")| ', r"\1", on_one_line(text))


def refusal(program, probe, body):
    return dtl("-e", "-n", at(probe, only=body)["only"], "-c", program, status=1).err
