/*
 * A clause's own work in the kernel can reach a probe: it takes locks, and allocates. Clauses that
 * ran there could wait for a lock that their own thread holds, and would count dtl's work as the
 * thread's. The program of such a probe asks dtl_refuse_nested first, and its provider's library
 * joins NESTING, from kernel_builtins.py. An interrupt that comes during a firing is no such case.
 */
#ifndef DTL_NESTING_H
#define DTL_NESTING_H

#include "fire.h"

/* True, with a drop counted, if this thread is already in a firing at this level of interrupts. */
DTL_IMPORT(dtl_refuse_nested, u64 unused);

#endif
