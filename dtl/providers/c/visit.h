/*
 * A visit runs a program for one thread of a target, which takes no part in it.
 *
 * A task iterator visits a thread that is off the CPU, whose saved registers are its true ones. That
 * program runs in dtl's thread, so dtl/kernel/visiting.py links it with stand_ins.h in place of the
 * helpers that speak of the running thread. The iterator hands any other thread back to Python, which
 * at once runs a second program in an interrupt on that thread's CPU. So visits come in pairs:
 *
 *     DTL_PROGRAM(name, u64 *context)            begin_visit(), and hand_back() if the thread ran
 *     DTL_PROGRAM(name_running, u64 *context)    is_awaited(), and then 1 if it did its work
 */
#ifndef DTL_VISIT_H
#define DTL_VISIT_H

#include "task.h"
#include "thread_marks.h"

DTL_HELPER(127, long, bpf_seq_write, void *file, const void *from, u32 size);

/* Added to a helper's number, it asks for the helper itself and not for its stand-in. */
#define REAL_HELPER 1000
DTL_HELPER((REAL_HELPER + 156), void *, real_task_storage_get, void *map, void *task, void *, u64);
DTL_HELPER((REAL_HELPER + 175), u64, real_task_pt_regs, void *task);

/* What Python reads from the iterator. */
struct handed_back {
	u32 tid; /* in dtl's pid namespace */
	u32 kernel_tid;
	u32 cpu;
};

enum visit_attempt {
	VISIT_FIRST,
	VISIT_AGAIN, /* of one thread, which was handed back */
	VISIT_LAST, /* the same, but it is not to be handed back */
};

/* A session makes one visit at a time. */
struct visit {
	u64 round, attempt; /* Python sets these */
	u64 seen, reached_last; /* and clears these */
	u64 task, ids, regs; /* of the thread at hand, as the helpers would give them */
	u64 mark; /* its switch_mark() when the visit began; ON_CPU if that was 0 */
	struct handed_back thread;
};

#define VISIT ((struct visit *)DTL_DATA(visit))
#define ON_CPU 0xffffffffffffffffull

/* Kept with each thread. */
struct visited {
	u64 round;
	u64 walked, stack, mark, reuses, searches; /* its last walk; see wall.h */
};

/*
 * Makes the iterator's thread the one at hand. NULL if there is none, or this round has had it.
 *
 * An iterator ends early when the thread at which it stands exits. So Python goes through a process
 * again until the last of its threads has been reached.
 */
DTL_INLINE struct visited *begin_visit(u64 *context)
{
	void *task = (void *)context[1];
	struct visit *visit = VISIT;
	struct visited *visited;
	u64 head;

	if (!task)
		return NULL;
	visited = real_task_storage_get(DTL_MAP(visited), task, NULL, BPF_STORAGE_CREATE);
	if (!visited) {
		__sync_fetch_and_add(&DTL_CONTROL->busy_drops, 1);
		return NULL;
	}
	visit->task = (u64)task;
	if (visit->attempt == VISIT_FIRST) {
		head = DTL_KERNEL(u64, (u64)task + DTL_OFFSET(task_struct, signal));
		head += DTL_OFFSET(signal_struct, thread_head);
		visit->reached_last = DTL_KERNEL(u64, (u64)task + DTL_OFFSET(task_struct, thread_node)) == head;
		visit->seen = 1;
		if (visited->round == visit->round)
			return NULL;
		visited->round = visit->round;
	}
	visit->mark = switch_mark(task) ?: ON_CPU;
	visit->thread.kernel_tid = TASK_MEMBER(u32, task, DTL_OFFSET(task_struct, pid));
	visit->thread.cpu = TASK_MEMBER(u32, task, DTL_OFFSET(task_struct, thread_info) +
							   DTL_OFFSET(thread_info, cpu));
	visit->ids = (u64)TASK_MEMBER(u32, task, DTL_OFFSET(task_struct, tgid)) << 32 |
		     visit->thread.kernel_tid;
	visit->regs = real_task_pt_regs(task);
	return visited;
}

/* Whether the thread has been on a CPU at any time since its visit began. */
DTL_INLINE int has_run(u64 *context)
{
	void *task = (void *)context[1];

	return !task || switch_mark(task) != VISIT->mark;
}

/* True if the thread has run, and Python is now to see to it. */
DTL_INLINE int hand_back(u64 *context)
{
	struct visit *visit = VISIT;

	if (visit->attempt == VISIT_LAST || !has_run(context))
		return 0;
	visit->thread.tid = dtl_task_tid(visit->task);
	bpf_seq_write(*(void **)context[0], &visit->thread, sizeof(visit->thread));
	return 1;
}

/* In the interrupt: whether the thread that was handed back is still on this CPU. */
DTL_INLINE int is_awaited(u64 *context)
{
	return (u32)bpf_get_current_pid_tgid() == context[0];
}

#endif
