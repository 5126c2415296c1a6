/*
 * A signal that makes a thread under ptrace stop, and does no harm if dtl dies before it is
 * delivered; see dtl/process/holds.py.
 */
#ifndef DTL_HARMLESS_SIGNAL_H
#define DTL_HARMLESS_SIGNAL_H

#include "task.h"

DTL_HELPER(117, long, bpf_send_signal_thread, u32 signal);

#define SIGLIBC 33 /* glibc, musl and Go never block it, and their handlers ignore a stray one */

DTL_INLINE int is_handled(u64 task, u64 signal)
{
	u64 actions = DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, sighand)) +
		      DTL_OFFSET(sighand_struct, action);

	return DTL_KERNEL(u64, actions + (signal - 1) * DTL_SIZEOF(k_sigaction)) > SIG_IGN;
}

DTL_INLINE u64 harmless_signal(u64 task)
{
	u64 open = ~DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, blocked));

	if (open >> (SIGURG - 1) & 1 && !is_handled(task, SIGURG))
		return SIGURG;
	if (open >> (SIGWINCH - 1) & 1 && !is_handled(task, SIGWINCH))
		return SIGWINCH;
	if (open >> (SIGLIBC - 1) & 1 && is_handled(task, SIGLIBC))
		return SIGLIBC;
	if (open >> (SIGCHLD - 1) & 1)
		return SIGCHLD;
	return SIGCONT; /* the last resort, as it interrupts every thread */
}

#endif
