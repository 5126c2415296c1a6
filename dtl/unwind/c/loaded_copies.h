/*
 * dlmopen loads a library again, with variables of its own, and a uprobe fires in every copy.
 * The kernel's mappings tell which copy the thread is in, even one that dtl has not heard of.
 */
#include "walk_state.h"

#define PLACE_OF(vma) (DTL_KERNEL(u64, (vma) + DTL_OFFSET(vm_area_struct, vm_start)) - \
	DTL_KERNEL(u64, (vma) + DTL_OFFSET(vm_area_struct, vm_pgoff)) * DTL_CONST(page_bytes))

DTL_IMPORT(dtl_mapping_at, struct dtl_firing *f, u64 address);

DTL_STATIC(dtl_copy_search_step, u64 step, struct vma_search **search)
{
	return vma_search_step(*search);
}

/* The running thread's mapping, or 0. */
DTL_FUNCTION(dtl_mapping_at, struct dtl_firing *f, u64 address)
{
	struct vma_search *search, *context;

	if (!f)
		return 0;
	context = search = &walk_of(f)->search;
	vma_search_begin(search, DTL_KERNEL(u64, bpf_get_current_task() + DTL_OFFSET(task_struct, mm)),
			 address);
	bpf_loop(MAPLE_STEPS, DTL_CALLBACK(dtl_copy_search_step), &context, 0);
	return search->vma;
}

DTL_INLINE u64 inode_of(u64 vma)
{
	u64 file = DTL_KERNEL(u64, vma + DTL_OFFSET(vm_area_struct, vm_file));

	return DTL_KERNEL(u64, file + DTL_OFFSET(file, f_inode));
}

/*
 * How far the copy that the thread is in lies from the first one; 0 if it is in none. The first
 * has its code at `code` and its ELF header at `header`.
 */
DTL_FUNCTION(dtl_copy_distance, struct dtl_firing *f, u64 code, u64 code_size, u64 header)
{
	u64 here, first, distance;

	if (!f)
		return 0;
	dtl_load_regs(f);
	if (f->regs[DTL_REG_PC] - code < code_size)
		return 0;
	first = dtl_mapping_at(f, code);
	here = dtl_mapping_at(f, f->regs[DTL_REG_PC]);
	if (!here || !first || inode_of(here) != inode_of(first))
		return 0;
	distance = PLACE_OF(here);
	distance -= PLACE_OF(first);
	/* V8 maps some code a second time, but with no header and no variables. */
	here = dtl_mapping_at(f, header + distance);
	return here && inode_of(here) == inode_of(first) ? distance : 0;
}
