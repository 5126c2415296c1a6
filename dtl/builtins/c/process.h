/* What built-ins say of the thread that a probe is about. */
#ifndef DTL_PROCESS_H
#define DTL_PROCESS_H

#include "fire.h"
#include "script.h"

#define DTL_COMM_BYTES 16
#define DTL_MOST_ANCESTORS 128

DTL_INLINE u64 dtl_parent(u64 task)
{
	return DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, real_parent));
}

/* The real user's id, and above it the real group's. */
DTL_INLINE u64 dtl_uid_gid(struct dtl_firing *f)
{
	u64 credentials;

	if (!f->task)
		return bpf_get_current_uid_gid();
	credentials = DTL_KERNEL(u64, f->task + DTL_OFFSET(task_struct, real_cred));
	return DTL_KERNEL(u32, credentials + DTL_OFFSET(cred, uid)) |
	       (u64)DTL_KERNEL(u32, credentials + DTL_OFFSET(cred, gid)) << 32;
}

/* A thread can rename itself, but `execname` is the process's name. */
DTL_INLINE void dtl_name_of(u64 task, u8 *text, u64 strsize)
{
	u64 leader = DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, group_leader));

	bpf_probe_read_kernel_str(text, strsize < DTL_COMM_BYTES ? strsize + 1 : DTL_COMM_BYTES,
				  leader + DTL_OFFSET(task_struct, comm));
}

DTL_IMPORT(dtl_progeny_of, u64 task, u64 pid);

#endif
