/* The sysinfo provider. dtl/providers/sysinfo.py defines each probe's row. */
#include "statistics.h"

#define PROBE(row) enabled(DTL_MAP(sysinfo_probes), row)

#define EAGAIN 11
#define CLONE_VFORK 0x4000
#define CLONE_THREAD 0x10000
#define LEAVES_IDLE 0xffffffff

/* What contention_begin says of a lock. */
#define LOCK_SPINS 1
#define LOCK_READ 2
#define LOCK_WRITE 4
#define LOCK_MUTEX 32

/* A program that does nothing but fire one probe. */
DTL_INLINE u64 tally_one(void *context, u32 row)
{
	if (current_is_visible())
		tally(context, PROBE(row), 1);
	return 0;
}

DTL_PROGRAM(dtl_sysinfo_call, u64 *context)
{
	s32 number = context[1];
	u32 row;

	if (is_exec(number))
		row = ROW_SYSEXEC;
	else if (number == NR_MSGSND || number == NR_MSGRCV)
		row = ROW_MSG;
	else if (number == NR_SEMOP || number == NR_SEMTIMEDOP)
		row = ROW_SEMA;
	else
		return 0;
	return in_32_bit_syscall() ? 0 : tally_one(context, row);
}

/* These are the calls that /proc/PID/io counts. */
DTL_PROGRAM(dtl_sysinfo_return, u64 *context)
{
	s64 n = syscall_number(context[0]), result = context[1];
	int copies = n == NR_SENDFILE || n == NR_COPY_FILE_RANGE;
	int reads = copies || is_read_call(n), writes = copies || is_write_call(n);

	if (!(reads || writes || (result == -EAGAIN && is_clone(n))))
		return 0;
	if (in_32_bit_syscall() || !current_is_visible())
		return 0;
	if (!reads && !writes)
		tally(context, PROBE(ROW_PROCOVF), 1);
	if (reads) {
		tally(context, PROBE(ROW_SYSREAD), 1);
		if ((s64)context[1] >= 0)
			tally(context, PROBE(ROW_READCH), context[1]);
	}
	if (writes) {
		tally(context, PROBE(ROW_SYSWRITE), 1);
		if ((s64)context[1] >= 0)
			tally(context, PROBE(ROW_WRITECH), context[1]);
	}
	return 0;
}

DTL_PROGRAM(dtl_sysinfo_new_task, u64 *context)
{
	if (!current_is_visible())
		return 0;
	tally(context, PROBE(ROW_NTHREADS), 1);
	if (!(context[1] & CLONE_THREAD) && !(task_flags(context[0]) & PF_KTHREAD))
		tally(context, PROBE(context[1] & CLONE_VFORK ? ROW_SYSVFORK : ROW_SYSFORK), 1);
	return 0;
}

/* Involuntary is what getrusage(2) calls so: the thread was preempted, or had not asked to sleep. */
DTL_PROGRAM(dtl_sysinfo_switch, u64 *context)
{
	if (!current_is_visible())
		return 0;
	tally(context, PROBE(ROW_PSWITCH), 1);
	if (((u8)context[0] || !(u32)context[3]) && bpf_get_current_pid_tgid())
		tally(context, PROBE(ROW_INV_SWTCH), 1);
	return 0;
}

/* Unlike sched_migrate_task, this counter steps in the thread itself, on its new CPU. */
DTL_PROGRAM(dtl_sysinfo_migration, u64 *context)
{
	struct enabling *probe = PROBE(ROW_CPUMIGRATE);
	struct dtl_firing *f;

	count_skipped_steps(context, COUNTER_MIGRATIONS);
	if (probe && current_is_visible() && (f = begin_event(DTL_HOOK_TRACEPOINT))) {
		set_argument(f, 0, 1);
		finish_step(f, context, probe);
	}
	return 0;
}

DTL_PROGRAM(dtl_sysinfo_idle, u64 *context)
{
	return (u32)context[0] == LEAVES_IDLE ? 0 : tally_one(context, ROW_IDLETHREAD);
}

DTL_PROGRAM(dtl_sysinfo_cross_call, u64 *context)
{
	return tally_one(context, ROW_XCALLS);
}

DTL_PROGRAM(dtl_sysinfo_module_load, u64 *context)
{
	return tally_one(context, ROW_MODLOAD);
}

DTL_PROGRAM(dtl_sysinfo_module_free, u64 *context)
{
	return tally_one(context, ROW_MODUNLOAD);
}

/* A mutex's waiter begins by spinning. It may spin again later, but has asked to sleep by then. */
DTL_PROGRAM(dtl_sysinfo_contention, u64 *context)
{
	u32 lock = context[1], row;

	if (lock == LOCK_READ)
		row = ROW_RW_RDFAILS;
	else if (lock == LOCK_WRITE)
		row = ROW_RW_WRFAILS;
	else if (lock == (LOCK_MUTEX | LOCK_SPINS) &&
		 !DTL_KERNEL(u32, bpf_get_current_task() + DTL_OFFSET(task_struct, __state)))
		row = ROW_MUTEX_ADENTERS;
	else
		return 0;
	return tally_one(context, row);
}

DTL_PROGRAM(dtl_sysinfo_transfer, u64 *context)
{
	u32 flags = bio_flags(context[0]);
	u64 kind;

	if (!current_is_visible() || in_stacked_driver())
		return 0;
	kind = dtl_bio_kind(context[0]);
	if (kind == BIO_DIRECT)
		tally(context, PROBE(is_write(flags) ? ROW_PHWRITE : ROW_PHREAD), 1);
	if (kind != BIO_METADATA)
		return 0;
	tally(context, PROBE(is_write(flags) ? ROW_BWRITE : ROW_BREAD), 1);
	if (is_write(flags) && is_background(flags))
		tally(context, PROBE(ROW_BAWRITE), 1);
	return 0;
}
