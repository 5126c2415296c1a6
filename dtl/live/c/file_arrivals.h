/*
 * Sees each file that a process maps as code, for probes by file; see dtl/live/file_watch.py.
 *
 * A file that has its probes costs a lookup. A new one is reported. If its name or path is one that
 * a description asks for, the process is a target, and is stopped until the probes are in place.
 */
#include "arrivals.h"
#include "copy_watch.h"
#include "targets.h"

#define REPORTED_PATH_BYTES 512
#define MOST_PATH_STEPS 8192
#define HASH_START 0xcbf29ce484222325ull /* FNV-1a */
#define HASH_FACTOR 0x100000001b3ull
#define ANY_NAME 0 /* a key of wanted_files: some description has a pattern, or no module */
#define NANOSECONDS_MASK 0x3fffffff /* the kernel keeps a flag above them */

enum {
	FILE_IGNORED = 1,
	FILE_AWAITED = 2, /* whoever maps it is stopped and reported */
	FILE_PROBED = 3,
};

/* The time tells a file from an earlier one that had its number. */
struct file_version {
	u64 inode;
	u64 size;
	u32 device;
	u32 changed; /* the nanoseconds of its ctime */
};

struct file_arrival {
	struct arrival arrival;
	struct file_version version;
	u64 length; /* of the names; they are cut short if it is greater than their room */
	char names[REPORTED_PATH_BYTES]; /* of the file and then its folders, each with a slash after it */
};

struct name_walk {
	struct file_arrival *report;
	u64 dentry, mount;
	u64 root; /* the process's own */
	u64 at; /* in the dentry's name */
	u64 hash; /* of the names so far */
	u32 in_folders;
	u32 wanted;
};

DTL_INLINE int is_wanted(u64 hash)
{
	return !!bpf_map_lookup_elem(DTL_MAP(wanted_files), &hash);
}

/* Takes one byte of the path, or crosses one mount. */
DTL_STATIC(dtl_name_step, u64 step, struct name_walk *walk)
{
	u64 dentry = walk->dentry, mount = walk->mount, length = walk->report->length;
	u64 top = DTL_KERNEL(u64, mount + DTL_OFFSET(mount, mnt) + DTL_OFFSET(vfsmount, mnt_root));
	u64 name = dentry + DTL_OFFSET(dentry, d_name);
	u8 byte;

	if (dentry == walk->root)
		return 1;
	if (dentry == top) {
		walk->mount = DTL_KERNEL(u64, mount + DTL_OFFSET(mount, mnt_parent));
		walk->dentry = DTL_KERNEL(u64, mount + DTL_OFFSET(mount, mnt_mountpoint));
		return walk->mount == mount;
	}
	byte = DTL_KERNEL(u8, DTL_KERNEL(u64, name + DTL_OFFSET(qstr, name)) + walk->at) ?: '/';
	if (!walk->in_folders && (byte == '.' || byte == '/') && is_wanted(walk->hash))
		walk->wanted = 1;
	walk->hash = (walk->hash ^ byte) * HASH_FACTOR;
	walk->at++;
	walk->report->length = length + 1;
	DTL_OPAQUE(length);
	if (length < REPORTED_PATH_BYTES)
		walk->report->names[length] = byte;
	if (byte != '/')
		return 0;
	walk->in_folders = 1;
	walk->at = 0;
	walk->dentry = DTL_KERNEL(u64, dentry + DTL_OFFSET(dentry, d_parent));
	return walk->dentry == dentry;
}

/* Fills in the report's names, and gives whether a description asks for this very file. */
DTL_INLINE int read_names(struct file_arrival *report, u64 task, u64 file)
{
	u64 path = file + DTL_OFFSET(file, f_path);
	u64 root = DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, fs)) + DTL_OFFSET(fs_struct, root);
	struct name_walk walk = {
		.report = report,
		.dentry = DTL_KERNEL(u64, path + DTL_OFFSET(path, dentry)),
		.mount = DTL_KERNEL(u64, path + DTL_OFFSET(path, mnt)) - DTL_OFFSET(mount, mnt),
		.root = DTL_KERNEL(u64, root + DTL_OFFSET(path, dentry)),
		.hash = HASH_START,
	};

	report->length = 0;
	bpf_loop(MOST_PATH_STEPS, DTL_CALLBACK(dtl_name_step), &walk, 0);
	return walk.wanted || is_wanted(walk.hash);
}

/* The member has had three names. In the older two it is a struct timespec64. */
DTL_INLINE u32 change_nanoseconds(u64 inode)
{
	u64 place = DTL_OFFSET(inode, i_ctime_nsec);

	if (place == DTL_MISSING) {
		place = DTL_OFFSET(inode, __i_ctime);
		place = (place == DTL_MISSING ? DTL_OFFSET(inode, i_ctime) : place) + 8;
	}
	return DTL_KERNEL(u32, inode + place) & NANOSECONDS_MASK;
}

/* The process has breakpoints, which it may copy; see copies.h. */
DTL_INLINE void guard(u64 task, u32 pid)
{
	struct copy_watch watch = { COPY_WATCH_ALL | COPY_MAY_STOP, -1 };

	if (!is_shell_job(task))
		watch.flags |= COPY_STOP_UNSEEN;
	if (DTL_CONST(guarding))
		bpf_map_update_elem(DTL_MAP(copy_watches), &pid, &watch, BPF_NOEXIST);
}

/* Reports a file, and gives its state. A state of 0 is that of a file which is new. */
DTL_INLINE u64 report_file(u64 task, u32 pid, u64 file, struct file_version *version, u64 state)
{
	struct file_arrival *report = bpf_ringbuf_reserve(DTL_MAP(file_arrivals), sizeof(*report), 0);

	if (!report)
		return state;
	if (read_names(report, task, file))
		state = FILE_AWAITED;
	state = state ?: FILE_IGNORED;
	bpf_map_update_elem(DTL_MAP(mapped_files), version, &state, BPF_NOEXIST);
	if (state == FILE_IGNORED && !is_wanted(ANY_NAME)) {
		bpf_ringbuf_discard(report, 0);
		return state;
	}
	report->version = *version;
	describe_arrival(&report->arrival, pid,
			 state == FILE_AWAITED && can_be_stopped(task) && !is_dtls_child(task));
	bpf_ringbuf_submit(report, 0);
	return state;
}

DTL_IMPORT(dtl_note_file, u64 file);
DTL_FUNCTION(dtl_note_file, u64 file)
{
	u64 task = bpf_get_current_task(), inode = DTL_KERNEL(u64, file + DTL_OFFSET(file, f_inode));
	u64 system = DTL_KERNEL(u64, inode + DTL_OFFSET(inode, i_sb)), state, *known;
	u32 pid = dtl_task_pid(task);
	struct file_version version = {
		DTL_KERNEL(u64, inode + DTL_OFFSET(inode, i_ino)),
		DTL_KERNEL(u64, inode + DTL_OFFSET(inode, i_size)),
		DTL_KERNEL(u32, system + DTL_OFFSET(super_block, s_dev)),
		change_nanoseconds(inode),
	};

	if (!inode || !pid || pid == DTL_CONST(own_pid))
		return 0;
	known = bpf_map_lookup_elem(DTL_MAP(mapped_files), &version);
	state = known ? *known : 0;
	if (!state || state == FILE_AWAITED)
		state = report_file(task, pid, file, &version, state);
	if (state == FILE_AWAITED || state == FILE_PROBED) {
		set_reasons(pid, reasons_of(pid) | TARGET_MAPS_FILE);
		guard(task, pid);
	}
	return 0;
}

/* The tracepoint lies inside mmap, so no other system call pays for it. */
DTL_PROGRAM(dtl_file_mapped, u64 *arguments)
{
	u64 regs = current_regs();

	/* The tracepoint has had two forms, and older verifiers want a literal index. */
	if (is_mapping_code(regs) && DTL_KERNEL(u8, arguments + DTL_CONST(lock_is_write_place)))
		dtl_note_file(open_file(bpf_get_current_task(), syscall_argument(regs, 4)));
	return 0;
}

DTL_PROGRAM(dtl_file_executed, u64 *unused)
{
	u64 task = bpf_get_current_task(), memory = DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, mm));
	u32 pid = dtl_task_pid(task);
	u64 reasons = reasons_of(pid);

	if (reasons & TARGET_MAPS_FILE)
		set_reasons(pid, reasons & ~TARGET_MAPS_FILE);
	if (reasons == TARGET_MAPS_FILE)
		bpf_map_delete_elem(DTL_MAP(copy_watches), &pid);
	dtl_note_file(DTL_KERNEL(u64, memory + DTL_OFFSET(mm_struct, exe_file)));
	return 0;
}

/* Unlike a child of a process with probes of its own, this one keeps the breakpoints. */
DTL_PROGRAM(dtl_mapper_forked, u64 *arguments)
{
	u32 parent = dtl_task_pid(arguments[0]), child = dtl_task_pid(arguments[1]);

	if (child != parent && reasons_of(parent) & TARGET_MAPS_FILE)
		guard(arguments[1], child);
	return 0;
}
