/* A path that is built from its last name backwards. */
#ifndef DTL_PATH_WALK_H
#define DTL_PATH_WALK_H

#include "fire.h"

#define PATH_BYTES 4096
#define NAME_BYTES 256

/* It lies in the firing's memory. */
struct path_walk {
	u64 node; /* whose name is next: a dentry, or a cgroup */
	u64 mount;
	u64 start; /* of the text so far, which ends at PATH_BYTES - 1 */
	char text[PATH_BYTES + NAME_BYTES]; /* the verifier allows for a name at any start */
};

DTL_INLINE struct path_walk *begin_path(struct dtl_firing *f, u64 offset)
{
	struct path_walk *walk;

	if (offset > DTL_CONST(memory_bytes) - sizeof(*walk))
		return NULL;
	walk = (void *)f->memory + offset;
	walk->start = PATH_BYTES - 1;
	walk->text[PATH_BYTES - 1] = 0;
	return walk;
}

/* Gives 0 if there is no room for it and a slash. */
DTL_INLINE int prepend_name(struct path_walk *walk, u64 name, u64 length)
{
	if (length >= walk->start)
		return 0;
	walk->start -= length;
	DTL_OPAQUE(length);
	bpf_probe_read_kernel(walk->text + (walk->start & (PATH_BYTES - 1)), length & (NAME_BYTES - 1),
			      name);
	return 1;
}

DTL_INLINE void prepend_slash(struct path_walk *walk)
{
	walk->text[--walk->start & (PATH_BYTES - 1)] = '/';
}

/* The kernel address of the text. */
DTL_INLINE u64 finish_path(struct path_walk *walk)
{
	if (walk->start == PATH_BYTES - 1)
		prepend_slash(walk);
	/* A function may not return a pointer, but what is read back from memory is a number. */
	DTL_SHARED(walk->node) = (u64)walk->text;
	return DTL_SHARED(walk->node) + walk->start;
}

#endif
