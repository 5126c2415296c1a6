/* The parts of fire.h that are off the usual path, and so not inlined. */
#include "fire.h"

struct search {
	u64 first;
	u64 found;
};

DTL_STATIC(dtl_claim_step, u64 step, struct search *search)
{
	u64 slot = (search->first + step + 1) & (DTL_CONST(firing_slots) - 1);

	if (!dtl_try_claim(slot))
		return 0;
	search->found = slot;
	return 1;
}

/* Any free slot, claimed; else DTL_SLOTS, with the loss counted. */
DTL_FUNCTION(dtl_claim_any, u64 first)
{
	struct search search = {first, DTL_SLOTS};

	bpf_loop(DTL_CONST(firing_slots), DTL_CALLBACK(dtl_claim_step), &search, 0);
	if (search.found >= DTL_SLOTS && DTL_CONTROL->running)
		__sync_fetch_and_add(&DTL_CONTROL->busy_drops, 1);
	return search.found;
}

struct handover {
	u32 newest_uprobe; /* the latest generation that has taken a uprobe's hit in this thread */
	u32 tracepoint_taken; /* the generation that is to pass over the hit at hand */
};

/*
 * While the clauses change, two generations' programs are attached and run one after the other
 * for each hit. The generation word can flip between the two, so the one that runs first
 * decides, and leaves its decision with the thread. The kernel runs the newest uprobe or fentry
 * program first, and the oldest tracepoint.
 */
DTL_FUNCTION(dtl_owns_hit, u64 hook)
{
	u32 mine = DTL_CONST(generation), live = DTL_SHARED(DTL_CONTROL->generation), taken;
	struct handover *thread;

	if (hook == DTL_HOOK_SAMPLE)
		return live == mine;
	thread = bpf_task_storage_get(DTL_MAP(handovers), bpf_get_current_task_btf(), NULL,
				      BPF_STORAGE_CREATE);
	if (!thread)
		return live == mine;
	if (hook == DTL_HOOK_UPROBE || hook == DTL_HOOK_FENTRY) {
		if (live < mine || thread->newest_uprobe > mine)
			return 0;
		thread->newest_uprobe = mine;
		return 1;
	}
	taken = thread->tracepoint_taken == mine;
	thread->tracepoint_taken = 0;
	if (live != mine || taken)
		return 0;
	if (DTL_CONTROL->successor != mine)
		thread->tracepoint_taken = DTL_CONTROL->successor;
	return 1;
}

struct hits {
	u64 count;
	u64 nanoseconds; /* spent in clauses */
};

DTL_FUNCTION(dtl_count_hit, u64 probe, u64 started)
{
	u32 key = probe;
	struct hits *hits = bpf_map_lookup_elem(DTL_MAP(hits), &key);

	if (hits) {
		__sync_fetch_and_add(&hits->count, 1);
		__sync_fetch_and_add(&hits->nanoseconds, bpf_ktime_get_ns() - started);
	}
	return 0;
}

DTL_INLINE u64 number_at(u64 pid, u64 level)
{
	return pid + DTL_OFFSET(pid, numbers) + level * DTL_SIZEOF(upid);
}

/* What a struct pid is called in dtl's namespace, or 0. */
DTL_FUNCTION(dtl_pid_number, u64 pid)
{
	u64 level = DTL_CONTROL->pid_level, number = number_at(pid, level);

	if (!pid || DTL_KERNEL(u32, pid + DTL_OFFSET(pid, level)) < level)
		return 0;
	if (DTL_KERNEL(u64, number + DTL_OFFSET(upid, ns)) != DTL_CONTROL->pid_namespace)
		return 0;
	return DTL_KERNEL(u32, number + DTL_OFFSET(upid, nr));
}

/* dtl runs this once, to learn which namespace is its own. */
DTL_PROGRAM(dtl_find_namespace, u64 *unused)
{
	u64 pid = DTL_KERNEL(u64, bpf_get_current_task() + DTL_OFFSET(task_struct, thread_pid));
	u64 level = DTL_KERNEL(u32, pid + DTL_OFFSET(pid, level));

	DTL_CONTROL->pid_level = level;
	DTL_CONTROL->pid_namespace = DTL_KERNEL(u64, number_at(pid, level) + DTL_OFFSET(upid, ns));
	return 0;
}
