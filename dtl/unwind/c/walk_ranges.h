/*
 * From an address to its module. The ranges that were looked up stay in the firing's memory until
 * the kernel's own count of changes to the mappings moves. So munmap, exec and a switch of process
 * all invalidate them with no race, and nothing has to watch mmap.
 */
#ifndef DTL_WALK_RANGES_H
#define DTL_WALK_RANGES_H

#include "walk_learn.h"

/* A direct load through a pointer whose type the verifier knows: far cheaper than a helper. */
#define MEMBER(type, pointer, offset) (*(type *)((char *)(pointer) + (offset)))

DTL_IMPORT(dtl_recall_range, struct dtl_firing *f, u64 address);

/* Forgets the ranges unless they are still right. False if the thread has no user memory. */
DTL_INLINE int check_ranges(struct walk *w)
{
	void *task = bpf_get_current_task_btf();
	void *mm = MEMBER(void *, task, DTL_OFFSET(task_struct, mm));
	void *leader = MEMBER(void *, task, DTL_OFFSET(task_struct, group_leader));
	u64 changes = DTL_OFFSET(mm_struct, mm_lock_seq), differs;
	struct stamp now;

	if (!mm || !leader)
		return 0;
	/* Without that count, before Linux 6.4, ranges last for one walk. */
	now.version = changes == DTL_MISSING ? w->stamp.version + 1 : MEMBER(u32, mm, changes);
	/* A new placement changes what a range stands for. */
	now.version = (u32)now.version | DTL_SHARED(WALK_TOTALS->placements) << 32;
	now.process_start = MEMBER(u64, leader, DTL_OFFSET(task_struct, start_time));
	now.exec_count = MEMBER(u64, task, DTL_OFFSET(task_struct, self_exec_id));
	differs = (now.version ^ w->stamp.version) | (now.process_start ^ w->stamp.process_start) |
		  (now.exec_count ^ w->stamp.exec_count);
	now.mm = (u64)mm;
	DTL_OPAQUE(differs);
	if (differs || now.mm != w->stamp.mm) {
		w->stamp = now;
		w->arguments = MEMBER(u64, mm, DTL_OFFSET(mm_struct, start_stack));
		w->ranges_learnt = w->range.size = w->other_range.size = w->third_range.size = 0;
	}
	if (w->range.size == FAILED_RANGE_SIZE)
		w->range.size = 0;
	w->learning = LEARN_NOTHING;
	return 1;
}

DTL_FUNCTION(dtl_recall_range, struct dtl_firing *f, u64 address)
{
	struct range *range;
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	/* The three stay distinct, so that a stack which goes through three modules needs no more. */
	if (w->range.size != FAILED_RANGE_SIZE) {
		if (!in_range(&w->other_range, address))
			w->third_range = w->other_range;
		w->other_range = w->range;
	}
	range = w->ranges;
#pragma nounroll
	for (u64 n = 0; n < RANGES && n != DTL_SHARED(w->ranges_learnt); n++, range++) {
		if (address - range->start < range->size) {
			w->range = *range;
			return 1;
		}
	}
	return 0;
}

/*
 * True if w->range is now that of the address. If not, the step must end with nothing changed:
 * it is run again once the range has been learnt.
 */
DTL_INLINE int have_range(struct dtl_firing *f, u64 address)
{
	struct walk *w = walk_of(f);

	if (in_range(&w->range, address))
		return 1;
	if (dtl_recall_range(f, address))
		return 1;
	begin_learning(w, address);
	return 0;
}

#endif
