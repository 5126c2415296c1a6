/* Which processes are targets. dtl/live/roster.py keeps the tables. */
#include "task.h"

/* Why a process is in the table of targets. */
enum {
	TARGET_NAMED = 1, /* it was named, or is a descendant that is followed */
};

DTL_FUNCTION(dtl_targeted, struct dtl_firing *f)
{
	u32 pid;

	if (!f)
		return 0;
	pid = dtl_pid(f);
	return !!bpf_map_lookup_elem(DTL_MAP(targets), &pid);
}

/* A child is a target from its first instant, which comes before ptrace reports it. */
DTL_PROGRAM(dtl_inherit_target, u64 *arguments)
{
	u32 parent = dtl_task_pid(arguments[0]), child = dtl_task_pid(arguments[1]);
	u64 *reasons = bpf_map_lookup_elem(DTL_MAP(targets), &parent);
	u64 inherited = reasons ? *reasons & DTL_CONST(inherited_reasons) : 0;

	if (parent == child || !child)
		return 0;
	if (inherited)
		bpf_map_update_elem(DTL_MAP(targets), &child, &inherited, BPF_ANY);
	else if (bpf_map_lookup_elem(DTL_MAP(targets), &child)) /* an earlier process's row */
		bpf_map_delete_elem(DTL_MAP(targets), &child);
	return 0;
}
