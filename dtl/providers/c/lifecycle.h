/* BEGIN, END and tick-N, which dtl runs itself; see dtl/providers/lifecycle.py. */
#include "events.h"

struct occasion {
	u64 probe;
	u64 group;
	u64 is_tick;
	u64 needs;
};

DTL_PROGRAM(dtl_lifecycle, struct occasion *occasion)
{
	struct dtl_firing *f = begin_event(occasion->is_tick ? DTL_HOOK_TIMER : DTL_HOOK_ONCE);

	if (!f)
		return 0;
	if (occasion->needs & (DTL_NEEDS_ARG(0) | DTL_NEEDS_KERNEL_STACK))
		take_kernel_stack(f, occasion, 1);
	/* As for a sample taken in the kernel, a tick's arg0 is the kernel's program counter. */
	if (occasion->is_tick && f->kernel_depth)
		f->arg[0] = f->kernel_stack[0];
	dtl_fire(f, occasion->probe, occasion->group);
	dtl_leave(f);
	return 0;
}
