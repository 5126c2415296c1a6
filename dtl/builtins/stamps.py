"""The C that fills in a record's stamp, for the option `timeline`. It cannot fault."""

from __future__ import annotations

from dtl.abi.layout import STAMP, RecordLayout
from dtl.builtins.goroutines import use_owners
from dtl.builtins.records import at
from dtl.ir.builtin import Emitter

_GOID = "!f->task && dtl_goroutine_state(f) & DTL_HAS_GOID ? f->goroutine.goid : 0"


def emit_stamp(gen: Emitter, layout: RecordLayout) -> None:
    use_owners(gen)
    gen.include("process.h")
    *numbers, process, thread = layout.slots[: len(STAMP.fields)]
    values = ("dtl_timestamp(f)", "dtl_pid(f)", "dtl_tid(f)", _GOID)
    for slot, value in zip(numbers, values, strict=True):
        gen.line(f"DTL_WORD({at(gen, slot.offset)}) = {value};")
    gen.line(f"dtl_name_of(dtl_task(f), DTL_AT({at(gen, process.offset)}), {process.field.size});")
    gen.line(
        f"bpf_probe_read_kernel_str(DTL_AT({at(gen, thread.offset)}), {thread.field.size}, "
        "dtl_task(f) + DTL_OFFSET(task_struct, comm));"
    )
