"""`dtl report`: names and prints recordings."""

from __future__ import annotations

from dtl.commands.arguments import Arguments
from dtl.commands.destination import Destination
from dtl.commands.messages import say
from dtl.errors import UsageError
from dtl.options import Options
from dtl.output.text import TextWriter
from dtl.results.report import Report
from dtl.values import Aggregation, Record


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
