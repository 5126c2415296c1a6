#include "process.h"

DTL_FUNCTION(dtl_progeny_of, u64 task, u64 pid)
{
#pragma nounroll
	for (int n = 0; n < DTL_MOST_ANCESTORS; n++) {
		u64 ancestor = dtl_task_pid(task);

		if (ancestor == pid || !ancestor)
			return ancestor == pid;
		task = dtl_parent(task);
	}
	return 0;
}

/*
 * What stands for the running thread in the keys of self-> arrays, or 0. No later thread has the
 * same, and its low half is the thread's id, by which the session finds what the dead have left.
 */
DTL_FUNCTION(dtl_thread_number, u64 create)
{
	u64 *number = (u64 *)dtl_thread(DTL_MAP(thread_numbers), create != 0);
	u64 *count = &((struct dtl_shared *)DTL_DATA(shared))->threads;

	if (!number)
		return 0;
	if (!*number)
		*number = (__sync_fetch_and_add(count, 1) + 1) << 32 | dtl_task_tid(bpf_get_current_task());
	return *number;
}
