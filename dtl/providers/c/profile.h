/* profile-N. */
#include "events.h"

DTL_PROGRAM(dtl_profile, u64 *context)
{
	fire_sample(context, DTL_CONST(profile_kernel_stacks));
	return 0;
}
