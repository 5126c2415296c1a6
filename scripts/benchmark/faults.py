"""What vminfo costs the process that takes the faults."""

from __future__ import annotations

from benchmark.hits import OUTPUT, started
from benchmark.tools import DTL, build, expect, sized, total, tracing

_FAULTS = 1_000_000


def counted() -> dict[str, float]:
    """One round: nanoseconds added to a minor fault by counting it."""
    faults = sized(_FAULTS)

    def cost(*tracer: str) -> float:
        with started(build("faults")) as target:
            untraced = int(target.ask(f"touch {faults}"))
            command = [word.replace("PID", str(target.pid)) for word in tracer]
            with tracing(command, target.pid, OUTPUT):
                traced = int(target.ask(f"touch {faults}"))
        expect(f"the count of {tracer}", total(OUTPUT.read_text()), faults)
        return (traced - untraced) / faults

    action = "/pid == PID/ { @ = count(); }"
    return {
        "dtl": cost(DTL, "-n", f"vminfo:::as_fault {action}"),
        "bpftrace": cost("bpftrace", "-e", f"software:minor-faults:1 {action}"),
    }
