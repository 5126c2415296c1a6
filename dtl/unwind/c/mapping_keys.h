/*
 * How the walk knows a mapping of code, and learns from Python what it holds.
 *
 * A mapping that is new gets an id, and is announced. No table is ever loaded under that id, so
 * walks through it are deferred. Python then loads the tables of the modules in it, under ids of
 * their own, and adds a placement: the offsets at which each of them lies. So one module has one
 * table, whether it is mapped from its file, from inside an archive, or has been copied.
 */
#ifndef DTL_MAPPING_KEYS_H
#define DTL_MAPPING_KEYS_H

#include "vma.h"

#define VM_WRITE 0x02
#define VM_EXEC 0x04
#define VM_MAYSHARE 0x80
#define NANOSECOND_BITS 30
#define BTRFS_MAGIC 0x9123683e
#define BCACHEFS_MAGIC 0xca451a4e

#define FIRST_OWN_ID (MODULE_UNKNOWN / 2) /* from here up, Python gives ids to modules */
#define PROGRAM_OFFSET 1 /* in the key of a program whose code has been replaced; it has no mapping */

union mapping_key {
	/* With the size and the times, a file that is overwritten in place becomes another. */
	struct {
		u32 device, generation;
		u64 inode, size, modified;
		u64 object; /* the inode's address, where subvolumes can repeat all the rest */
		u64 changed, offset;
	} file;
	/* With `end` 0, it is a region: all of a process's generated code in the 4 GiB at `start`. */
	struct {
		u32 no_device, process;
		u64 process_start, exec_count, start, end;
		u64 content; /* a hash of the first bytes, in case other code takes the same place */
		u64 unused;
	} anonymous;
};

struct known_mapping {
	u64 id;
	u64 examined; /* in a region: how many of its mappings have been announced */
};

/* Ids that are free again. Python fills the slots that hold 0, and the walk empties them in turn. */
#define SPARE_IDS 4096

struct spare_ids {
	u64 turn;
	u64 ids[SPARE_IDS];
};

#define PLACED_PARTS 4

struct placed_part {
	u64 start, end; /* offsets, as in the words of the mapping's id */
	u64 to_word; /* add it to such an offset */
};

struct placement {
	struct placed_part parts[PLACED_PARTS];
};

#define PATH_BYTES 2048
#define NAME_BYTES 256
#define SAMPLE_BYTES 4096

struct announcement {
	struct {
		u32 id, pid;
		u64 start, end, offset;
		u64 address; /* that the walk met */
		u64 flags, path_size;
		union mapping_key key;
	} head;
	union {
		char path[PATH_BYTES + NAME_BYTES]; /* the last name first; each ends with a zero */
		/* Code that no path leads to may be gone when Python looks, so its page goes along. */
		struct {
			char short_path[NAME_BYTES];
			char code[SAMPLE_BYTES];
		};
	};
};

/* Where identify_file.h works. */
struct own_search {
	struct vma_search search;
	union mapping_key key;
};

/*
 * A time of an inode, as one word. Its members have been renamed twice since Linux 6.1, and a
 * reference must be written out where it is used, so the caller names them all.
 */
DTL_INLINE u64 inode_time(u64 inode, u64 seconds, u64 nanoseconds, u64 older, u64 oldest)
{
	if (seconds == DTL_MISSING) {
		seconds = older == DTL_MISSING ? oldest : older;
		nanoseconds = seconds + 8;
	}
	/* The kernel sets a flag above the nanoseconds when someone has read the time. */
	nanoseconds = DTL_KERNEL(u32, inode + nanoseconds) & ((1 << NANOSECOND_BITS) - 1);
	return DTL_KERNEL(u64, inode + seconds) << NANOSECOND_BITS | nanoseconds;
}

/* All but the offset. */
DTL_INLINE void key_of_file(union mapping_key *key, u64 file)
{
	u64 inode = DTL_KERNEL(u64, file + DTL_OFFSET(file, f_inode));
	u64 super = DTL_KERNEL(u64, inode + DTL_OFFSET(inode, i_sb));
	u64 magic = DTL_KERNEL(u64, super + DTL_OFFSET(super_block, s_magic));

	key->file.object = magic == BTRFS_MAGIC || magic == BCACHEFS_MAGIC ? inode : 0;
	key->file.device = DTL_KERNEL(u32, super + DTL_OFFSET(super_block, s_dev));
	key->file.generation = DTL_KERNEL(u32, inode + DTL_OFFSET(inode, i_generation));
	key->file.inode = DTL_KERNEL(u64, inode + DTL_OFFSET(inode, i_ino));
	key->file.size = DTL_KERNEL(u64, inode + DTL_OFFSET(inode, i_size));
	key->file.modified = inode_time(inode, DTL_OFFSET(inode, i_mtime_sec),
					DTL_OFFSET(inode, i_mtime_nsec),
					DTL_OFFSET(inode, __i_mtime), DTL_OFFSET(inode, i_mtime));
	key->file.changed = inode_time(inode, DTL_OFFSET(inode, i_ctime_sec),
				       DTL_OFFSET(inode, i_ctime_nsec),
				       DTL_OFFSET(inode, __i_ctime), DTL_OFFSET(inode, i_ctime));
}

#endif
