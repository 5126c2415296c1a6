/* What clauses can ask of the unwinder. dtl/collect/stacks.py decodes the results. */
#ifndef DTL_USTACK_H
#define DTL_USTACK_H

#include "firing.h"

#define DTL_MOST_FRAMES 1024 /* in a stack that is stored */
#define DTL_MOST_COUNTED_FRAMES 65536

/* What dtl_ucaller and dtl_ustackdepth give if they have no answer. No answer is as high. */
#define DTL_WALK_TOO_EARLY (1ull << 63) /* a table has yet to be loaded */
#define DTL_WALK_BROKEN (DTL_WALK_TOO_EARLY + 1)

enum walk_purpose { WALK_CALLER, WALK_DEPTH, WALK_MACHINE_FRAMES, WALK_ALL_FRAMES };

DTL_IMPORT(dtl_walk, struct dtl_firing *f, u64 limit, u64 purpose);
/* A word that holds an address's module and offset; 0 if it is in no executable mapping. */
DTL_IMPORT(dtl_locate, struct dtl_firing *f, u64 address);

/* The id of the thread's user stack, of at most that many frames. It is never 0. */
DTL_INLINE u64 dtl_ustack(struct dtl_firing *f, u64 frames)
{
	return dtl_walk(f, frames, WALK_MACHINE_FRAMES);
}

/* The same, with the frames that interpreters are running. */
DTL_IMPORT(dtl_jstack, struct dtl_firing *f, u64 frames);

/* The innermost return address; 0 if the whole stack has none. */
DTL_INLINE u64 dtl_ucaller(struct dtl_firing *f)
{
	return dtl_walk(f, 2, WALK_CALLER);
}

/* The number of machine frames. */
DTL_INLINE u64 dtl_ustackdepth(struct dtl_firing *f)
{
	return dtl_walk(f, DTL_MOST_COUNTED_FRAMES, WALK_DEPTH);
}

#endif
