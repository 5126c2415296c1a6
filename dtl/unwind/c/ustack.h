/* What clauses can ask of the unwinder. dtl/collect/stacks.py decodes the results. */
#ifndef DTL_USTACK_H
#define DTL_USTACK_H

#include "firing.h"

/* The id of the thread's user stack, of at most that many frames. It is never 0. */
DTL_IMPORT(dtl_ustack, struct dtl_firing *f, u64 frames);
/* A word that holds an address's module and offset; 0 if it is in no executable mapping. */
DTL_IMPORT(dtl_locate, struct dtl_firing *f, u64 address);
/* The innermost return address, or 0. */
DTL_IMPORT(dtl_ucaller, struct dtl_firing *f);
DTL_IMPORT(dtl_ustackdepth, struct dtl_firing *f);

#endif
