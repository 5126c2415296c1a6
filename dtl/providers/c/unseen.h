/* Firings that a provider knows it has missed. Its library joins UNSEEN, from kernel_builtins.py. */
#ifndef DTL_UNSEEN_H
#define DTL_UNSEEN_H

#include "firing.h"

DTL_INLINE void drop_firings(u64 count)
{
	if (DTL_SHARED(DTL_CONTROL->running))
		__sync_fetch_and_add((u64 *)DTL_DATA(unseen_drops), count);
}

#endif
