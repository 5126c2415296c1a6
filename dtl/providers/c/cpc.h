/* The cpc provider. The cookie is the probe and its group. */
#include "events.h"

DTL_PROGRAM(dtl_cpc, u64 *context)
{
	u64 pc = context[DTL_REG_PC], cookie = bpf_get_attach_cookie(context);
	int in_kernel = (s64)pc < 0;
	struct dtl_firing *f;

	if (!current_is_visible() || !(f = begin_event(DTL_HOOK_SAMPLE)))
		return 0;
	set_argument(f, 0, in_kernel ? pc : 0);
	set_argument(f, 1, in_kernel ? 0 : pc);
	if (in_kernel && DTL_CONST(cpc_kernel_stacks))
		take_kernel_stack(f, context, 0);
	dtl_fire(f, cookie >> 32, cookie);
	dtl_leave(f);
	return 0;
}
