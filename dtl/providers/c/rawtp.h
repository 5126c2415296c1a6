/* The rawtp provider. */
#include "sites.h"

DTL_PROGRAM(dtl_rawtp, u64 *context)
{
	struct site *site = site_of(DTL_MAP(rawtp_sites), context);
	struct dtl_firing *f;

	if (!site || !(f = begin_site(site, DTL_HOOK_TRACEPOINT)))
		return 0;
	take_arguments(f, site, context);
	if (site->needs & DTL_NEEDS_KERNEL_STACK)
		take_stack_at_tracepoint(f, context, DTL_MAP(rawtp_code));
	finish_site(f, site);
	return 0;
}
