/* The path of a cgroup, as /proc/PID/cgroup gives it to dtl. */
#include "cgroups.h"
#include "path_walk.h"

DTL_STATIC(dtl_cgroup_path_step, u64 step, struct path_walk **state)
{
	struct path_walk *walk = *state;
	u64 cgroup = walk->node, name;
	long size;

	walk->node = cgroup_parent(cgroup);
	if (!walk->node || cgroup_id(cgroup) == DTL_CONST(cgroup_root))
		return 1;
	name = DTL_KERNEL(u64, cgroup_node(cgroup) + DTL_OFFSET(kernfs_node, name));
	/* The spare room behind the text serves to measure the name. */
	size = bpf_probe_read_kernel_str(walk->text + PATH_BYTES, NAME_BYTES, name);
	if (size <= 0 || !prepend_name(walk, name, size - 1))
		return 1;
	prepend_slash(walk);
	return 0;
}

/* The kernel address of the text. */
DTL_FUNCTION(dtl_cgroup_path, struct dtl_firing *f, u64 offset)
{
	struct path_walk *walk = f ? begin_path(f, offset) : NULL;

	if (!walk)
		return 0;
	walk->node = cgroup_of_firing(f);
	bpf_loop(MOST_CGROUP_LEVELS, DTL_CALLBACK(dtl_cgroup_path_step), &walk, 0);
	return finish_path(walk);
}
