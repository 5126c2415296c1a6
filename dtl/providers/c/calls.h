/* Kinds of system call. A test holds these numbers to syscalls.txt. */
#ifndef DTL_CALLS_H
#define DTL_CALLS_H

#include "task.h"

#ifdef DTL_AARCH64
#define NR_READ 63
#define NR_WRITE 64
#define NR_READV 65
#define NR_WRITEV 66
#define NR_PREAD64 67
#define NR_PWRITE64 68
#define NR_PREADV 69
#define NR_PWRITEV 70
#define NR_SENDFILE 71
#define NR_FSYNC 82
#define NR_FDATASYNC 83
#define NR_SCHED_YIELD 124
#define NR_RT_SIGTIMEDWAIT 137
#define NR_MSGRCV 188
#define NR_MSGSND 189
#define NR_SEMTIMEDOP 192
#define NR_SEMOP 193
#define NR_CLONE 220
#define NR_COPY_FILE_RANGE 285
#define NR_PREADV2 286
#define NR_PWRITEV2 287
#else
#define NR_READ 0
#define NR_WRITE 1
#define NR_PREAD64 17
#define NR_PWRITE64 18
#define NR_READV 19
#define NR_WRITEV 20
#define NR_SCHED_YIELD 24
#define NR_SENDFILE 40
#define NR_CLONE 56
#define NR_FORK 57
#define NR_VFORK 58
#define NR_SEMOP 65
#define NR_MSGSND 69
#define NR_MSGRCV 70
#define NR_FSYNC 74
#define NR_FDATASYNC 75
#define NR_RT_SIGTIMEDWAIT 128
#define NR_SEMTIMEDOP 220
#define NR_PREADV 295
#define NR_PWRITEV 296
#define NR_COPY_FILE_RANGE 326
#define NR_PREADV2 327
#define NR_PWRITEV2 328
#endif
#define NR_CLONE3 435

/* A thread with neither flag has come from a process's own code, and so has its registers. */
#define PF_IO_WORKER 0x10
#define PF_KTHREAD 0x200000

DTL_INLINE u32 task_flags(u64 task)
{
	return DTL_KERNEL(u32, task + DTL_OFFSET(task_struct, flags));
}

/* The number of the 64-bit call that the running thread is in, or a negative one. */
DTL_INLINE s64 current_call(void)
{
	if (task_flags(bpf_get_current_task()) & (PF_KTHREAD | PF_IO_WORKER) || in_32_bit_syscall())
		return -1;
	return syscall_number(current_regs());
}

DTL_INLINE int is_read_call(s64 n)
{
	return n == NR_READ || n == NR_PREAD64 || n == NR_READV || n == NR_PREADV || n == NR_PREADV2;
}

DTL_INLINE int is_write_call(s64 n)
{
	return n == NR_WRITE || n == NR_PWRITE64 || n == NR_WRITEV || n == NR_PWRITEV || n == NR_PWRITEV2;
}

DTL_INLINE int is_clone(s64 n)
{
#ifdef DTL_AARCH64
	return n == NR_CLONE || n == NR_CLONE3;
#else
	return n == NR_CLONE || n == NR_CLONE3 || n == NR_FORK || n == NR_VFORK;
#endif
}

#endif
