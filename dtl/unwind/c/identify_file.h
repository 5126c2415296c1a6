/*
 * Gives the module id of a file that dtl has mapped into itself, at the address context[0].
 * stat() cannot: on overlayfs and btrfs it does not say what a mapping's inode does.
 */
#include "vma.h"

DTL_STATIC(dtl_identify_step, u64 step, struct vma_search **search)
{
	return vma_search_step(*search);
}

DTL_PROGRAM(dtl_identify_file, u64 *context)
{
	struct vma_search *search = DTL_DATA(own_search);
	u64 mm = DTL_KERNEL(u64, bpf_get_current_task() + DTL_OFFSET(task_struct, mm));
	struct module_key key;

	vma_search_begin(search, mm, context[0]);
	bpf_loop(MAPLE_STEPS, DTL_CALLBACK(dtl_identify_step), &search, 0);
	if (!search->vma)
		return 0;
	key_of_file(&key, DTL_KERNEL(u64, search->vma + DTL_OFFSET(vm_area_struct, vm_file)));
	return module_of(&key) ?: register_module(&key, new_module());
}
