/* Keeps probes from firing outside the targets. dtl_fire calls it, in a session that links it. */
#include "targets.h"

DTL_FUNCTION(dtl_is_outside, struct dtl_firing *f)
{
	u32 pid;

	if (!f || f->hook >= DTL_HOOK_TIMER)
		return 0;
	if (f->hook != DTL_HOOK_UPROBE)
		return DTL_CONST(has_cgroups) && !dtl_targeted(f);
	pid = dtl_pid(f);
	if (DTL_CONST(has_cgroups)) /* a process that has left keeps its probes for a moment */
		return !reasons_of(pid) && !dtl_targeted(f);
	/* A probe by file is in dtl too, and in processes that dtl's pid namespace cannot see. */
	return !pid || pid == DTL_CONST(own_pid);
}
