/*
 * Notices when a probed process makes memory executable that it may have filled with a copy of
 * its code, and keeps the thread from running it until dtl has looked; see dtl/live/copy_guard.py.
 *
 * The tracepoint lies inside the calls that change mappings, so no other system call pays for it.
 */
#include "copy_watch.h"
#include "stops.h"

struct copy_report {
	u32 pid, tid;
	u32 ticket; /* of its SIGSTOP, or 0 */
	u32 in_a_file; /* at an address that the kernel chose, so start and end say nothing */
	u64 start, end;
};

#define MAP_SHARED 1
#define MAP_FIXED 0x10
#define MAP_DENYWRITE 0x800
#define MREMAP_FIXED 2
#define SHM_EXEC 0x8000
#define PF_FORKNOEXEC 0x40
#define INHERITED_NANOSECONDS 3000000000ull

#ifdef DTL_AARCH64
#define NR_MREMAP 216
#define NR_SHMAT 196
#define NR_PKEY_MPROTECT 288
#else
#define NR_MREMAP 25
#define NR_SHMAT 30
#define NR_PKEY_MPROTECT 329
#endif

/* A child that is no target has its parent's breakpoints too, until it calls exec. */
DTL_INLINE struct copy_watch *watch_of(u64 task, u32 *pid)
{
	u64 leader = DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, group_leader));
	struct copy_watch *watch = bpf_map_lookup_elem(DTL_MAP(copy_watches), pid);

	if (watch || !(DTL_KERNEL(u32, leader + DTL_OFFSET(task_struct, flags)) & PF_FORKNOEXEC))
		return watch;
	return bpf_map_lookup_elem(DTL_MAP(inherited_copy_watches), pid);
}

/* A memfd, a deleted file or one that is open for writing, as opposed to a library. */
DTL_INLINE int is_scratch_file(u64 task, u32 descriptor)
{
	u64 inode = DTL_KERNEL(u64, open_file(task, descriptor) + DTL_OFFSET(file, f_inode));

	return !DTL_KERNEL(u32, inode + DTL_OFFSET(inode, i_nlink)) ||
	       DTL_KERNEL(s32, inode + DTL_OFFSET(inode, i_writecount)) > 0;
}

enum { CHANGE_NONE, CHANGE_IF_PROBED, CHANGE_ANYWHERE };

/* Fills in where the running system call puts code, and says where that would matter. */
DTL_INLINE int describe_change(u64 task, struct copy_report *report)
{
	u64 regs = current_regs(), flags;
	s64 number = syscall_number(regs);

	if (number == NR_SHMAT) {
		report->in_a_file = 1;
		return syscall_argument(regs, 2) & SHM_EXEC ? CHANGE_ANYWHERE : CHANGE_NONE;
	}
	if (number == NR_MREMAP) {
		report->start = syscall_argument(regs, 4);
		report->end = report->start + syscall_argument(regs, 2);
		return syscall_argument(regs, 3) & MREMAP_FIXED ? CHANGE_IF_PROBED : CHANGE_NONE;
	}
	if (number != NR_MMAP && number != NR_MPROTECT && number != NR_PKEY_MPROTECT)
		return CHANGE_NONE;
	if (!(syscall_argument(regs, 2) & PROT_EXEC))
		return CHANGE_NONE;
	flags = number == NR_MMAP ? syscall_argument(regs, 3) : MAP_FIXED | MAP_ANONYMOUS;
	if (flags & MAP_FIXED) {
		report->start = syscall_argument(regs, 0);
		report->end = report->start + syscall_argument(regs, 1);
	}
	if (flags & MAP_ANONYMOUS)
		return CHANGE_ANYWHERE;
	if (flags & MAP_DENYWRITE) /* which only glibc's loader still passes */
		return CHANGE_NONE;
	report->in_a_file = !(flags & MAP_FIXED);
	if (flags & MAP_SHARED || is_scratch_file(task, syscall_argument(regs, 4)))
		return CHANGE_ANYWHERE;
	return CHANGE_IF_PROBED;
}

DTL_INLINE int is_probed(struct copy_watch *watch, struct copy_report *report)
{
	for (int n = 0; n < COPY_RANGES; n++)
		if (watch->starts[n] < report->end && report->start < watch->ends[n])
			return 1;
	return 0;
}

DTL_PROGRAM(dtl_watch_copies, u64 *unused)
{
	u64 task = bpf_get_current_task();
	struct copy_report found = {}, *report;
	int change = describe_change(task, &found), probed;
	struct copy_watch *watch;

	if (change == CHANGE_NONE || in_32_bit_syscall())
		return 0;
	found.pid = dtl_task_pid(task);
	watch = watch_of(task, &found.pid);
	if (!watch)
		return 0;
	probed = is_probed(watch, &found);
	if (!probed && (change == CHANGE_IF_PROBED || !(watch->flags & COPY_WATCH_ALL) ||
			bpf_ktime_get_ns() > watch->expires))
		return 0;
	/* No report, no signal: nobody would know to end the stop. */
	report = bpf_ringbuf_reserve(DTL_MAP(copy_reports), sizeof(*report), 0);
	if (!report)
		return 0;
	found.tid = dtl_task_tid(task);
	if (is_held_by_dtl(task))
		bpf_send_signal_thread(harmless_signal(task));
	else if (watch->flags & COPY_MAY_STOP &&
		 (probed || (watch->flags & COPY_STOP_UNSEEN && !parent_mirrors_stops(task))))
		found.ticket = stop_for_dtl(found.pid);
	*report = found;
	bpf_ringbuf_submit(report, 0);
	return 0;
}

DTL_PROGRAM(dtl_inherit_copy_watch, u64 *arguments)
{
	u32 parent = dtl_task_pid(arguments[0]), child = dtl_task_pid(arguments[1]);
	void *inherited = DTL_MAP(inherited_copy_watches);
	u64 expires = bpf_ktime_get_ns() + INHERITED_NANOSECONDS;
	struct copy_watch *watch;

	if (parent == child) /* a new thread */
		return 0;
	/* Rows under the child's pid were an earlier process's. */
	if (bpf_map_lookup_elem(DTL_MAP(copy_watches), &child))
		bpf_map_delete_elem(DTL_MAP(copy_watches), &child);
	if (bpf_map_lookup_elem(inherited, &child))
		bpf_map_delete_elem(inherited, &child);
	watch = watch_of(arguments[0], &parent);
	if (!watch || !child)
		return 0;
	bpf_map_update_elem(inherited, &child, watch, BPF_ANY);
	watch = bpf_map_lookup_elem(inherited, &child);
	if (watch && watch->expires > expires)
		watch->expires = expires;
	return 0;
}
