/*
 * Each of these does for the visited thread what a helper does for the running one. The table in
 * dtl/kernel/visiting.py says which. They are static functions, and so take the helpers' pointers.
 *
 * The verifier lets no pointer to a task pass through memory, or into a DTL_FUNCTION. So a stand-in
 * that needs one asks the kernel for it, by the thread's id.
 */
#include "visit.h"

#define EFAULT 14
#define PAGE_BYTES 4096 /* the smallest */
#define TEXT_PAGES 10 /* that a string of the largest strsize can touch */

struct visited_text {
	char bytes[TEXT_PAGES * PAGE_BYTES];
};

DTL_HELPER(191, long, bpf_copy_from_user_task, void *to, u32 size, u64 from, void *task, u64 flags);

/* Functions of the kernel's. */
DTL_IMPORT(bpf_task_from_pid, u32 kernel_tid);
DTL_IMPORT(bpf_task_release, void *task);
DTL_IMPORT(bpf_rdonly_cast, u64 address, u64 type);

DTL_STATIC(dtl_visited_task)
{
	return VISIT->task;
}

/* Its members can be loaded, but no helper accepts it. */
DTL_STATIC(dtl_visited_typed_task)
{
	return bpf_rdonly_cast(VISIT->task, DTL_CONST(task_type));
}

DTL_STATIC(dtl_visited_ids)
{
	return VISIT->ids;
}

DTL_STATIC(dtl_visited_cpu)
{
	return VISIT->thread.cpu;
}

DTL_STATIC(dtl_visited_regs)
{
	return VISIT->regs;
}

DTL_STATIC(dtl_visited_uid_gid)
{
	u64 credentials = DTL_KERNEL(u64, VISIT->task + DTL_OFFSET(task_struct, real_cred));

	return DTL_KERNEL(u32, credentials + DTL_OFFSET(cred, uid)) |
	       (u64)DTL_KERNEL(u32, credentials + DTL_OFFSET(cred, gid)) << 32;
}

DTL_STATIC(dtl_visited_storage, void *map, void *owner, void *initial, u64 flags)
{
	u32 tid = DTL_KERNEL(u32, (u64)owner + DTL_OFFSET(task_struct, pid));
	void *task = (void *)bpf_task_from_pid(tid), *value;

	if (!task)
		return 0;
	value = bpf_task_storage_get(map, task, initial, flags);
	bpf_task_release(task);
	return (u64)value;
}

DTL_STATIC(dtl_visited_read, void *to, u64 size, u64 from)
{
	void *task = (void *)bpf_task_from_pid(VISIT->thread.kernel_tid);
	long failure;

	if (!task)
		return bpf_probe_read_kernel(to, size, 0); /* which fails, and leaves zeros */
	failure = bpf_copy_from_user_task(to, size, from, task, 0);
	bpf_task_release(task);
	return failure;
}

/* A string is copied a page at a time, since the page after its end may not be there. */
DTL_STATIC(dtl_visited_read_text, void *to, u64 size, u64 from)
{
	char *copy = DTL_DATA(visited_text);
	u64 start = from % PAGE_BYTES;
	void *task = (void *)bpf_task_from_pid(VISIT->thread.kernel_tid);
	long length = -EFAULT;

	if (!task)
		return length;
	from -= start;
#pragma unroll
	for (u64 end = PAGE_BYTES; end < sizeof(struct visited_text); end += PAGE_BYTES) {
		if (bpf_copy_from_user_task(copy + end - PAGE_BYTES, PAGE_BYTES, from, task, 0)) {
			length = -EFAULT;
			break;
		}
		from += PAGE_BYTES;
		copy[end] = 0;
		length = bpf_probe_read_kernel_str(to, size, (u64)copy + start);
		if (start + length <= end || start + size <= end + 1)
			break;
	}
	bpf_task_release(task);
	return length;
}
