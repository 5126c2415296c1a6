/* Counts the forks of chosen processes; see dtl/process/hooks.py. */
#include "fire.h"

DTL_PROGRAM(dtl_count_fork, u64 *arguments)
{
	u64 parent = arguments[0], child = arguments[1], memory = DTL_OFFSET(task_struct, mm);
	u32 pid = dtl_task_pid(parent);

	if (bpf_map_lookup_elem(DTL_MAP(fork_parents), &pid) &&
	    DTL_KERNEL(u64, child + memory) != DTL_KERNEL(u64, parent + memory))
		__sync_fetch_and_add((u64 *)DTL_DATA(forks), 1);
	return 0;
}
