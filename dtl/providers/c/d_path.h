/* The path of a struct path, built from its last name backwards. */
#include "fire.h"

#define PATH_BYTES 4096
#define NAME_BYTES 256
#define MOST_STEPS 512

/* It lies in the firing's memory. */
struct path_walk {
	u64 dentry;
	u64 mount;
	u64 start; /* of the text so far, which ends at PATH_BYTES - 1 */
	char text[PATH_BYTES + NAME_BYTES]; /* the verifier allows for a name at any start */
};

DTL_STATIC(dtl_d_path_step, u64 step, struct path_walk **state)
{
	struct path_walk *walk = *state;
	u64 dentry = walk->dentry, mount = walk->mount, parent, name, length;
	u64 visible_part = mount + DTL_OFFSET(mount, mnt);

	if (dentry == DTL_KERNEL(u64, visible_part + DTL_OFFSET(vfsmount, mnt_root))) {
		walk->mount = DTL_KERNEL(u64, mount + DTL_OFFSET(mount, mnt_parent));
		walk->dentry = DTL_KERNEL(u64, mount + DTL_OFFSET(mount, mnt_mountpoint));
		return walk->mount == mount;
	}
	name = dentry + DTL_OFFSET(dentry, d_name);
	length = DTL_KERNEL(u32, name + DTL_OFFSET(qstr, len));
	if (length >= walk->start)
		return 1;
	walk->start -= length;
	DTL_OPAQUE(length);
	bpf_probe_read_kernel(walk->text + (walk->start & (PATH_BYTES - 1)), length & (NAME_BYTES - 1),
			      DTL_KERNEL(u64, name + DTL_OFFSET(qstr, name)));
	parent = DTL_KERNEL(u64, dentry + DTL_OFFSET(dentry, d_parent));
	if (!parent || parent == dentry) /* it is in no directory, as a memfd is */
		return 1;
	walk->text[--walk->start & (PATH_BYTES - 1)] = '/';
	walk->dentry = parent;
	return 0;
}

/* The kernel address of the text, or 0 if `path` cannot be read. */
DTL_FUNCTION(dtl_d_path, struct dtl_firing *f, u64 path, u64 offset)
{
	u64 mount = DTL_KERNEL(u64, path + DTL_OFFSET(path, mnt));
	struct path_walk *walk;

	if (!f || !mount || offset > DTL_CONST(memory_bytes) - sizeof(*walk))
		return 0;
	walk = (void *)f->memory + offset;
	walk->dentry = DTL_KERNEL(u64, path + DTL_OFFSET(path, dentry));
	walk->mount = mount - DTL_OFFSET(mount, mnt);
	walk->start = PATH_BYTES - 1;
	walk->text[PATH_BYTES - 1] = 0;
	bpf_loop(MOST_STEPS, DTL_CALLBACK(dtl_d_path_step), &walk, 0);
	if (walk->start == PATH_BYTES - 1)
		walk->text[--walk->start & (PATH_BYTES - 1)] = '/';
	/* A function may not return a pointer, but what is read back from memory is a number. */
	DTL_SHARED(walk->dentry) = (u64)walk->text;
	return DTL_SHARED(walk->dentry) + walk->start;
}
