#ifndef DTL_KSTACK_H
#define DTL_KSTACK_H

#include "firing.h"

/* An id, never 0, for the innermost frames of f->kernel_stack. kstack_store.h defines it. */
DTL_IMPORT(dtl_kstack, struct dtl_firing *f, u64 frames);

#endif
