/*
 * Finds the key of a file that dtl has mapped into itself at the address context[0], as if it were
 * mapped from the offset context[1]. Gives 0 if it cannot.
 */
#include "mapping_keys.h"

DTL_STATIC(dtl_identify_step, u64 step, struct vma_search **search)
{
	return vma_search_step(*search);
}

DTL_PROGRAM(dtl_identify_file, u64 *context)
{
	struct own_search *own = DTL_DATA(own_search);
	struct vma_search *search = &own->search;
	u64 mm = DTL_KERNEL(u64, bpf_get_current_task() + DTL_OFFSET(task_struct, mm));

	vma_search_begin(search, mm, context[0]);
	bpf_loop(MAPLE_STEPS, DTL_CALLBACK(dtl_identify_step), &search, 0);
	if (!search->vma)
		return 0;
	key_of_file(&own->key, DTL_KERNEL(u64, search->vma + DTL_OFFSET(vm_area_struct, vm_file)));
	own->key.file.offset = context[1];
	return 1;
}
