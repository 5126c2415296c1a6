/*
 * Learns the range of an address from the kernel's mappings, and tells Python of a new module.
 * A loop of its own would take another level of calls, so the work is cut into steps of the walk.
 */
#ifndef DTL_WALK_LEARN_H
#define DTL_WALK_LEARN_H

#include "fire.h"
#include "walk_state.h"

#define VM_EXEC 0x04
#define VM_MAYSHARE 0x80
#define OVERLAYFS_MAGIC 0x794c7630
#define PATH_STEPS 128
#define MOST_LEARNING_STEPS (MAPLE_STEPS + PATH_STEPS + 2)
#define NO_WORD (1ull << 62) /* addresses that are no code get words from here up, with no rule */
#define FAILED_RANGE_SIZE 1 /* marks a search that failed; no mapping and no hole is so small */

DTL_IMPORT(dtl_search_range, struct dtl_firing *f);
DTL_IMPORT(dtl_describe_range, struct dtl_firing *f);
DTL_IMPORT(dtl_extend_path, struct dtl_firing *f);
DTL_IMPORT(dtl_announce_module, struct dtl_firing *f, u64 pid);

DTL_INLINE void begin_learning(struct walk *w, u64 address)
{
	vma_search_begin(&w->search, w->stamp.mm, address);
	w->learning = LEARN_MAPPING;
	w->learning_steps = 0;
}

DTL_INLINE void keep_range(struct walk *w, u64 module)
{
	w->range.to_word += module << WORD_MODULE_SHIFT;
	w->ranges[w->ranges_learnt++ & (RANGES - 1)] = w->range;
	w->learning = LEARN_NOTHING;
}

/* If the search fails, the address counts as no code, so that the step that waits can go on. */
DTL_FUNCTION(dtl_search_range, struct dtl_firing *f)
{
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	if (vma_search_step(&w->search)) {
		w->learning = LEARN_MODULE;
	} else if (++w->learning_steps == MAPLE_STEPS) {
		w->range.start = w->search.address;
		w->range.size = FAILED_RANGE_SIZE;
		w->range.to_word = NO_WORD - w->search.address;
		w->range.kind = RANGE_NOT_CODE;
		w->learning = LEARN_NOTHING;
	}
	return 0;
}

/* From Linux 6.7 a mapping holds an overlay's real file, with the overlay's path beside it. */
DTL_INLINE u64 visible_path(u64 file)
{
	u64 beside = DTL_OFFSET(backing_file, user_path), dentry, super;

	if (beside != DTL_MISSING) {
		dentry = DTL_KERNEL(u64, file + beside + DTL_OFFSET(path, dentry));
		super = DTL_KERNEL(u64, dentry + DTL_OFFSET(dentry, d_sb));
		if (DTL_KERNEL(u64, super + DTL_OFFSET(super_block, s_magic)) == OVERLAYFS_MAGIC)
			return file + beside;
	}
	return file + DTL_OFFSET(file, f_path);
}

DTL_INLINE u64 vdso_address(u64 mm)
{
	u64 context = mm + DTL_OFFSET(mm_struct, context);

	return DTL_KERNEL(u64, context + DTL_OFFSET(mm_context_t, vdso));
}

/* The page in which the kernel steps probed instructions, and catches probed returns. */
DTL_INLINE u64 uprobes_address(u64 mm)
{
	u64 area = DTL_KERNEL(u64, mm + DTL_OFFSET(mm_struct, uprobes_state) +
					   DTL_OFFSET(uprobes_state, xol_area));

	return DTL_KERNEL(u64, area + DTL_OFFSET(xol_area, vaddr));
}

/* Keys anonymous code by its process, and cuts the range down to what one module can span. */
DTL_INLINE void describe_anonymous(struct walk *w, struct module_key *key)
{
	u64 base = w->search.address & -MODULE_SPAN, end = w->search.last + 1;

	key->device = 0;
	key->generation = bpf_get_current_pid_tgid() >> 32;
	key->inode = w->stamp.process_start;
	key->size = w->stamp.exec_count;
	key->modified = w->announcement.offset = base;
	if (w->range.start < base)
		w->range.start = base;
	if (end > base + MODULE_SPAN)
		end = base + MODULE_SPAN;
	w->range.size = end - w->range.start;
	w->range.to_word = -base;
	w->range.kind = w->search.first == uprobes_address(w->stamp.mm) ? RANGE_UPROBES
									 : RANGE_ANONYMOUS;
}

/* Sets w->range from the mapping that was found. A module with no id yet takes further steps. */
DTL_FUNCTION(dtl_describe_range, struct dtl_firing *f)
{
	u64 flags, file, offset, module;
	struct walk *w;

	if (!f || !(f = dtl_as_map_value(f)))
		return 0;
	w = walk_of(f);
	w->range.start = w->search.first;
	w->range.size = w->search.last - w->search.first + 1;
	w->range.to_word = -w->range.start;
	w->range.kind = RANGE_NOT_CODE;
	flags = DTL_KERNEL(u64, w->search.vma + DTL_OFFSET(vm_area_struct, vm_flags));
	if (!(flags & VM_EXEC)) {
		keep_range(w, NO_WORD >> WORD_MODULE_SHIFT);
		return 0;
	}
	w->range.kind = RANGE_MODULE;
	file = DTL_KERNEL(u64, w->search.vma + DTL_OFFSET(vm_area_struct, vm_file));
	if (!file && w->range.start == vdso_address(w->stamp.mm)) {
		keep_range(w, MODULE_VDSO);
		return 0;
	}
	offset = DTL_KERNEL(u64, w->search.vma + DTL_OFFSET(vm_area_struct, vm_pgoff));
	offset *= DTL_CONST(page_bytes);
	/* Loaders map files privately. Shared code is a JIT compiler's, mapped twice. */
	if (flags & VM_MAYSHARE || offset + w->range.size >= MODULE_SPAN)
		file = 0;
	if (file) {
		w->announcement.offset = offset;
		w->range.to_word += offset;
		key_of_file(&w->module_key, file);
	} else {
		describe_anonymous(w, &w->module_key);
	}
	if ((module = module_of(&w->module_key))) {
		keep_range(w, module);
		return 0;
	}
	w->path_size = w->learning_steps = 0;
	w->learning = file ? LEARN_PATH : LEARN_ID;
	if (file) {
		u64 path = visible_path(file);

		w->dentry = DTL_KERNEL(u64, path + DTL_OFFSET(path, dentry));
		w->mount = DTL_KERNEL(u64, path + DTL_OFFSET(path, mnt)) - DTL_OFFSET(mount, mnt);
	}
	return 0;
}

/* Appends one name of the path, or crosses one mount. True once the path is finished. */
DTL_INLINE int path_step(struct walk *w)
{
	u64 dentry = w->dentry, mount = w->mount, size = w->path_size, name;
	u64 root = DTL_KERNEL(u64, mount + DTL_OFFSET(mount, mnt) + DTL_OFFSET(vfsmount, mnt_root));

	if (dentry == root) {
		w->dentry = DTL_KERNEL(u64, mount + DTL_OFFSET(mount, mnt_mountpoint));
		w->mount = DTL_KERNEL(u64, mount + DTL_OFFSET(mount, mnt_parent));
		return w->mount == mount;
	}
	if (size >= PATH_BYTES)
		return 1;
	name = DTL_KERNEL(u64, dentry + DTL_OFFSET(dentry, d_name) + DTL_OFFSET(qstr, name));
	DTL_OPAQUE(size);
	w->path_size += bpf_probe_read_kernel_str(&w->announcement.path[size & (PATH_BYTES - 1)],
						  NAME_BYTES, name);
	w->dentry = DTL_KERNEL(u64, dentry + DTL_OFFSET(dentry, d_parent));
	return w->dentry == dentry;
}

DTL_FUNCTION(dtl_extend_path, struct dtl_firing *f)
{
	if (f && (path_step(walk_of(f)) || ++walk_of(f)->learning_steps == PATH_STEPS))
		walk_of(f)->learning = LEARN_ID;
	return 0;
}

/*
 * Gives the module an id. The path goes along since the mapping, or its process, may be gone when
 * Python looks. The announcement is in the ring before any stack can hold the id.
 */
DTL_FUNCTION(dtl_announce_module, struct dtl_firing *f, u64 pid)
{
	u64 size, module = MODULE_UNKNOWN;
	struct announcement *a;
	struct walk *w;

	if (!f || !(f = dtl_as_map_value(f)))
		return 0;
	w = walk_of(f);
	a = &w->announcement;
	a->device = w->module_key.device;
	a->inode = a->device ? w->module_key.inode : 0;
	a->pid = pid;
	a->start = w->search.first;
	a->end = w->search.last + 1;
	size = w->path_size;
	DTL_OPAQUE(size);
	if (size > sizeof(a->path))
		size = 0;
	size += sizeof(*a) - sizeof(a->path);
	if (bpf_ringbuf_query(DTL_MAP(announcements), 0) <= DTL_CONST(announcement_backlog)) {
		a->module = new_module();
		if (!bpf_ringbuf_output(DTL_MAP(announcements), a, size, 0))
			module = register_module(&w->module_key, a->module);
	}
	keep_range(w, module);
	return 0;
}

DTL_INLINE void go_on_learning(struct dtl_firing *f)
{
	u64 stage = walk_of(f)->learning;

	if (stage == LEARN_MAPPING)
		dtl_search_range(f);
	else if (stage == LEARN_MODULE)
		dtl_describe_range(f);
	else if (stage == LEARN_PATH)
		dtl_extend_path(f);
	else
		dtl_announce_module(f, dtl_task_pid(bpf_get_current_task()));
}

#endif
