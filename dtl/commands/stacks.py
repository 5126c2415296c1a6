"""`dtl stacks`: what every thread of the targets is doing now."""

from __future__ import annotations

import time
from contextlib import closing

from dtl.base.errors import UsageError
from dtl.commands.arguments import Arguments
from dtl.commands.destination import Destination
from dtl.commands.messages import say
from dtl.commands.targets import duration, names_targets, take_targets
from dtl.config.options import Options
from dtl.output.progress import working
from dtl.output.threads import write_dump
from dtl.session import Session

_PAUSE = 0.05  # seconds between looks at whether the targets are still there


def run(arguments: Arguments) -> int:
    if arguments.operands or not names_targets(arguments):
        word = arguments.operands[0] if arguments.operands else "PID"
        raise UsageError(f"stacks takes a target and nothing else, as in 'dtl stacks -p {word}'")
    destination, delay = Destination(arguments), duration(arguments)
    options = destination.implied(arguments.options(Options()))
    with closing(Session(options=options, warn=say)) as session:
        session.context.modules.progress = working
        take_targets(session, arguments)
        if delay:
            session.resume()
            end = time.monotonic() + delay
            while session.targets and (left := end - time.monotonic()) > 0:
                time.sleep(min(left, _PAUSE))
        with working("reading the threads"):
            dump = session.threads()
    with destination.stream() as stream:
        write_dump(dump, stream, destination.writer(stream, options), options, say)
    return 0
