/* What the io provider keeps of a bio. d/io.d translates it, so its members are all integers. */
#ifndef DTL_IO_REQUEST_H
#define DTL_IO_REQUEST_H

#include "dtl.h"

/* The block layer uses a bio up as it goes, so this is taken when the bio is submitted. */
struct dtl_io_request {
	u64 bio;
	u64 vectors; /* its bi_io_vec, which the pieces of a split bio share */
	u64 device; /* a struct block_device, which may be a partition */
	u64 sector; /* on the whole disk */
	u64 bytes;
	u64 callback;
	u64 submitter;
	u64 cgroup;
	u64 submitted; /* the time */

	u64 mount, dentry; /* a struct path of the file; the dentry is 0 if the name is not known */
	u64 root_mount, root_dentry; /* and of the root of its mount */
	u64 inode; /* of that dentry */
	u64 superblock;
	s64 offset; /* in the file, or -1 */

	s64 outstanding; /* bytes */
	u64 failed_bytes;
	u64 finished;
	s32 error;
	u8 writes;
	u8 background; /* the submitter does not mean to wait for it */
	u8 paging;
	u8 direct;
	u8 fileless; /* it is known to belong to no file */
};

#endif
