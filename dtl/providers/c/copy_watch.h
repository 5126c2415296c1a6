/* A row of the table of processes that the guard watches; see copies.h. */
#ifndef DTL_COPY_WATCH_H
#define DTL_COPY_WATCH_H

#include "dtl.h"

#define COPY_RANGES 8

enum {
	COPY_WATCH_ALL = 1, /* without it, only a change to the probed code itself counts */
	COPY_MAY_STOP = 2, /* dtl is allowed to send the SIGCONT that ends a stop */
	COPY_STOP_UNSEEN = 4, /* no shell would take a stop for the user's Ctrl-Z */
};

struct copy_watch {
	u64 flags;
	u64 expires; /* when a forked child has surely lost its breakpoints */
	u64 starts[COPY_RANGES], ends[COPY_RANGES]; /* of the probed code */
};

#endif
