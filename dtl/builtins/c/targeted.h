#include "cgroups.h"
#include "targets.h"

struct ascent {
	u64 cgroup;
	u64 found;
};

DTL_STATIC(dtl_ascend, u64 step, struct ascent *ascent)
{
	u64 id = cgroup_id(ascent->cgroup);

	if (bpf_map_lookup_elem(DTL_MAP(target_cgroups), &id)) {
		ascent->found = 1;
		return 1;
	}
	ascent->cgroup = cgroup_parent(ascent->cgroup);
	return !ascent->cgroup;
}

/* Whether it is one of the target cgroups, or lies below one. */
DTL_FUNCTION(dtl_in_cgroups, u64 cgroup)
{
	struct ascent ascent = { cgroup, 0 };

	bpf_loop(MOST_CGROUP_LEVELS, DTL_CALLBACK(dtl_ascend), &ascent, 0);
	return ascent.found;
}

DTL_FUNCTION(dtl_targeted, struct dtl_firing *f)
{
	u32 pid;

	if (!f)
		return 0;
	if (DTL_CONST(has_cgroups) && f->cgroup)
		return dtl_in_cgroups(f->cgroup);
	pid = dtl_pid(f);
	if (reasons_of(pid) & ~TARGET_PROBED)
		return 1;
	return DTL_CONST(has_cgroups) && pid != DTL_CONST(own_pid) &&
	       dtl_in_cgroups(cgroup_of_firing(f));
}

/* A child is a target from its first instant, which comes before ptrace reports it. */
DTL_PROGRAM(dtl_inherit_target, u64 *arguments)
{
	u32 parent = dtl_task_pid(arguments[0]), child = dtl_task_pid(arguments[1]);
	u64 inherited = reasons_of(parent) & (TARGET_FOLLOWED | TARGET_MAPS_FILE);

	/* A row that is there already was an earlier process's. */
	if (child && child != parent && (inherited || reasons_of(child)))
		set_reasons(child, inherited);
	return 0;
}
