/* Fills in a struct dtl_io_request, with the file that the bio is for where that can be known. */
#ifndef DTL_IO_DESCRIBE_H
#define DTL_IO_DESCRIBE_H

#include "bio.h"
#include "io_request.h"

#define MOST_MOUNT_STEPS 2048
#define SECTOR_BYTES 512

/* Any mount that has the file in it gives a true path. These make one the better choice. */
#define MOUNT_SHOWS_FILE 1
#define MOUNT_IS_WHOLE 2
#define MOUNT_IS_OURS 4 /* in the running thread's mount namespace */

struct mount_search {
	u64 dentry;
	u64 link, end; /* in the superblock's list of mounts */
	u64 ancestor; /* of the dentry, on the way to the root of the mount at hand */
	u64 best, merit;
};

/* Before Linux 6.18 the list was a ring of list_heads. */
DTL_INLINE int mounts_are_a_ring(void)
{
	return DTL_OFFSET(mount, mnt_next_for_sb) == DTL_MISSING;
}

DTL_INLINE u64 own_mount_namespace(void)
{
	u64 namespaces = DTL_KERNEL(u64, bpf_get_current_task() + DTL_OFFSET(task_struct, nsproxy));

	return DTL_KERNEL(u64, namespaces + DTL_OFFSET(nsproxy, mnt_ns));
}

DTL_INLINE u64 superblock_of_dentry(u64 dentry)
{
	return DTL_KERNEL(u64, dentry + DTL_OFFSET(dentry, d_sb));
}

DTL_STATIC(dtl_mount_step, u64 step, struct mount_search *s)
{
	u64 mount = s->link - (mounts_are_a_ring() ? DTL_OFFSET(mount, mnt_instance) : 0);
	u64 root, parent, namespace, merit = 0;

	if (!s->link || s->link == s->end)
		return 1;
	root = DTL_KERNEL(u64, mount + DTL_OFFSET(mount, mnt) + DTL_OFFSET(vfsmount, mnt_root));
	if (root == DTL_KERNEL(u64, superblock_of_dentry(root) + DTL_OFFSET(super_block, s_root))) {
		merit = MOUNT_SHOWS_FILE | MOUNT_IS_WHOLE;
	} else if (root == s->ancestor) {
		merit = MOUNT_SHOWS_FILE;
	} else if ((parent = DTL_KERNEL(u64, s->ancestor + DTL_OFFSET(dentry, d_parent))) != s->ancestor) {
		s->ancestor = parent;
		return 0;
	}
	/* A mount that is detached, or private to the kernel, has 0 or an error number here. */
	namespace = DTL_KERNEL(u64, mount + DTL_OFFSET(mount, mnt_ns));
	if (merit && namespace && namespace < -4096ull) {
		merit |= namespace == own_mount_namespace() ? MOUNT_IS_OURS : 0;
		if (merit > s->merit) {
			s->merit = merit;
			s->best = mount + DTL_OFFSET(mount, mnt);
		}
	}
	s->ancestor = s->dentry;
	s->link = DTL_KERNEL(u64, s->link + (mounts_are_a_ring() ? 0 : DTL_OFFSET(mount, mnt_next_for_sb)));
	return s->merit == (MOUNT_SHOWS_FILE | MOUNT_IS_WHOLE | MOUNT_IS_OURS);
}

/* A struct vfsmount through which the dentry can be reached, or 0. */
DTL_IMPORT(dtl_mount_of, u64 dentry);
DTL_FUNCTION(dtl_mount_of, u64 dentry)
{
	u64 mounts = superblock_of_dentry(dentry) + DTL_OFFSET(super_block, s_mounts);
	struct mount_search search = {dentry, DTL_KERNEL(u64, mounts), mounts, dentry};

	/* Unknown to the verifier, which would otherwise follow each way that they can change. */
	bpf_probe_read_kernel(&search.best, sizeof(search.best) + sizeof(search.merit), 0);
	bpf_loop(MOST_MOUNT_STEPS, DTL_CALLBACK(dtl_mount_step), &search, 0);
	return search.best;
}

DTL_INLINE void set_path(struct dtl_io_request *request, u64 mount, u64 dentry)
{
	if (!mount)
		return;
	request->mount = request->root_mount = mount;
	request->root_dentry = DTL_KERNEL(u64, mount + DTL_OFFSET(vfsmount, mnt_root));
	request->dentry = dentry;
	request->inode = DTL_KERNEL(u64, dentry + DTL_OFFSET(dentry, d_inode));
	request->superblock = superblock_of_dentry(dentry);
}

DTL_INLINE void set_file(struct dtl_io_request *request, u64 file)
{
	u64 path = file + DTL_OFFSET(file, f_path);

	set_path(request, DTL_KERNEL(u64, path + DTL_OFFSET(path, mnt)),
		 DTL_KERNEL(u64, path + DTL_OFFSET(path, dentry)));
}

/* Writeback and page faults have no descriptor, so any name of the inode serves. */
DTL_INLINE void set_inode(struct dtl_io_request *request, u64 inode)
{
	u64 alias = DTL_KERNEL(u64, inode + DTL_OFFSET(inode, i_dentry)), dentry;

	request->superblock = DTL_KERNEL(u64, inode + DTL_OFFSET(inode, i_sb));
	if (!alias)
		return;
	dentry = alias - (DTL_OFFSET(dentry, d_alias) != DTL_MISSING ? DTL_OFFSET(dentry, d_alias) :
								       DTL_OFFSET(dentry, d_u));
	/* One that was opened by a handle is in no directory. */
	if (DTL_KERNEL(u64, dentry + DTL_OFFSET(dentry, d_parent)) != dentry)
		set_path(request, dtl_mount_of(dentry), dentry);
}

DTL_INLINE void find_cached_file(struct dtl_io_request *request, u64 bio)
{
	u64 folio = dtl_bio_folio(bio), mapping = folio_mapping(folio), vector = bio_vector(bio);
	u64 page = DTL_KERNEL(u64, vector + DTL_OFFSET(bio_vec, bv_page)), file = dtl_file_of_syscall();
	u64 index = DTL_KERNEL(u64, folio + DTL_OFFSET(folio, index)) + (page - folio) / DTL_SIZEOF(page);

	/* The bytes of that vector that are done follow its index, under a name that has changed. */
	request->offset = index * DTL_CONST(page_bytes) +
			  DTL_KERNEL(u32, vector + DTL_OFFSET(bio_vec, bv_offset)) +
			  DTL_KERNEL(u32, bio + DTL_OFFSET(bio, bi_iter) + DTL_OFFSET(bvec_iter, bi_idx) + 4);
	if (file && file_mapping(file) == mapping)
		set_file(request, file);
	else if (inode_type(mapping_host(mapping)) == S_IFBLK)
		request->fileless = 1;
	else
		set_inode(request, mapping_host(mapping));
}

/* Linux 7 has a short way for a read that fits in one bio, whose record has the bio inside it. */
DTL_INLINE u64 simple_kiocb(u64 bio)
{
	u64 place = DTL_OFFSET(iomap_dio_simple, bio);

	return place == DTL_MISSING ? 0 : dtl_bio_kiocb(bio, bio - place);
}

/* A call's position moves only when it ends, and iomap counts the bytes submitted from there. */
DTL_INLINE s64 direct_offset(u64 bio, u64 call)
{
	s64 position = DTL_KERNEL(s64, call + DTL_OFFSET(kiocb, ki_pos));
	u64 owner = bio_owner(bio);

	if (call == simple_kiocb(bio))
		return position;
	/* `submit` has an iterator, and then the thread. */
	if (DTL_OFFSET(iomap_dio, submit) == DTL_MISSING ||
	    DTL_KERNEL(u64, owner + DTL_OFFSET(iomap_dio, submit) + 8) != bpf_get_current_task())
		return -1;
	position += DTL_KERNEL(s64, owner + DTL_OFFSET(iomap_dio, size));
	return DTL_CONST(iomap_counts_after) ? position : position - bio_bytes(bio);
}

DTL_INLINE void find_direct_file(struct dtl_io_request *request, u64 bio)
{
	u64 call = dtl_bio_kiocb(bio, bio_owner(bio)) ?: simple_kiocb(bio);
	u64 file = call ? DTL_KERNEL(u64, call + DTL_OFFSET(kiocb, ki_filp)) : dtl_file_of_syscall();
	u64 inode = mapping_host(file_mapping(file)), device = request->device;

	if (!file)
		return;
	set_file(request, file);
	if (inode_type(inode) != S_IFBLK)
		request->offset = call ? direct_offset(bio, call) : -1;
	else if (DTL_KERNEL(u32, inode + DTL_OFFSET(inode, i_rdev)) ==
		 DTL_KERNEL(u32, device + DTL_OFFSET(block_device, bd_dev)))
		request->offset = SECTOR_BYTES * (request->sector -
				  DTL_KERNEL(u64, device + DTL_OFFSET(block_device, bd_start_sect)));
}

/* Only args[] tell the kind and the file, so without `in_full` those are not looked for. */
DTL_IMPORT(dtl_describe_bio, struct dtl_io_request *request, u64 bio, u64 in_full);
DTL_STATIC(dtl_describe_bio, struct dtl_io_request *request, u64 bio, u64 in_full)
{
	u32 flags = bio_flags(bio);
	u64 kind, file;

	__builtin_memset(request, 0, sizeof(*request));
	request->bio = bio;
	request->vectors = DTL_KERNEL(u64, bio + DTL_OFFSET(bio, bi_io_vec));
	request->outstanding = request->bytes = bio_bytes(bio);
	request->submitter = bpf_get_current_task();
	request->cgroup = dtl_cgroup_of(request->submitter);
	request->submitted = bpf_ktime_get_ns();
	if (!in_full)
		return 0;
	request->device = bio_device(bio);
	request->sector = DTL_KERNEL(u64, bio + DTL_OFFSET(bio, bi_iter) + DTL_OFFSET(bvec_iter, bi_sector));
	request->callback = DTL_KERNEL(u64, bio + DTL_OFFSET(bio, bi_end_io));
	request->writes = is_write(flags);
	request->background = is_background(flags);
	request->offset = -1;
	kind = dtl_bio_kind(bio);
	request->paging = kind == BIO_CACHED || kind == BIO_SWAPPED;
	request->direct = kind == BIO_DIRECT;
	if (kind == BIO_CACHED)
		find_cached_file(request, bio);
	else if (kind == BIO_DIRECT)
		find_direct_file(request, bio);
	else if (kind == BIO_NO_DATA && (file = dtl_file_of_syscall()))
		set_file(request, file); /* the flush that ends an fsync */
	else
		request->fileless = kind != BIO_OTHER;
	return 0;
}

/* Nothing holds the dentry while the transfer goes on, so it may have been deleted or reused. */
DTL_INLINE void recheck_name(struct dtl_io_request *request)
{
	if (request->dentry &&
	    DTL_KERNEL(u64, request->dentry + DTL_OFFSET(dentry, d_inode)) != request->inode)
		request->dentry = 0;
}

#endif
