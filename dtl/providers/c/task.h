/* Reading the kernel's tasks, and the system call that one is in. */
#ifndef DTL_TASK_H
#define DTL_TASK_H

#include "fire.h"

#define SIGKILL 9
#define SIGCHLD 17
#define SIGCONT 18
#define SIGURG 23
#define SIGWINCH 28
#define SIG_DFL 0
#define SIG_IGN 1
#define PROT_EXEC 4
#define MAP_ANONYMOUS 0x20

#ifdef DTL_AARCH64
#define NR_MMAP 222
#define NR_MPROTECT 226
#define NR_EXECVE 221
#define NR_EXECVEAT 281
#else
#define NR_MMAP 9
#define NR_MPROTECT 10
#define NR_EXECVE 59
#define NR_EXECVEAT 322
#endif

/* In struct pt_regs, in words. */
DTL_INLINE u64 syscall_argument_place(int n)
{
#ifdef DTL_AARCH64
	return n;
#else
	return n == 0 ? 14 : n == 1 ? 13 : n == 2 ? 12 : n == 3 ? 7 : n == 4 ? 9 : 8;
#endif
}

DTL_INLINE u64 syscall_argument(u64 regs, int n)
{
	return DTL_KERNEL(u64, regs + 8 * syscall_argument_place(n));
}

/* Negative outside a system call. */
DTL_INLINE s64 syscall_number(u64 regs)
{
#ifdef DTL_AARCH64
	return DTL_KERNEL(s32, regs + DTL_OFFSET(pt_regs, syscallno));
#else
	return DTL_KERNEL(s32, regs + DTL_OFFSET(pt_regs, orig_ax));
#endif
}

/* The 32-bit calls have other numbers. On x86-64 any program can make one, with `int $0x80`. */
DTL_INLINE int in_32_bit_syscall(void)
{
	u64 info = bpf_get_current_task() + DTL_OFFSET(task_struct, thread_info);

#ifdef DTL_AARCH64
	return DTL_KERNEL(u64, info + DTL_OFFSET(thread_info, flags)) >> 22 & 1; /* TIF_32BIT */
#else
	return DTL_KERNEL(u32, info + DTL_OFFSET(thread_info, status)) & 2; /* TS_COMPAT */
#endif
}

DTL_INLINE u64 current_regs(void)
{
	return bpf_task_pt_regs(bpf_get_current_task_btf());
}

DTL_INLINE int is_exec(s64 number)
{
	return number == NR_EXECVE || number == NR_EXECVEAT;
}

/* Whether the running thread is in an mmap of code from a file. */
DTL_INLINE int is_mapping_code(u64 regs)
{
	return syscall_number(regs) == NR_MMAP && syscall_argument(regs, 2) & PROT_EXEC &&
	       !(syscall_argument(regs, 3) & MAP_ANONYMOUS) && !in_32_bit_syscall();
}

/* Likewise, and under ptrace. */
DTL_INLINE int tracee_maps_code(void)
{
	return DTL_KERNEL(u32, bpf_get_current_task() + DTL_OFFSET(task_struct, ptrace)) &&
	       is_mapping_code(current_regs());
}

/* The struct file of a descriptor that is known to be open. */
DTL_INLINE u64 open_file(u64 task, u32 descriptor)
{
	u64 files = DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, files));
	u64 table = DTL_KERNEL(u64, files + DTL_OFFSET(files_struct, fdt));

	return DTL_KERNEL(u64, DTL_KERNEL(u64, table + DTL_OFFSET(fdtable, fd)) + 8ull * descriptor);
}

/* Like dtl_task_tid, for a struct pid. */
DTL_INLINE u64 number_of_pid(u64 pid)
{
	if (DTL_CONST(nested_pids))
		return dtl_pid_number(pid);
	return DTL_KERNEL(u32, pid + DTL_OFFSET(pid, numbers) + DTL_OFFSET(upid, nr));
}

DTL_INLINE int is_main_thread(u64 task)
{
	return DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, group_leader)) == task;
}

#endif
