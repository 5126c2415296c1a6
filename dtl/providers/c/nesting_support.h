/* The routines of nesting.h. No program leaves its CPU, so only that CPU's claims are searched. */
#include "interrupts.h"
#include "nesting.h"

DTL_FUNCTION(dtl_sign_claim, u64 slot)
{
	u64 first = dtl_first_slot(), distance = (slot - first) & (DTL_CONST(firing_slots) - 1);
	struct dtl_claim *claim = (void *)dtl_claim_of(slot), *home = (void *)dtl_claim_of(first);

	if (distance & ~home->reach)
		__sync_fetch_and_or(&home->reach, distance);
	DTL_SHARED(claim->task) = bpf_get_current_task();
	DTL_SHARED(claim->level) = interrupt_level();
	DTL_SHARED(claim->signed_count) = claim->count;
	return 0;
}

DTL_STATIC(dtl_find_own_claim, u64 step, u64 *found)
{
	u64 slot = (dtl_first_slot() + step) & (DTL_CONST(firing_slots) - 1);
	struct dtl_claim *claim = (void *)dtl_claim_of(slot);

	if (!(claim->count & 1) || claim->signed_count != claim->count ||
	    claim->task != bpf_get_current_task() || claim->level != interrupt_level())
		return 0;
	*found = 1;
	return 1;
}

DTL_FUNCTION(dtl_refuse_nested, u64 unused)
{
	struct dtl_claim *home = (void *)dtl_claim_of(dtl_first_slot());
	u64 found = 0;

	bpf_loop(home->reach + 1, DTL_CALLBACK(dtl_find_own_claim), &found, 0);
	if (found && DTL_CONTROL->running)
		__sync_fetch_and_add((u64 *)DTL_DATA(nested_drops), 1);
	return found;
}
