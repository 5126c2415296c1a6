/*
 * A handle is a word that stands for something kept elsewhere: a stack's id, or a user address with
 * its module's id. The session frees what no handle leads to, and searches the variables for them
 * while the clauses run. A handle could hide from that search by moving from one variable to
 * another, so each one that is read leaves a mark. dtl/collect/handles.py is the other side.
 */
#ifndef DTL_HANDLES_H
#define DTL_HANDLES_H

#include "dtl.h"

/* The bits that choose a mark are an address's module, and in a stack's id are part of a hash. */
#define DTL_MARK_SHIFT 32
#define DTL_MARKS (1 << 18)

DTL_INLINE void dtl_mark_handle(u64 handle)
{
	u8 *mark = (u8 *)DTL_DATA(handle_marks) + (handle >> DTL_MARK_SHIFT & (DTL_MARKS - 1));

	if (!DTL_SHARED(*mark))
		DTL_SHARED(*mark) = 1;
}

#endif
