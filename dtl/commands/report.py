"""`dtl report`: names and prints recordings."""

from __future__ import annotations

from dtl.base.errors import UsageError
from dtl.commands.arguments import Arguments
from dtl.commands.destination import Destination
from dtl.commands.messages import say
from dtl.config.options import Options
from dtl.model.values import Aggregation, Record
from dtl.output.text import TextWriter
from dtl.recording.report import Report


def run(arguments: Arguments) -> int:
    if not arguments.operands:
        raise UsageError("report needs a file, as 'dtl --record FILE' writes")
    destination = Destination(arguments)
    options = destination.implied(arguments.options(Options()))
    with Report(arguments.operands, options, say) as report, destination.stream() as stream:
        writer = destination.writer(stream, report.options)
        for event in report.events(writer if isinstance(writer, TextWriter) else None):
            writer.write(event)
            if not isinstance(event, Record | Aggregation):
                writer.flush()
                say(event)
        writer.finish()
    return 0
