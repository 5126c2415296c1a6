"""`dtl report`: names and prints recordings, or compares two."""

from __future__ import annotations

from fractions import Fraction
from typing import TYPE_CHECKING

from dtl.base.errors import DtlError, UsageError
from dtl.commands.arguments import Arguments
from dtl.commands.destination import Destination
from dtl.commands.messages import say
from dtl.config.options import Options
from dtl.model.values import Aggregation, Record
from dtl.output.writer import Described
from dtl.recording.report import Report

if TYPE_CHECKING:
    from dtl.output.whole_run import Outcome


def run(arguments: Arguments) -> int:
    if not arguments.operands:
        raise UsageError("report needs a file, as 'dtl --record FILE' writes")
    destination = Destination(arguments)
    options = destination.implied(arguments.options(Options()))
    if arguments.has("diff"):
        return _compare(arguments, destination, options)
    if arguments.has("scale") or arguments.has("normalize"):
        raise UsageError("--scale and --normalize go with --diff")
    with Report(arguments.operands, options, say) as report, destination.stream() as stream:
        writer = destination.writer(stream, report.options)
        for event in report.events(writer):
            writer.write(event)
            if not isinstance(event, Record | Aggregation):
                writer.flush()
                say(event)
        if isinstance(writer, Described):
            writer.describe(report.run())
        writer.finish()
    return 0


def _compare(arguments: Arguments, destination: Destination, options: Options) -> int:
    from dtl.output.difference import compare

    if len(arguments.operands) != 2:
        raise UsageError("--diff takes two recordings: the earlier, then the later")
    if arguments.has("scale") and arguments.has("normalize"):
        raise UsageError("give only one of --scale and --normalize")
    open_writer = destination.comparison()
    before, after = (_gather(path, options) for path in arguments.operands)
    lengths = [each.runs[0].nanoseconds or 0 for each in (before, after)]
    scale, notes = Fraction(1), []
    if arguments.has("scale"):
        if not all(lengths):
            raise DtlError(
                f"{arguments.operands[lengths.index(0)]} does not say how long its trace ran; "
                "--normalize scales by the totals"
            )
        scale = Fraction(lengths[1], lengths[0])
        notes = [f"the earlier run's counts and sums are multiplied by {float(scale):.4g}"]
    elif arguments.has("normalize"):
        notes = ["the earlier run's counts and sums are scaled to the later one's totals"]
    for note in notes:
        say(note)
    outcome = compare(before, after, None if arguments.has("normalize") else scale, say)
    with destination.stream() as stream:
        open_writer(stream, options, say).show(outcome._replace(notes=[*notes, *outcome.notes]))
    return 0


def _gather(path: str, options: Options) -> Outcome:
    from dtl.output.whole_run import Gatherer

    gatherer = Gatherer()
    with Report([path], options._replace(lines=False), say) as report:
        for event in report.events():
            gatherer.add(event)
        outcome = gatherer.outcome()._replace(runs=[report.run()])
    for note in (*outcome.drops, *outcome.notes):
        say(f"{path}: {note}")
    return outcome
