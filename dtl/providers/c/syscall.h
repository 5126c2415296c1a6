/* syscall:::entry and syscall:::return. A table has a row for each number, and one for the rest. */
#include "events.h"

#define EINTR 4
#define ENOSYS 38
#define ERESTARTSYS 512
#define ERESTART_RESTARTBLOCK 516
#define MAX_ERRNO 4095

#ifdef DTL_AARCH64
#define NR_RT_SIGRETURN 139
#else
#define NR_RT_SIGRETURN 15
#endif

DTL_INLINE u32 row_of(u64 number)
{
	return number >= OTHER_CALLS || in_32_bit_syscall() ? OTHER_CALLS : number;
}

/* A successful exec on x86-64 claims to have been execve, so the thread remembers which it was. */
DTL_INLINE u64 *exec_call(u64 flags)
{
	return bpf_task_storage_get(DTL_MAP(exec_calls), bpf_get_current_task_btf(), NULL, flags);
}

DTL_PROGRAM(dtl_syscall_entry, u64 *context)
{
	u64 regs = context[0], number = (s32)context[1], *call;
	u32 row = row_of(number);
	struct enabling *probe = enabled(DTL_MAP(syscall_entries), row);
	struct dtl_firing *f;

	if (is_exec(row) && (call = exec_call(row == NR_EXECVEAT ? BPF_STORAGE_CREATE : 0)))
		*call = row;
	if (!probe || !current_is_visible() || !(f = begin_event(DTL_HOOK_TRACEPOINT)))
		return 0;
#pragma unroll
	for (int n = 0; n < 6; n++)
		if (probe->needs & (DTL_NEEDS_ARG(n) | DTL_NEEDS_TYPED))
			set_argument(f, n, syscall_argument(regs, n));
	f->arg[6] = number;
	finish_in_thread(f, context, probe);
	return 0;
}

DTL_INLINE u32 returning_row(s64 number, s64 result)
{
	u64 *call;
	u32 row;

	/* rt_sigreturn leaves the registers of code that was in no system call. */
	if (number == -1 && result != -ENOSYS && !in_32_bit_syscall())
		return NR_RT_SIGRETURN;
	row = row_of(number);
	return row == NR_EXECVE && (call = exec_call(0)) ? *call : row;
}

DTL_PROGRAM(dtl_syscall_return, u64 *context)
{
	s64 number = syscall_number(context[0]), result = context[1];
	struct enabling *probe = enabled(DTL_MAP(syscall_returns), returning_row(number, result));
	struct dtl_firing *f;

	if (!probe || !current_is_visible() || !(f = begin_event(DTL_HOOK_TRACEPOINT)))
		return 0;
	if (result < 0 && result >= -MAX_ERRNO) {
		/* The kernel's own codes for "a signal came" never reach the program. */
		int interrupted = -result >= ERESTARTSYS && -result <= ERESTART_RESTARTBLOCK;

		f->error_number = interrupted ? EINTR : -result;
		result = -1;
	}
	set_argument(f, 0, result);
	set_argument(f, 1, result);
	f->arg[6] = number;
	finish_in_thread(f, context, probe);
	return 0;
}
