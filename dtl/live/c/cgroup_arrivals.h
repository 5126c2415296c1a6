/*
 * Reports the processes that come into a target cgroup, other than by a fork that ptrace reports.
 * One that moves itself there is stopped at once. One that is put there is stopped at its next
 * exec, unless dtl has got to it by then.
 */
#include "arrivals.h"
#include "targets.h"

DTL_INLINE void report(u64 task, int stop)
{
	u32 pid = dtl_task_pid(task);
	struct arrival *arrival;

	if (!pid || pid == DTL_CONST(own_pid))
		return;
	arrival = bpf_ringbuf_reserve(DTL_MAP(cgroup_arrivals), sizeof(*arrival), 0);
	if (!arrival)
		return;
	describe_arrival(arrival, pid, stop && can_be_stopped(task));
	bpf_ringbuf_submit(arrival, 0);
}

DTL_INLINE int is_inside(u64 task)
{
	return !!dtl_in_cgroups(dtl_cgroup_of(task));
}

/* It also reports a process that has left, which is to be let go. */
DTL_PROGRAM(dtl_cgroup_move, u64 *arguments)
{
	u64 task = arguments[2];
	int inside = is_inside(task);

	if (inside != is_held_by_dtl(task))
		report(task, inside && dtl_task_pid(task) == dtl_task_pid(bpf_get_current_task()));
	return 0;
}

DTL_PROGRAM(dtl_cgroup_fork, u64 *arguments)
{
	u64 child = arguments[1];

	if (is_main_thread(child) && !is_held_by_dtl(child) && is_inside(child))
		report(child, 0);
	return 0;
}

DTL_PROGRAM(dtl_cgroup_exec, u64 *unused)
{
	u64 task = bpf_get_current_task();

	if (DTL_CONST(dtl_is_inside) && (is_dtls_child(task) || is_dtls_child(parent_of(task))))
		return 0;
	if (!is_held_by_dtl(task) && is_inside(task))
		report(task, 1);
	return 0;
}
