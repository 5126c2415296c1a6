/*
 * Makes a thread that dtl traces stop when it has mapped code from a file, by sending it a signal
 * that ptrace will report; see dtl/process/holds.py. The signal must do no harm if dtl dies first,
 * which rules out SIGSTOP.
 *
 * The tracepoint lies inside mmap, so no other system call pays for it.
 */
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

DTL_PROGRAM(dtl_hold, u64 *unused)
{
	u64 task = bpf_get_current_task();

	if (!tracee_maps_code())
		return 0;
	if (dtl_task_tid(DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, parent))) ==
	    DTL_CONST(tracer_tid))
		bpf_send_signal_thread(harmless_signal(task));
	return 0;
}
