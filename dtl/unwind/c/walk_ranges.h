/*
 * From an address to its module. The ranges that were looked up stay with the frame until the
 * kernel's own count of changes to the mappings moves, so munmap, exec and a switch of process
 * all invalidate them with no race, and nothing has to watch mmap.
 */
#ifndef DTL_WALK_RANGES_H
#define DTL_WALK_RANGES_H

#include "fire.h"
#include "walk_state.h"

#define VM_EXEC 0x04
#define VM_MAYSHARE 0x80
#define OVERLAYFS_MAGIC 0x794c7630
#define PATH_STEPS 128
#define NO_WORD (1ull << 62) /* from here up, nothing has a rule */

/* A direct load through a pointer whose type the verifier knows: far cheaper than a helper. */
#define MEMBER(type, pointer, offset) (*(type *)((char *)(pointer) + (offset)))

DTL_IMPORT(dtl_recall_range, struct dtl_firing *f, u64 address);
DTL_IMPORT(dtl_learn_range, struct dtl_firing *f, u64 address);

/* Forgets the ranges unless they are still right. False if the thread has no user memory. */
DTL_INLINE int check_ranges(struct walk *w)
{
	void *task = bpf_get_current_task_btf();
	void *mm = MEMBER(void *, task, DTL_OFFSET(task_struct, mm));
	void *leader = MEMBER(void *, task, DTL_OFFSET(task_struct, group_leader));
	u64 changes = DTL_OFFSET(mm_struct, mm_lock_seq), differs;
	struct stamp now;

	if (!mm || !leader)
		return 0;
	/* Without that count, before Linux 6.4, ranges last for one walk. */
	now.version = changes == DTL_MISSING ? w->stamp.version + 1 : MEMBER(u32, mm, changes);
	now.process_start = MEMBER(u64, leader, DTL_OFFSET(task_struct, start_time));
	now.exec_count = MEMBER(u64, task, DTL_OFFSET(task_struct, self_exec_id));
	differs = (now.version ^ w->stamp.version) | (now.process_start ^ w->stamp.process_start) |
		  (now.exec_count ^ w->stamp.exec_count);
	now.mm = (u64)mm;
	DTL_OPAQUE(differs);
	if (differs || now.mm != w->stamp.mm) {
		w->stamp = now;
		w->ranges_learnt = w->range.size = 0;
	}
	return 1;
}

/* Sets w->range, if the address is in a range that is already known. */
DTL_INLINE int recall_range(struct dtl_firing *f, u64 address)
{
	struct walk *w = walk_of(f);

	return address - w->range.start < w->range.size || dtl_recall_range(f, address);
}

DTL_INLINE void find_range(struct dtl_firing *f, u64 address)
{
	if (!recall_range(f, address))
		dtl_learn_range(f, address);
}

DTL_FUNCTION(dtl_recall_range, struct dtl_firing *f, u64 address)
{
	struct range *range;
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	range = w->ranges;
#pragma nounroll
	for (u64 n = 0; n < RANGES && n != DTL_SHARED(w->ranges_learnt); n++, range++) {
		if (address - range->start < range->size) {
			w->range = *range;
			return 1;
		}
	}
	return 0;
}

DTL_STATIC(dtl_search_step, u64 step, struct walk **walk)
{
	return vma_search_step(&(*walk)->search);
}

/* Appends one name of the path, or crosses one mount. */
DTL_STATIC(dtl_path_step, u64 step, struct walk **walk)
{
	struct walk *w = *walk;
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

/*
 * Gives the key an id. The path goes along since the mapping, or its process, may be gone when
 * Python looks. The announcement is in the ring before any stack can hold the id.
 */
DTL_INLINE u64 announce(struct walk *w, struct module_key *key, u64 file)
{
	struct announcement *a = &w->announcement;
	u64 size;

	w->path_size = a->device = a->inode = 0;
	if (file) {
		u64 path = visible_path(file);

		w->dentry = DTL_KERNEL(u64, path + DTL_OFFSET(path, dentry));
		w->mount = DTL_KERNEL(u64, path + DTL_OFFSET(path, mnt)) - DTL_OFFSET(mount, mnt);
		bpf_loop(PATH_STEPS, DTL_CALLBACK(dtl_path_step), &w, 0);
		a->device = key->device;
		a->inode = key->inode;
	}
	a->pid = dtl_task_pid(bpf_get_current_task());
	a->start = w->search.first;
	a->end = w->search.last + 1;
	size = w->path_size;
	DTL_OPAQUE(size);
	if (size > sizeof(a->path))
		size = 0;
	if (bpf_ringbuf_query(DTL_MAP(announcements), 0) > DTL_CONST(announcement_backlog))
		return MODULE_UNKNOWN;
	a->module = new_module();
	if (bpf_ringbuf_output(DTL_MAP(announcements), a, sizeof(*a) - sizeof(a->path) + size, 0))
		return MODULE_UNKNOWN;
	return register_module(key, a->module);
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
	u64 base = w->search.address >> 32 << 32, end = w->search.last + 1;

	key->device = 0;
	key->generation = bpf_get_current_pid_tgid() >> 32;
	key->inode = w->stamp.process_start;
	key->size = w->stamp.exec_count;
	key->modified = w->announcement.offset = base;
	if (w->range.start < base)
		w->range.start = base;
	if (end > base + (1ull << 32))
		end = base + (1ull << 32);
	w->range.size = end - w->range.start;
	w->range.to_word = -base;
	w->range.kind = w->search.first == uprobes_address(w->stamp.mm) ? RANGE_UPROBES
									 : RANGE_ANONYMOUS;
}

DTL_INLINE void describe_code(struct walk *w, u64 flags)
{
	u64 vma = w->search.vma, module;
	u64 file = DTL_KERNEL(u64, vma + DTL_OFFSET(vm_area_struct, vm_file));
	u64 page = DTL_KERNEL(u64, vma + DTL_OFFSET(vm_area_struct, vm_pgoff));
	u64 offset = page * DTL_CONST(page_bytes);
	struct module_key key;

	w->range.kind = RANGE_MODULE;
	if (!file && w->range.start == vdso_address(w->stamp.mm)) {
		w->range.to_word = ((u64)MODULE_VDSO << 32) - w->range.start;
		return;
	}
	/* Loaders map files privately. Shared code is a JIT compiler's, mapped twice. */
	if (flags & VM_MAYSHARE || (offset + w->range.size) >> 32)
		file = 0;
	if (file) {
		key_of_file(&key, file);
		w->announcement.offset = offset;
		w->range.to_word = offset - w->range.start;
	} else {
		describe_anonymous(w, &key);
	}
	module = module_of(&key) ?: announce(w, &key, file);
	w->range.to_word += module << 32;
}

/* Sets w->range from the kernel's mappings. */
DTL_FUNCTION(dtl_learn_range, struct dtl_firing *f, u64 address)
{
	struct walk *w;
	u64 flags;

	if (!f)
		return 0;
	w = walk_of(f);
	vma_search_begin(&w->search, w->stamp.mm, address);
	bpf_loop(MAPLE_STEPS, DTL_CALLBACK(dtl_search_step), &w, 0);
	w->range.kind = RANGE_NOT_CODE;
	w->range.size = 0;
	if (!w->search.found)
		return 0;
	w->range.start = w->search.first;
	w->range.size = w->search.last - w->search.first + 1;
	w->range.to_word = NO_WORD - w->range.start;
	flags = DTL_KERNEL(u64, w->search.vma + DTL_OFFSET(vm_area_struct, vm_flags));
	if (flags & VM_EXEC)
		describe_code(w, flags);
	w->ranges[w->ranges_learnt++ & (RANGES - 1)] = w->range;
	return 0;
}

#endif
