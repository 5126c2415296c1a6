/* The parts of bio.h that are not inlined. dtl/providers/bio.py gives the numbers of the page flags. */
#include "bio.h"

#define IOCB_DIRECT (1 << 17)
#define MAPPING_IS_ANONYMOUS 1

#ifdef DTL_AARCH64
#define O_DIRECT 0200000
#else
#define O_DIRECT 040000
#endif

/* BIO_PAGE_PINNED, and before Linux 6.5 BIO_NO_PAGE_REF. Only direct I/O sets either. */
#define BORROWS_PAGES 1

DTL_FUNCTION(dtl_bio_folio, u64 bio)
{
	u64 page = DTL_KERNEL(u64, bio_vector(bio) + DTL_OFFSET(bio_vec, bv_page));
	u64 link = DTL_KERNEL(u64, page + 8); /* compound_head, which Linux 7 calls compound_info */

	if (!(link & 1))
		return page;
	/* Linux 7 may keep a mask there, and not a pointer. */
	return link >> 32 == 0xffffffff ? page & link : link - 1;
}

/* The inode whose cache this is, or 0. A page of any other kind has something else in that word. */
DTL_INLINE u64 checked_host(u64 mapping)
{
	u64 inode = mapping && !(mapping & 7) ? mapping_host(mapping) : 0;

	return inode && DTL_KERNEL(u64, inode + DTL_OFFSET(inode, i_mapping)) == mapping ? inode : 0;
}

/*
 * The struct kiocb of a direct transfer, or 0. The records that iomap and the block devices keep of
 * one begin with a pointer to it. `owner` may be anything else, so it must lead back to the bio's device.
 */
DTL_FUNCTION(dtl_bio_kiocb, u64 bio, u64 owner)
{
	u64 call, inode, superblock;

	if (!owner || !(call = DTL_KERNEL(u64, owner)))
		return 0;
	if (!(DTL_KERNEL(u32, call + DTL_OFFSET(kiocb, ki_flags)) & IOCB_DIRECT))
		return 0;
	inode = checked_host(file_mapping(DTL_KERNEL(u64, call + DTL_OFFSET(kiocb, ki_filp))));
	if (!inode)
		return 0;
	if (inode_type(inode) == S_IFBLK)
		return DTL_KERNEL(u32, inode + DTL_OFFSET(inode, i_rdev)) ==
		       DTL_KERNEL(u32, bio_device(bio) + DTL_OFFSET(block_device, bd_dev)) ? call : 0;
	superblock = DTL_KERNEL(u64, inode + DTL_OFFSET(inode, i_sb));
	return DTL_KERNEL(u64, superblock + DTL_OFFSET(super_block, s_bdev)) == bio_device(bio) ? call : 0;
}

/* The struct file that the running thread is reading, writing or syncing; or 0. */
DTL_FUNCTION(dtl_file_of_syscall)
{
	u64 task = bpf_get_current_task(), table, descriptor;
	s64 call = current_call();

	if (!is_read_call(call) && !is_write_call(call) && call != NR_FSYNC && call != NR_FDATASYNC)
		return 0;
	descriptor = (u32)syscall_argument(current_regs(), 0);
	table = DTL_KERNEL(u64, DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, files)) +
					DTL_OFFSET(files_struct, fdt));
	if (descriptor >= DTL_KERNEL(u32, table + DTL_OFFSET(fdtable, max_fds)))
		return 0;
	return DTL_KERNEL(u64, DTL_KERNEL(u64, table + DTL_OFFSET(fdtable, fd)) + 8 * descriptor);
}

/*
 * A process can point direct I/O at a page of a file that it has mapped. So a page is taken for the
 * transfer's subject only if its flags say that it is being read in or written back.
 */
DTL_INLINE int is_in_transit(u64 page_flags, u32 flags)
{
	if (is_write(flags))
		return page_flags >> DTL_CONST(page_writeback) & 1;
	return page_flags >> DTL_CONST(page_locked) & ~page_flags >> DTL_CONST(page_uptodate) & 1;
}

DTL_FUNCTION(dtl_bio_kind, u64 bio)
{
	u32 flags = bio_flags(bio);
	u64 folio, page_flags, mapping, inode, file;

	if (!bio_bytes(bio) || !is_transfer(flags) || REQ_OP(flags) == REQ_OP_WRITE_ZEROES)
		return BIO_NO_DATA;
	if (DTL_KERNEL(u16, bio + DTL_OFFSET(bio, bi_flags)) & BORROWS_PAGES ||
	    dtl_bio_kiocb(bio, bio_owner(bio)))
		return BIO_DIRECT;
	if (flags & REQ_META)
		return BIO_METADATA;
	folio = dtl_bio_folio(bio);
	page_flags = DTL_KERNEL(u64, folio + DTL_OFFSET(folio, flags));
	if (page_flags >> DTL_CONST(page_swapbacked) & 1)
		return is_in_transit(page_flags, flags) ? BIO_SWAPPED : BIO_DIRECT;
	mapping = folio_mapping(folio);
	if (mapping & MAPPING_IS_ANONYMOUS)
		return BIO_DIRECT;
	inode = checked_host(mapping);
	/* A file system holds its device, and keeps its own blocks in the device's cache. */
	if (inode && inode_type(inode) == S_IFBLK &&
	    DTL_KERNEL(u64, bio_device(bio) + DTL_OFFSET(block_device, bd_holder)))
		return BIO_METADATA;
	if (inode && is_in_transit(page_flags, flags))
		return BIO_CACHED;
	/* A file system that needs the data to keep still, as btrfs does, sends a copy of it. */
	file = dtl_file_of_syscall();
	return file && DTL_KERNEL(u32, file + DTL_OFFSET(file, f_flags)) & O_DIRECT ? BIO_DIRECT : BIO_OTHER;
}
