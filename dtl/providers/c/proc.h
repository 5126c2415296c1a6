/* The proc provider. dtl/providers/proc.py defines each probe's row, as ROW_CREATE and so on. */
#include "calls.h"
#include "events.h"

#define CLD_EXITED 1
#define CLD_KILLED 2
#define CLD_DUMPED 3
#define SIGNAL_GROUP_EXIT 4
#define SEND_SIG_PRIV 1
#define TRACE_SIGNAL_IGNORED 1
#define SIGNAL_OF(code) ((code) & 0x7f)
#define CORE_DUMPED 0x80
#define PATH_BYTES 4096 /* PATH_MAX */

#define PROBE(row) enabled(DTL_MAP(proc_probes), row)

DTL_PROGRAM(dtl_proc_fork, u64 *context)
{
	u64 child = context[1];

	if (!current_is_visible())
		return 0;
	if (is_main_thread(child))
		fire_event(context, PROBE(ROW_CREATE), child, 0, 0);
	fire_event(context, PROBE(ROW_LWP_CREATE), child, child, 0);
	return 0;
}

DTL_INLINE void fire_start(u64 *context)
{
	if (!current_is_visible())
		return;
	if (is_main_thread(bpf_get_current_task()))
		fire_event(context, PROBE(ROW_START), 0, 0, 0);
	fire_event(context, PROBE(ROW_LWP_START), 0, 0, 0);
}

/* A thread that has got a CPU, and has never left one, is new. */
DTL_PROGRAM(dtl_proc_first_run, u64 *context)
{
	u64 task = bpf_get_current_task();

	if ((u8)context[0] && !DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, nvcsw)) &&
	    !DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, nivcsw)))
		fire_start(context);
	return 0;
}

/* Before Linux 6.16, the first that is seen of a thread is its return from the call that made it. */
DTL_PROGRAM(dtl_proc_clone_return, u64 *context)
{
	if (!context[1] && is_clone(current_call()))
		fire_start(context);
	return 0;
}

/*
 * A forked child has often not touched the page that holds the path, and a tracepoint cannot
 * fault it in. Then `exec` is owed, and fires once the kernel has read the path.
 */
struct exec_attempt {
	u64 owed; /* the path's address in the process, or 0 */
	char path[PATH_BYTES];
};

DTL_INLINE struct exec_attempt *exec_attempt(u64 flags)
{
	return bpf_task_storage_get(DTL_MAP(exec_attempts), bpf_get_current_task_btf(), NULL, flags);
}

DTL_INLINE void fire_exec(u64 *context, struct exec_attempt *attempt)
{
	attempt->owed = 0;
	fire_event(context, PROBE(ROW_EXEC), (u64)attempt->path, 0, 0);
}

DTL_PROGRAM(dtl_proc_exec, u64 *context)
{
	s32 number = context[1];
	struct exec_attempt *attempt;
	u64 path;

	if (!is_exec(number) || in_32_bit_syscall() || !current_is_visible())
		return 0;
	if (!(attempt = exec_attempt(BPF_STORAGE_CREATE)))
		return 0;
	path = number == NR_EXECVE ? syscall_argument(context[0], 0) : syscall_argument(context[0], 1);
	attempt->owed = path;
	if (bpf_probe_read_user_str(attempt->path, PATH_BYTES, path) >= 0 || !path)
		fire_exec(context, attempt);
	return 0;
}

DTL_INLINE void pay_exec(u64 *context, u64 binprm)
{
	struct exec_attempt *attempt = exec_attempt(0);

	if (!attempt || !attempt->owed)
		return;
	bpf_probe_read_kernel_str(attempt->path, PATH_BYTES,
				  DTL_KERNEL(u64, binprm + DTL_OFFSET(linux_binprm, filename)));
	fire_exec(context, attempt);
}

/* Since Linux 6.10: the last moment at which the thread is still the old program. */
DTL_PROGRAM(dtl_proc_exec_prepare, u64 *context)
{
	pay_exec(context, context[1]);
	return 0;
}

DTL_PROGRAM(dtl_proc_exec_success, u64 *context)
{
	if (!current_is_visible())
		return 0;
	pay_exec(context, context[2]);
	fire_event(context, PROBE(ROW_EXEC_SUCCESS), 0, 0, 0);
	return 0;
}

DTL_PROGRAM(dtl_proc_exec_failure, u64 *context)
{
	s64 result = context[1];
	struct exec_attempt *attempt;

	if (result >= 0 || !is_exec(syscall_number(context[0])) || in_32_bit_syscall() ||
	    !current_is_visible())
		return 0;
	if ((attempt = exec_attempt(0)) && attempt->owed) {
		bpf_probe_read_user_str(attempt->path, PATH_BYTES, attempt->owed);
		fire_exec(context, attempt);
	}
	fire_event(context, PROBE(ROW_EXEC_FAILURE), -result, 0, 0);
	return 0;
}

DTL_INLINE u64 signals_of(u64 task)
{
	return DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, signal));
}

/* As wait(2) will give it. */
DTL_INLINE u32 exit_status(u64 task)
{
	u64 signals = signals_of(task);

	if (DTL_KERNEL(u32, signals + DTL_OFFSET(signal_struct, flags)) & SIGNAL_GROUP_EXIT)
		return DTL_KERNEL(u32, signals + DTL_OFFSET(signal_struct, group_exit_code));
	return DTL_KERNEL(u32, task + DTL_OFFSET(task_struct, exit_code));
}

struct process_key {
	u64 leader;
	u64 start_time;
};

/*
 * Before Linux 6.16 the tracepoint does not say which thread is the last. Several can see a count
 * of 0 live threads, so the first of them to put the process in a map is taken for it.
 */
DTL_INLINE int is_last_thread(u64 *context, u64 task)
{
	struct process_key process;
	u8 seen = 1;

	if (DTL_CONST(exit_tells_last))
		return (u8)context[1];
	if (DTL_KERNEL(u32, signals_of(task) + DTL_OFFSET(signal_struct, live)))
		return 0;
	process.leader = DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, group_leader));
	process.start_time = DTL_KERNEL(u64, process.leader + DTL_OFFSET(task_struct, start_time));
	return !bpf_map_update_elem(DTL_MAP(exited_processes), &process, &seen, BPF_NOEXIST);
}

DTL_PROGRAM(dtl_proc_exit, u64 *context)
{
	u64 task = context[0];
	u32 status;

	if (!dtl_visible(task))
		return 0;
	fire_event(context, PROBE(ROW_LWP_EXIT), 0, 0, 0);
	if (!is_last_thread(context, task))
		return 0;
	status = exit_status(task);
	fire_event(context, PROBE(ROW_EXIT),
		   !SIGNAL_OF(status) ? CLD_EXITED : status & CORE_DUMPED ? CLD_DUMPED : CLD_KILLED, 0, 0);
	return 0;
}

enum { SIGILL = 4, SIGTRAP, SIGBUS = 7, SIGFPE, SIGSEGV = 11 };

/* As in d/signal.d. */
enum { FLTILL = 1, FLTPRIV, FLTBPT, FLTTRACE, FLTACCESS, FLTBOUNDS, FLTIOVF, FLTIZDIV, FLTFPE };
#define FLTWATCH 12

/* Values of si_code, each for its own signal. */
#define ILL_PRVOPC 5
#define ILL_PRVREG 6
#define TRAP_TRACE 2
#define TRAP_HWBKPT 4
#define TRAP_PERF 6
#define FPE_INTDIV 1
#define FPE_INTOVF 2
#define SEGV_MAPERR 1

/* Which fault of the running thread's a signal stands for, or 0. Processes send codes of 0 or less. */
DTL_INLINE u64 fault_behind(u32 signal, u64 info)
{
	s32 code = info > SEND_SIG_PRIV ? DTL_KERNEL(s32, info + DTL_OFFSET(kernel_siginfo, si_code)) : 0;

	if (code <= 0 || syscall_number(current_regs()) >= 0)
		return 0;
	if (signal == SIGILL)
		return code == ILL_PRVOPC || code == ILL_PRVREG ? FLTPRIV : FLTILL;
	if (signal == SIGTRAP && code != TRAP_PERF)
		return code == TRAP_TRACE ? FLTTRACE : code == TRAP_HWBKPT ? FLTWATCH : FLTBPT;
	if (signal == SIGFPE)
		return code == FPE_INTDIV ? FLTIZDIV : code == FPE_INTOVF ? FLTIOVF : FLTFPE;
	if (signal == SIGSEGV)
		return code == SEGV_MAPERR ? FLTBOUNDS : FLTACCESS;
	return signal == SIGBUS ? FLTACCESS : 0;
}

DTL_PROGRAM(dtl_proc_signal_send, u64 *context)
{
	u64 receiver = context[2], fault;
	int from_hold = context[1] == SEND_SIG_PRIV && receiver == bpf_get_current_task() &&
			tracee_maps_code();

	if (from_hold || !both_are_visible(receiver))
		return 0;
	if (PROBE(ROW_FAULT) && receiver == bpf_get_current_task() &&
	    (fault = fault_behind(context[0], context[1])))
		fire_event(context, PROBE(ROW_FAULT), fault, context[1], 0);
	fire_event(context, PROBE(ROW_SIGNAL_SEND), receiver, receiver, (s32)context[0]);
	if ((u32)context[4] == TRACE_SIGNAL_IGNORED)
		fire_event(context, PROBE(ROW_SIGNAL_DISCARD), receiver, receiver, (s32)context[0]);
	return 0;
}

DTL_PROGRAM(dtl_proc_signal_clear, u64 *context)
{
	if ((s64)context[1] > 0 && syscall_number(context[0]) == NR_RT_SIGTIMEDWAIT &&
	    !in_32_bit_syscall() && current_is_visible())
		fire_event(context, PROBE(ROW_SIGNAL_CLEAR), context[1], 0, 0);
	return 0;
}

DTL_INLINE int is_discarded(u64 signal, u64 handler)
{
	return handler == SIG_IGN || (handler == SIG_DFL && (signal == SIGCHLD || signal == SIGCONT ||
							     signal == SIGURG || signal == SIGWINCH));
}

DTL_PROGRAM(dtl_proc_signal_handle, u64 *context)
{
	u64 task = bpf_get_current_task(), signal = (u32)context[0], info = context[1];
	u64 handler = DTL_KERNEL(u64, context[2]);

	if (!dtl_visible(task))
		return 0;
	/* The kernel ends every thread of a dying process with a SIGKILL that nobody sent. */
	if (signal == SIGKILL && !info)
		signal = is_main_thread(task) ? SIGNAL_OF(exit_status(task)) : 0;
	/* One that was blocked, or sent to a thread under ptrace, is discarded only now. */
	if (signal && is_discarded(signal, handler))
		fire_event(context, PROBE(ROW_SIGNAL_DISCARD), task, task, signal);
	else if (signal)
		fire_event(context, PROBE(ROW_SIGNAL_HANDLE), signal, info, handler);
	return 0;
}
