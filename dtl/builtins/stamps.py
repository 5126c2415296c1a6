"""The C that fills in a record's stamp, for the option `timeline`. It cannot fault."""

from __future__ import annotations

from dtl.abi.layout import STAMP, WORD, RecordLayout
from dtl.builtins.goroutines import use_owners
from dtl.builtins.records import at
from dtl.ir.builtin import Emitter
from dtl.ir.tree import Clause
from dtl.providers.base import Needs
from dtl.providers.registry import route

FIRING_TIME = "firing_time"  # an area that each firing starts at 0
_GOID = "!f->task && dtl_goroutine_state(f) & DTL_HAS_GOID ? f->goroutine.goid : 0"


def stamp_needs(clause: Clause) -> Needs:
    """A goroutine is looked for where a program's own code fires the probes."""
    providers = (each for enabling in clause.enablings for each in route(enabling.description))
    return Needs.THREAD if all(each.fired_by_code for each in providers) else Needs.NOTHING


def emit_stamp(gen: Emitter, layout: RecordLayout) -> None:
    use_owners(gen)
    gen.include("process.h")
    *numbers, process, thread = layout.slots[: len(STAMP.fields)]
    # `timestamp` moves on between clauses, but a firing's records must be seen to be of one.
    time = f"DTL_WORD({gen.area(FIRING_TIME, WORD)})"
    gen.line(f"{time} = {time} ?: dtl_timestamp(f);")
    values = (time, "dtl_pid(f)", "dtl_tid(f)", _GOID)
    for slot, value in zip(numbers, values, strict=True):
        gen.line(f"DTL_WORD({at(gen, slot.offset)}) = {value};")
    gen.line(f"dtl_name_of(dtl_task(f), DTL_AT({at(gen, process.offset)}), {process.field.size});")
    gen.line(
        f"bpf_probe_read_kernel_str(DTL_AT({at(gen, thread.offset)}), {thread.field.size}, "
        "dtl_task(f) + DTL_OFFSET(task_struct, comm));"
    )
