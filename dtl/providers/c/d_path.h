/* The path of a struct path. */
#include "path_walk.h"

#define MOST_STEPS 512

DTL_STATIC(dtl_d_path_step, u64 step, struct path_walk **state)
{
	struct path_walk *walk = *state;
	u64 dentry = walk->node, mount = walk->mount, parent, name;
	u64 visible_part = mount + DTL_OFFSET(mount, mnt);

	if (dentry == DTL_KERNEL(u64, visible_part + DTL_OFFSET(vfsmount, mnt_root))) {
		walk->mount = DTL_KERNEL(u64, mount + DTL_OFFSET(mount, mnt_parent));
		walk->node = DTL_KERNEL(u64, mount + DTL_OFFSET(mount, mnt_mountpoint));
		return walk->mount == mount;
	}
	name = dentry + DTL_OFFSET(dentry, d_name);
	if (!prepend_name(walk, DTL_KERNEL(u64, name + DTL_OFFSET(qstr, name)),
			  DTL_KERNEL(u32, name + DTL_OFFSET(qstr, len))))
		return 1;
	parent = DTL_KERNEL(u64, dentry + DTL_OFFSET(dentry, d_parent));
	if (!parent || parent == dentry) /* it is in no directory, as a memfd is */
		return 1;
	prepend_slash(walk);
	walk->node = parent;
	return 0;
}

/* The kernel address of the text, or 0 if `path` cannot be read. It can end at the mount point. */
DTL_FUNCTION(dtl_d_path, struct dtl_firing *f, u64 path, u64 offset, u64 only_mount)
{
	u64 mount = DTL_KERNEL(u64, path + DTL_OFFSET(path, mnt));
	struct path_walk *walk = f && mount ? begin_path(f, offset) : NULL;

	if (!walk)
		return 0;
	walk->node = DTL_KERNEL(u64, only_mount ? mount + DTL_OFFSET(vfsmount, mnt_root) :
						  path + DTL_OFFSET(path, dentry));
	walk->mount = mount - DTL_OFFSET(mount, mnt);
	bpf_loop(MOST_STEPS, DTL_CALLBACK(dtl_d_path_step), &walk, 0);
	return finish_path(walk);
}
