/*
 * Learns the range of an address from the kernel's mappings, and tells Python of a new mapping.
 * A loop of its own would take another level of calls, so the work is cut into steps of the walk.
 */
#ifndef DTL_WALK_LEARN_H
#define DTL_WALK_LEARN_H

#include "fire.h"
#include "walk_state.h"

#define OVERLAYFS_MAGIC 0x794c7630
#define PATH_STEPS 128
#define MOST_LEARNING_STEPS (MAPLE_STEPS + 2 * PATH_STEPS + 12)
#define HASHED_WORDS 32
/* A JIT compiler makes mappings without end, and each one that is announced defers some walks. */
#define MOST_EXAMINED 32
#define NO_WORD (1ull << 62) /* addresses that are no code get words from here up, with no rule */
#define FAILED_RANGE_SIZE 1 /* marks a search that failed; no mapping and no hole is so small */

DTL_IMPORT(dtl_search_range, struct dtl_firing *f);
DTL_IMPORT(dtl_describe_range, struct dtl_firing *f);
DTL_IMPORT(dtl_extend_path, struct dtl_firing *f);
DTL_IMPORT(dtl_find_mapping_id, struct dtl_firing *f);
DTL_IMPORT(dtl_announce_mapping, struct dtl_firing *f, u64 pid);
DTL_IMPORT(dtl_key_by_content, struct dtl_firing *f);
DTL_IMPORT(dtl_apply_placement, struct dtl_firing *f);

DTL_INLINE void begin_learning(struct walk *w, u64 address)
{
	vma_search_begin(&w->search, w->stamp.mm, address);
	w->learning = LEARN_MAPPING;
	w->learning_steps = w->program_first = 0;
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
		w->learning = LEARN_KEY;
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

/* Makes the key that of the region, and cuts the range down to what one id can span. */
DTL_INLINE void describe_anonymous(struct walk *w, union mapping_key *key)
{
	u64 base = w->search.address & -MODULE_SPAN, end = w->search.last + 1;

	key->anonymous.process = bpf_get_current_pid_tgid() >> 32;
	key->anonymous.process_start = w->stamp.process_start;
	key->anonymous.exec_count = w->stamp.exec_count;
	key->anonymous.start = base;
	key->anonymous.no_device = key->anonymous.end = 0;
	key->anonymous.content = key->anonymous.unused = 0;
	if (w->range.start < base)
		w->range.start = base;
	if (end > base + MODULE_SPAN)
		end = base + MODULE_SPAN;
	w->range.size = end - w->range.start;
	w->range.to_word = -base;
	w->range.kind = w->search.first == uprobes_address(w->stamp.mm) ? RANGE_UPROBES
									 : RANGE_ANONYMOUS;
}

/* False for no file, a memfd, and a file that has been deleted. */
DTL_INLINE int has_path(u64 file)
{
	u64 inode = DTL_KERNEL(u64, file + DTL_OFFSET(file, f_inode));

	return file && DTL_KERNEL(u32, inode + DTL_OFFSET(inode, i_nlink));
}

/*
 * The program's file, if other memory has taken the place of its code at the address; else 0.
 * Python needs that file, and no walk may ever meet a mapping of it.
 */
DTL_INLINE u64 replaced_program(struct walk *w)
{
	if (has_path(w->file) ||
	    w->search.address < DTL_KERNEL(u64, w->stamp.mm + DTL_OFFSET(mm_struct, start_code)) ||
	    w->search.address >= DTL_KERNEL(u64, w->stamp.mm + DTL_OFFSET(mm_struct, end_code)))
		return 0;
	return DTL_KERNEL(u64, w->stamp.mm + DTL_OFFSET(mm_struct, exe_file));
}

/* Sets w->range, all but its id, and the key, from the mapping that was found. */
DTL_FUNCTION(dtl_describe_range, struct dtl_firing *f)
{
	u64 flags, offset;
	struct walk *w;

	if (!f)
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
	w->file = DTL_KERNEL(u64, w->search.vma + DTL_OFFSET(vm_area_struct, vm_file));
	if (!w->file && w->range.start == vdso_address(w->stamp.mm)) {
		keep_range(w, MODULE_VDSO);
		return 0;
	}
	w->announcement.head.flags = flags;
	w->region_id = 0;
	w->learning = LEARN_ID;
	offset = DTL_KERNEL(u64, w->search.vma + DTL_OFFSET(vm_area_struct, vm_pgoff));
	offset *= DTL_CONST(page_bytes);
	/* Loaders map files privately. Shared code is most often a JIT compiler's, mapped twice. */
	if (flags & VM_MAYSHARE || offset + w->range.size >= MODULE_SPAN)
		w->file = 0;
	/* The program gets its id first, and then this step is taken again. */
	w->program_first = w->program_first ? 0 : replaced_program(w);
	if (w->program_first) {
		w->file = w->program_first;
		offset = PROGRAM_OFFSET;
	}
	if (w->file) {
		w->range.to_word += offset;
		w->announcement.head.key.file.offset = offset;
		key_of_file(&w->announcement.head.key, w->file);
	} else {
		describe_anonymous(w, &w->announcement.head.key);
	}
	return 0;
}

DTL_INLINE struct known_mapping *known_mapping(struct walk *w)
{
	return bpf_map_lookup_elem(DTL_MAP(mapping_ids), &w->announcement.head.key);
}

/* Goes on with the key's id. A region's leads to the key of the one mapping in it. */
DTL_INLINE void have_id(struct walk *w, u64 id)
{
	w->mapping_id = id;
	w->learning = w->file || w->region_id ? LEARN_PLACEMENT : LEARN_CONTENT;
	if (w->program_first)
		w->learning = LEARN_KEY;
	else if (id == MODULE_UNKNOWN || w->range.kind == RANGE_UPROBES)
		keep_range(w, w->region_id ?: id);
}

DTL_FUNCTION(dtl_find_mapping_id, struct dtl_firing *f)
{
	struct known_mapping *known;
	struct walk *w;

	if (!f || !(f = dtl_as_map_value(f)))
		return 0;
	w = walk_of(f);
	if ((known = known_mapping(w))) {
		have_id(w, known->id);
		return 0;
	}
	w->announcement.head.path_size = w->learning_steps = 0;
	w->learning = w->file ? LEARN_PATH : LEARN_ANNOUNCE;
	if (w->file) {
		u64 path = visible_path(w->file);

		w->dentry = DTL_KERNEL(u64, path + DTL_OFFSET(path, dentry));
		w->mount = DTL_KERNEL(u64, path + DTL_OFFSET(path, mnt)) - DTL_OFFSET(mount, mnt);
	}
	return 0;
}

/* Anonymous code may be a copy of a module's. Changes the region's key to the mapping's own. */
DTL_FUNCTION(dtl_key_by_content, struct dtl_firing *f)
{
	struct known_mapping *region;
	union mapping_key *key;
	u64 hash = 0, *first;
	struct walk *w;

	if (!f || !(f = dtl_as_map_value(f)))
		return 0;
	w = walk_of(f);
	w->region_id = w->mapping_id;
	first = (u64 *)w->announcement.code;
	bpf_probe_read_user(first, 8 * HASHED_WORDS, w->range.start);
#pragma unroll
	for (int n = 0; n < HASHED_WORDS; n++) {
		hash = (hash ^ hash >> 32 ^ first[n]) * MIX;
		DTL_OPAQUE(hash);
	}
	region = known_mapping(w);
	key = &w->announcement.head.key;
	key->anonymous.start = w->range.start;
	key->anonymous.end = w->range.start + w->range.size;
	key->anonymous.content = hash;
	w->learning = LEARN_ID;
	if (!known_mapping(w) &&
	    (!region || __sync_fetch_and_add(&region->examined, 1) >= MOST_EXAMINED))
		keep_range(w, w->region_id);
	return 0;
}

/* Narrows the range to the module that lies at the address, or to the gap between two. */
DTL_FUNCTION(dtl_apply_placement, struct dtl_firing *f)
{
	struct placement *placement;
	u64 at, first, end;
	struct walk *w;

	if (!f || !(f = dtl_as_map_value(f)))
		return 0;
	w = walk_of(f);
	placement = bpf_map_lookup_elem(DTL_MAP(placements), &w->mapping_id);
	if (!placement) {
		w->range.kind = w->file ? RANGE_MODULE : RANGE_UNEXAMINED;
		keep_range(w, w->mapping_id);
		return 0;
	}
	at = w->search.address + w->range.to_word;
	first = w->range.start + w->range.to_word;
	end = first + w->range.size;
#pragma unroll
	for (u64 n = 0; n < PLACED_PARTS; n++) {
		struct placed_part *part = &placement->parts[n];
		u64 below = part->end <= at ? part->end : part->start <= at ? part->start : 0;
		u64 above = part->start > at ? part->start : part->end > at ? part->end : end;

		first = below > first ? below : first;
		end = above < end ? above : end;
		w->range.start = first - w->range.to_word;
		w->range.size = end - first;
		if (part->start <= at && at < part->end) {
			w->range.kind = RANGE_MODULE;
			w->range.to_word += part->to_word;
			keep_range(w, 0);
			return 0;
		}
	}
	w->range.kind = RANGE_ANONYMOUS;
	keep_range(w, w->region_id ?: w->mapping_id);
	return 0;
}

/* Appends one name of the path, or crosses one mount. True once the path is finished. */
DTL_INLINE int path_step(struct walk *w)
{
	u64 dentry = w->dentry, mount = w->mount, size = w->announcement.head.path_size, name;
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
	w->announcement.head.path_size += bpf_probe_read_kernel_str(
		&w->announcement.path[size & (PATH_BYTES - 1)], NAME_BYTES, name);
	w->dentry = DTL_KERNEL(u64, dentry + DTL_OFFSET(dentry, d_parent));
	return w->dentry == dentry;
}

DTL_FUNCTION(dtl_extend_path, struct dtl_firing *f)
{
	if (f && (path_step(walk_of(f)) || ++walk_of(f)->learning_steps == PATH_STEPS))
		walk_of(f)->learning = LEARN_ANNOUNCE;
	return 0;
}

/* Adds the page of code if no path will lead Python to it. Gives the bytes after the head. */
DTL_INLINE u64 add_sample(struct walk *w)
{
	struct announcement *a = &w->announcement;
	u64 page = w->search.address & -SAMPLE_BYTES;

	if (w->file ? has_path(w->file) : !w->region_id)
		return a->head.path_size;
	if (a->head.path_size > sizeof(a->short_path))
		return a->head.path_size;
	if (bpf_probe_read_user(a->code, sizeof(a->code), page))
		return a->head.path_size;
	return sizeof(a->short_path) + sizeof(a->code);
}

DTL_INLINE u64 unused_mapping_id(void)
{
	struct spare_ids *spare = DTL_DATA(spare_ids);
	u64 turn = __sync_fetch_and_add(&spare->turn, 1);
	u64 id = __sync_lock_test_and_set(&spare->ids[turn & (SPARE_IDS - 1)], 0);

	return id ?: MODULE_VDSO + 1 + __sync_fetch_and_add(&WALK_TOTALS->modules, 1);
}

/*
 * Gives the key an id. The path goes along since the mapping, or its process, may be gone when
 * Python looks. The announcement is in the ring before any stack can hold the id.
 */
DTL_FUNCTION(dtl_announce_mapping, struct dtl_firing *f, u64 pid)
{
	struct known_mapping added = { 0 }, *known;
	struct announcement *a;
	struct walk *w;
	u64 size;

	if (!f || !(f = dtl_as_map_value(f)))
		return 0;
	w = walk_of(f);
	a = &w->announcement;
	a->head.pid = pid;
	a->head.start = w->range.start;
	a->head.end = w->range.start + w->range.size;
	a->head.offset = w->range.start + w->range.to_word;
	a->head.address = w->search.address;
	size = sizeof(a->head) + add_sample(w);
	DTL_OPAQUE(size);
	if (size <= sizeof(*a) &&
	    bpf_ringbuf_query(DTL_MAP(announcements), 0) <= DTL_CONST(announcement_backlog)) {
		added.id = unused_mapping_id();
		a->head.id = added.id;
		if (added.id < FIRST_OWN_ID && !bpf_ringbuf_output(DTL_MAP(announcements), a, size, 0))
			bpf_map_update_elem(DTL_MAP(mapping_ids), &a->head.key, &added, BPF_NOEXIST);
	}
	/* Another CPU may have registered the key in the meantime. */
	known = known_mapping(w);
	have_id(w, known ? known->id : MODULE_UNKNOWN);
	return 0;
}

DTL_INLINE void go_on_learning(struct dtl_firing *f)
{
	u64 stage = walk_of(f)->learning;

	if (stage == LEARN_MAPPING)
		dtl_search_range(f);
	else if (stage == LEARN_KEY)
		dtl_describe_range(f);
	else if (stage == LEARN_ID)
		dtl_find_mapping_id(f);
	else if (stage == LEARN_PLACEMENT)
		dtl_apply_placement(f);
	else if (stage == LEARN_CONTENT)
		dtl_key_by_content(f);
	else if (stage == LEARN_PATH)
		dtl_extend_path(f);
	else
		dtl_announce_mapping(f, dtl_task_pid(bpf_get_current_task()));
}

#endif
