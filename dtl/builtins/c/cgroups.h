/* The kernel's tree of cgroups, version 2. */
#ifndef DTL_CGROUPS_H
#define DTL_CGROUPS_H

#include "fire.h"

#define MOST_CGROUP_LEVELS 4096

/* The one that the firing is about. */
DTL_INLINE u64 cgroup_of_firing(struct dtl_firing *f)
{
	return f->cgroup ?: dtl_cgroup_of(dtl_task(f));
}

DTL_INLINE u64 cgroup_node(u64 cgroup)
{
	return DTL_KERNEL(u64, cgroup + DTL_OFFSET(cgroup, kn));
}

/* It is also the inode number of the cgroup's folder. */
DTL_INLINE u64 cgroup_id(u64 cgroup)
{
	return DTL_KERNEL(u64, cgroup_node(cgroup) + DTL_OFFSET(kernfs_node, id));
}

/* 0 for the root. */
DTL_INLINE u64 cgroup_parent(u64 cgroup)
{
	u64 self = DTL_OFFSET(cgroup, self);
	u64 parent = DTL_KERNEL(u64, cgroup + self + DTL_OFFSET(cgroup_subsys_state, parent));

	return parent ? parent - self : 0;
}

#endif
