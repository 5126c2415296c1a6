/* Tells whether a thread has run between two looks at it. */
#ifndef DTL_THREAD_MARKS_H
#define DTL_THREAD_MARKS_H

#include "dtl.h"

/* A direct load, through a pointer that the verifier knows to be a task's. */
#define TASK_MEMBER(type, task, offset) (*(volatile type *)((char *)(task) + (offset)))

/*
 * 0 while the thread is on a CPU. Otherwise it is a number that changes each time that the thread
 * leaves one. The kernel counts the switch before it clears on_cpu, so they are read the other way.
 */
DTL_INLINE u64 switch_mark(void *task)
{
	if (TASK_MEMBER(u8, task, DTL_OFFSET(task_struct, on_cpu)))
		return 0;
	return 1 + TASK_MEMBER(u64, task, DTL_OFFSET(task_struct, nvcsw)) +
	       TASK_MEMBER(u64, task, DTL_OFFSET(task_struct, nivcsw));
}

#endif
