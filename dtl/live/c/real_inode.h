/*
 * Finds the inode behind a file that dtl has mapped into itself at the address context[0]. For a
 * file of an overlay, that is the one in its layer, by which the kernel keeps uprobes.
 */
#include "vma.h"

struct inode_search {
	u64 inode;
	struct vma_search search;
};

DTL_STATIC(dtl_real_inode_step, u64 step, struct vma_search **search)
{
	return vma_search_step(*search);
}

DTL_PROGRAM(dtl_real_inode, u64 *context)
{
	struct inode_search *own = DTL_DATA(inode_search);
	struct vma_search *search = &own->search;
	u64 mm = DTL_KERNEL(u64, bpf_get_current_task() + DTL_OFFSET(task_struct, mm)), file;

	vma_search_begin(search, mm, context[0]);
	bpf_loop(MAPLE_STEPS, DTL_CALLBACK(dtl_real_inode_step), &search, 0);
	file = DTL_KERNEL(u64, search->vma + DTL_OFFSET(vm_area_struct, vm_file));
	own->inode = DTL_KERNEL(u64, file + DTL_OFFSET(file, f_inode));
	return 0;
}
