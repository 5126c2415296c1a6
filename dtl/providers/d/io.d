/* What the io provider tells of a transfer. c/io_request.h has struct dtl_io_request. */

inline int B_BUSY = 0x1;
inline int B_DONE = 0x2;
inline int B_ERROR = 0x4;
inline int B_PAGEIO = 0x10;
inline int B_PHYS = 0x20;
inline int B_READ = 0x40;
inline int B_WRITE = 0x100;
inline int B_ASYNC = 0x400;

typedef struct bufinfo {
	int b_flags;
	size_t b_bcount;
	uint64_t b_lblkno;
	uint64_t b_blkno;
	size_t b_resid;
	size_t b_bufsize;
	caddr_t b_iodone;
	int b_error;
	dev_t b_edev;
	/* left out: b_addr: the data lies in scattered pages; arg0 tells transfers apart */
} bufinfo_t;

typedef struct devinfo {
	int dev_major;
	int dev_minor;
	int dev_instance;
	string dev_name;
	string dev_statname;
	string dev_pathname;
} devinfo_t;

inline struct block_device *dtl_device_of[struct dtl_io_request *R] =
    (struct block_device *)R->device;

inline struct gendisk *dtl_disk_of[struct dtl_io_request *R] = dtl_device_of[R]->bd_disk;

/* The letters before a disk's number, as in loop0 and dm-1. */
inline string dtl_stem_of[char *N] = substr(stringof(N), 0,
    N[2] <= '9' ? 2 : N[3] <= '9' ? 3 : N[4] <= '9' ? 4 : N[5] <= '9' ? 5 : N[6] <= '9' ? 6 : 32);

inline string dtl_driver_of[struct device *P, struct gendisk *D] =
    P != NULL && P->driver != NULL ? stringof(P->driver->name) : dtl_stem_of[&D->disk_name[0]];

/* A flush has no place on the disk, and the kernel moves it by no partition's start. */
translator bufinfo_t < struct dtl_io_request *R > {
	b_flags = (R->writes ? B_WRITE : B_READ) | (R->background ? B_ASYNC : 0) |
	    (R->paging ? B_PAGEIO : 0) | (R->direct ? B_PHYS : 0) |
	    (R->finished ? B_DONE : B_BUSY) | (R->error ? B_ERROR : 0);
	b_bcount = R->bytes;
	b_lblkno = R->bytes ? R->sector - dtl_device_of[R]->bd_start_sect : R->sector;
	b_blkno = R->sector;
	b_resid = R->failed_bytes < R->bytes ? R->failed_bytes : R->bytes;
	b_bufsize = R->bytes;
	b_iodone = (caddr_t)R->callback;
	b_error = R->error;
	b_edev = dtl_device_of[R]->bd_dev;
};

translator devinfo_t < struct dtl_io_request *R > {
	dev_major = getmajor(dtl_device_of[R]->bd_dev);
	dev_minor = getminor(dtl_device_of[R]->bd_dev);
	dev_instance = dtl_disk_of[R]->minors ?
	    dtl_disk_of[R]->first_minor / dtl_disk_of[R]->minors : dtl_disk_of[R]->first_minor;
	dev_name = dtl_driver_of[dtl_disk_of[R]->part0->bd_device.parent, dtl_disk_of[R]];
	dev_statname = stringof(dtl_device_of[R]->bd_device.kobj.name);
	dev_pathname = strjoin("/dev/", stringof(dtl_device_of[R]->bd_device.kobj.name));
};

inline string dtl_nameless[struct dtl_io_request *R] = R->fileless ? "<none>" : "<unknown>";

translator fileinfo_t < struct dtl_io_request *R > {
	fi_name = R->dentry ? stringof(((struct dentry *)R->dentry)->d_name.name) : dtl_nameless[R];
	fi_dirname = R->dentry ? dirname(d_path(&R->mount)) : dtl_nameless[R];
	fi_pathname = R->dentry ? d_path(&R->mount) : dtl_nameless[R];
	fi_offset = R->offset;
	fi_fs = R->superblock ?
	    stringof(((struct super_block *)R->superblock)->s_type->name) : dtl_nameless[R];
	fi_mount = R->root_mount ? d_path(&R->root_mount) : dtl_nameless[R];
};
