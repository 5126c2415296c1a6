/* The fbt provider. At a return, the context has the result after the arguments. */
#include "sites.h"

#define ENTRY_BYTES 32 /* of a function, within which it calls its trampoline */

/*
 * The first frame is the probed function, after the program and its trampoline. A function that
 * jumps to its trampoline leaves no frame, and so takes the trampoline's place.
 */
DTL_INLINE void take_stack_in_function(struct dtl_firing *f, void *context, u64 function)
{
	take_kernel_stack(f, context, TRACING_FRAMES);
	if (!function || !f->kernel_depth)
		return;
	if (f->kernel_stack[0] - function >= ENTRY_BYTES)
		take_kernel_stack(f, context, TRACING_FRAMES - 1);
	f->kernel_stack[0] = function;
}

DTL_PROGRAM(dtl_fbt, u64 *context)
{
	struct site *site = site_of(DTL_MAP(fbt_sites), context);
	struct dtl_firing *f;

	if (!site || !(f = begin_site(site, DTL_HOOK_FENTRY)))
		return 0;
	take_arguments(f, site, context);
	if (site->needs & DTL_NEEDS_KERNEL_STACK)
		take_stack_in_function(f, context, site->address);
	finish_site(f, site);
	return 0;
}
