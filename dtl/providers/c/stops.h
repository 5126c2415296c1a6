/*
 * Stops a process that dtl does not trace, until dtl sends it SIGCONT; see dtl/live/stops.py.
 *
 * Each stop is written down before it is made, where a process that outlives dtl can read it.
 */
#ifndef DTL_STOPS_H
#define DTL_STOPS_H

#include "harmless_signal.h"

#define SIGSTOP 19
#define STOP_SLOTS 1024

struct stops {
	u64 closed; /* nobody is left to end a new stop */
	u64 issued;
	u64 pids[STOP_SLOTS]; /* 0 where a slot is free */
};

/* Stops the running thread's process. Gives a ticket, which is 1 + its slot; or 0 if it did not. */
DTL_INLINE u32 stop_for_dtl(u32 pid)
{
	struct stops *stops = DTL_DATA(stops);
	u64 slot = DTL_SHARED(stops->issued) & (STOP_SLOTS - 1);
	int claimed = 0;

#pragma unroll
	for (int n = 0; n < 8 && !claimed; n++) {
		slot = (slot + 1) & (STOP_SLOTS - 1);
		DTL_OPAQUE(slot);
		slot &= STOP_SLOTS - 1;
		claimed = !__sync_val_compare_and_swap(&stops->pids[slot], 0, pid);
	}
	DTL_SHARED(stops->issued) = slot;
	if (!claimed)
		return 0;
	if (!DTL_SHARED(stops->closed) && !bpf_send_signal_thread(SIGSTOP))
		return slot + 1;
	DTL_SHARED(stops->pids[slot]) = 0;
	return 0;
}

DTL_INLINE u64 parent_of(u64 task)
{
	return DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, real_parent));
}

DTL_INLINE int is_traced(u64 task)
{
	return !!DTL_KERNEL(u32, task + DTL_OFFSET(task_struct, ptrace));
}

DTL_INLINE int is_held_by_dtl(u64 task)
{
	return is_traced(task) &&
	       dtl_task_pid(DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, parent))) ==
		       DTL_CONST(own_pid);
}

#define NAME_4(a, b, c, d) ((u64)(a) | (u64)(b) << 8 | (u64)(c) << 16 | (u64)(d) << 24)
#define NAME_7(a, b, c, d, e, f, g) (NAME_4(a, b, c, d) | NAME_4(e, f, g, 0) << 32)

/* These programs stop themselves when their child stops, and nobody would continue them. */
DTL_INLINE int parent_mirrors_stops(u64 task)
{
	u64 name = DTL_KERNEL(u64, parent_of(task) + DTL_OFFSET(task_struct, comm));

	return name == NAME_4('s', 'u', 0, 0) || name == NAME_4('s', 'u', 'd', 'o') ||
	       name == NAME_7('s', 'u', 'd', 'o', '-', 'r', 's') ||
	       name == NAME_7('r', 'u', 'n', 'u', 's', 'e', 'r') ||
	       name == NAME_7('n', 's', 'e', 'n', 't', 'e', 'r') ||
	       name == NAME_7('s', 'c', 'r', 'i', 'p', 't', 0);
}

#define PIDTYPE_PGID 2

DTL_INLINE u64 process_group(u64 task)
{
	u64 signals = DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, signal));

	return DTL_KERNEL(u64, signals + DTL_OFFSET(signal_struct, pids) + 8 * PIDTYPE_PGID);
}

/* As procfs.is_shell_job: its parent would take a stop for the user's Ctrl-Z. */
DTL_INLINE int is_shell_job(u64 task)
{
	u64 signals = DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, signal));

	return DTL_KERNEL(u64, signals + DTL_OFFSET(signal_struct, tty)) &&
	       process_group(task) != process_group(parent_of(task));
}

#endif
