/* What a bio is for. The io, vminfo and sysinfo providers all ask that as it is submitted. */
#ifndef DTL_BIO_H
#define DTL_BIO_H

#include "calls.h"

/* Of bi_opf. An odd operation goes to the device. */
#define REQ_OP(flags) ((flags) & 0xff)
#define REQ_OP_READ 0
#define REQ_OP_WRITE 1
#define REQ_OP_ZONE_APPEND 7
#define REQ_OP_WRITE_ZEROES 9
#define REQ_SYNC (1 << 11)
#define REQ_META (1 << 12)
#define REQ_FUA (1 << 17)
#define REQ_PREFLUSH (1 << 18)
#define REQ_RAHEAD (1 << 19)

#define S_IFMT 0170000
#define S_IFBLK 0060000

enum bio_kind {
	BIO_NO_DATA, /* a flush, or blocks that the device itself fills with zeros */
	BIO_DIRECT, /* between the device and a process's memory */
	BIO_CACHED, /* pages of a file */
	BIO_SWAPPED,
	BIO_METADATA,
	BIO_OTHER,
};

/* In bio_support.h. */
DTL_IMPORT(dtl_bio_kind, u64 bio);
DTL_IMPORT(dtl_bio_folio, u64 bio);
DTL_IMPORT(dtl_bio_kiocb, u64 bio, u64 owner);
DTL_IMPORT(dtl_file_of_syscall);

DTL_INLINE u32 bio_flags(u64 bio)
{
	return DTL_KERNEL(u32, bio + DTL_OFFSET(bio, bi_opf));
}

DTL_INLINE u32 bio_bytes(u64 bio)
{
	return DTL_KERNEL(u32, bio + DTL_OFFSET(bio, bi_iter) + DTL_OFFSET(bvec_iter, bi_size));
}

DTL_INLINE u64 bio_device(u64 bio)
{
	return DTL_KERNEL(u64, bio + DTL_OFFSET(bio, bi_bdev));
}

DTL_INLINE u64 bio_owner(u64 bio)
{
	return DTL_KERNEL(u64, bio + DTL_OFFSET(bio, bi_private));
}

/* The struct bio_vec at which its data begins. */
DTL_INLINE u64 bio_vector(u64 bio)
{
	u64 index = DTL_KERNEL(u32, bio + DTL_OFFSET(bio, bi_iter) + DTL_OFFSET(bvec_iter, bi_idx));

	return DTL_KERNEL(u64, bio + DTL_OFFSET(bio, bi_io_vec)) + index * DTL_SIZEOF(bio_vec);
}

/* Discards and commands to zones move no data, and in DTrace are no I/O. */
DTL_INLINE int is_transfer(u32 flags)
{
	u32 operation = REQ_OP(flags);

	return operation <= REQ_OP_WRITE || operation == REQ_OP_ZONE_APPEND ||
	       operation == REQ_OP_WRITE_ZEROES;
}

DTL_INLINE int is_write(u32 flags)
{
	return flags & 1;
}

/* Writeback and readahead. */
DTL_INLINE int is_background(u32 flags)
{
	return is_write(flags) ? !(flags & (REQ_SYNC | REQ_FUA | REQ_PREFLUSH)) : !!(flags & REQ_RAHEAD);
}

/* Whether the running thread is in a driver, such as dm or md, that passes a bio to a lower device. */
DTL_INLINE int in_stacked_driver(void)
{
	return !!DTL_KERNEL(u64, bpf_get_current_task() + DTL_OFFSET(task_struct, bio_list));
}

DTL_INLINE u64 folio_mapping(u64 folio)
{
	return DTL_KERNEL(u64, folio + DTL_OFFSET(folio, mapping));
}

DTL_INLINE u64 mapping_host(u64 mapping)
{
	return DTL_KERNEL(u64, mapping + DTL_OFFSET(address_space, host));
}

DTL_INLINE u64 file_mapping(u64 file)
{
	return DTL_KERNEL(u64, file + DTL_OFFSET(file, f_mapping));
}

DTL_INLINE u32 inode_type(u64 inode)
{
	return DTL_KERNEL(u16, inode + DTL_OFFSET(inode, i_mode)) & S_IFMT;
}

#endif
