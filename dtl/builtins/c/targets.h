/* Which processes are targets. dtl/live/roster.py keeps the tables. */
#ifndef DTL_TARGETS_H
#define DTL_TARGETS_H

#include "task.h"

/* Why a process is in the table of targets. */
enum {
	TARGET_NAMED = 1,
	TARGET_FOLLOWED = 2, /* and so are its children */
	TARGET_MAPS_FILE = 4, /* one that is probed in every process */
	TARGET_PROBED = 8, /* it is no target, but a description has its pid */
};

DTL_IMPORT(dtl_in_cgroups, u64 cgroup);
DTL_IMPORT(dtl_targeted, struct dtl_firing *f);

DTL_INLINE u64 reasons_of(u32 pid)
{
	u64 *reasons = bpf_map_lookup_elem(DTL_MAP(targets), &pid);

	return reasons ? *reasons : 0;
}

DTL_INLINE void set_reasons(u32 pid, u64 reasons)
{
	if (reasons)
		bpf_map_update_elem(DTL_MAP(targets), &pid, &reasons, BPF_ANY);
	else
		bpf_map_delete_elem(DTL_MAP(targets), &pid);
}

#endif
