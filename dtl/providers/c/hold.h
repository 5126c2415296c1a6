/*
 * Makes a thread that dtl traces stop when it has mapped code from a file, by sending it a signal
 * that ptrace will report; see dtl/process/holds.py.
 *
 * The tracepoint lies inside mmap, so no other system call pays for it.
 */
#include "harmless_signal.h"
#include "mapping_keys.h"

#define PROT_READ 1

struct meeting {
	union mapping_key program, library;
};

/* Whether dtl has said that it has nothing to do when this program maps this code. */
DTL_INLINE int is_passed(u64 task)
{
	u64 regs = current_regs(), mm = DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, mm));
	struct meeting meeting = {};

	key_of_file(&meeting.program, DTL_KERNEL(u64, mm + DTL_OFFSET(mm_struct, exe_file)));
	key_of_file(&meeting.library, open_file(task, syscall_argument(regs, 4)));
	meeting.library.file.offset = syscall_argument(regs, 5);
	return bpf_map_lookup_elem(DTL_MAP(passed), &meeting) != NULL;
}

/* A loader ends a module's relocation by making a part of it read-only. */
DTL_INLINE int ends_awaited_relocation(u64 task)
{
	u64 regs;
	u32 pid;

	if (!DTL_KERNEL(u32, task + DTL_OFFSET(task_struct, ptrace)))
		return 0;
	regs = current_regs();
	if (syscall_number(regs) != NR_MPROTECT || syscall_argument(regs, 2) != PROT_READ)
		return 0;
	pid = dtl_task_pid(task);
	return !in_32_bit_syscall() && bpf_map_lookup_elem(DTL_MAP(relocating), &pid);
}

DTL_PROGRAM(dtl_hold, u64 *unused)
{
	u64 task = bpf_get_current_task();

	if (tracee_maps_code() ? is_passed(task) : !ends_awaited_relocation(task))
		return 0;
	if (dtl_task_tid(DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, parent))) ==
	    DTL_CONST(tracer_tid))
		bpf_send_signal_thread(harmless_signal(task));
	return 0;
}
