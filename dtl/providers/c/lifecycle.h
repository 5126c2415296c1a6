/* BEGIN, END and tick-N. dtl runs these itself, with the probe and its group as the context. */
#include "fire.h"

DTL_INLINE u64 fire_without_arguments(u64 *context, enum dtl_hook hook)
{
	struct dtl_frame *f = dtl_enter(hook);

	if (!f)
		return 0;
#pragma unroll
	for (int n = 0; n < DTL_ARGS; n++)
		f->arg[n] = 0;
	dtl_fire(f, context[0], context[1]);
	dtl_leave(f);
	return 0;
}

DTL_PROGRAM(dtl_lifecycle, u64 *context)
{
	return fire_without_arguments(context, context[2] ? DTL_HOOK_TIMER : DTL_HOOK_ONCE);
}
