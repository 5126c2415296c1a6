/* The vminfo provider: page faults, paging, and the reclaiming of memory. */
#include "statistics.h"
#include "vma.h"

#define PROBE(row) enabled(DTL_MAP(vminfo_probes), row)

/* Of x86's error code. */
#define FAULT_PRESENT 1
#define FAULT_WRITE 2

#define VM_EXEC 4
#define VM_ACCESS 7
#define VM_SHARED 8
#define GFP_MOVABLE 8 /* processes' pages are, and page tables are not */
#define PF_MEMALLOC 0x800
#define TMPFS_MAGIC 0x01021994
#define TOP_MAPPINGS 31

/* A thread's fault, from its start to its end. */
struct fault {
	u64 address;
	u32 code;
	u32 new_pages;
	u64 under_way;
};

DTL_INLINE struct fault *own_fault(u64 flags)
{
	return bpf_task_storage_get(DTL_MAP(faults), bpf_get_current_task_btf(), NULL, flags);
}

DTL_STATIC(dtl_fault_vma_step, u64 step, struct vma_search *search)
{
	return vma_search_step(search);
}

/* The running process's struct vm_area_struct at an address, or 0. */
DTL_IMPORT(dtl_fault_vma, u64 address);
DTL_FUNCTION(dtl_fault_vma, u64 address)
{
	u64 mm = DTL_KERNEL(u64, bpf_get_current_task() + DTL_OFFSET(task_struct, mm));
	struct vma_search search;

	/* Zeros that are unknown to the verifier, so that the loop is soon seen to repeat itself. */
	bpf_probe_read_kernel(&search, sizeof(search), 0);
	search.mm = mm;
	search.address = address;
	bpf_loop(MAPLE_STEPS, DTL_CALLBACK(dtl_fault_vma_step), &search, 0);
	return search.vma;
}

DTL_INLINE u64 vma_flags(u64 vma)
{
	return DTL_KERNEL(u64, vma + DTL_OFFSET(vm_area_struct, vm_flags));
}

DTL_INLINE int is_in_memory_alone(u64 file)
{
	u64 superblock = DTL_KERNEL(u64, mapping_host(file_mapping(file)) + DTL_OFFSET(inode, i_sb));

	return DTL_KERNEL(u64, superblock + DTL_OFFSET(super_block, s_magic)) == TMPFS_MAGIC;
}

#define NO_ROW 255

/*
 * The row of what the fault that is ending has done. The kernel does not say, but it follows from
 * whether the page was there, what is mapped, and whether a page was allocated.
 */
DTL_IMPORT(dtl_fault_outcome, u64 address, u64 major);
DTL_FUNCTION(dtl_fault_outcome, u64 address, u64 major)
{
	struct fault *fault = own_fault(0);
	u64 vma, file;

	if (!fault || !fault->under_way || fault->address != address)
		return NO_ROW;
	fault->under_way = 0;
	if (fault->code & FAULT_PRESENT)
		return fault->code & FAULT_WRITE && fault->new_pages && !major ? ROW_COW_FAULT : NO_ROW;
	if (!(vma = dtl_fault_vma(address)))
		return NO_ROW;
	if (!DTL_KERNEL(u64, vma + DTL_OFFSET(vm_area_struct, vm_ops)))
		return fault->new_pages && !major ? ROW_ZFOD : NO_ROW;
	if (fault->code & FAULT_WRITE && fault->new_pages && !(vma_flags(vma) & VM_SHARED))
		return ROW_COW_FAULT;
	if (major || !(file = DTL_KERNEL(u64, vma + DTL_OFFSET(vm_area_struct, vm_file))))
		return NO_ROW;
	return fault->new_pages && is_in_memory_alone(file) ? ROW_ZFOD : ROW_PGREC;
}

DTL_INLINE void tally_fault(u64 *context, struct enabling *probe, u64 amount)
{
	struct dtl_firing *f = probe ? begin_event(DTL_HOOK_TRACEPOINT) : NULL;

	if (!f)
		return;
	set_argument(f, 0, amount);
	offer(f, probe, VALUE_ADDRESS, address_of_step(context));
	finish_step(f, context, probe);
}

DTL_INLINE void end_fault(u64 *context, int major)
{
	struct fault *fault;
	u64 row;

	count_skipped_steps(context, major ? COUNTER_MAJOR_FAULTS : COUNTER_MINOR_FAULTS);
	if (!current_is_visible())
		return;
	tally_fault(context, PROBE(major ? ROW_MAJ_FAULT : ROW_AS_FAULT), 1);
	if (!DTL_CONST(follows_faults))
		return;
	row = dtl_fault_outcome(address_of_step(context), major);
	if (row != NO_ROW && (fault = own_fault(0)))
		tally_fault(context, PROBE(row), row == ROW_ZFOD ? fault->new_pages : 1);
}

DTL_PROGRAM(dtl_vminfo_minor, u64 *context)
{
	end_fault(context, 0);
	return 0;
}

DTL_PROGRAM(dtl_vminfo_major, u64 *context)
{
	end_fault(context, 1);
	return 0;
}

DTL_INLINE void begin_fault(u64 *context)
{
	struct fault *fault = own_fault(BPF_STORAGE_CREATE);

	if (!fault) {
		drop_firings(1);
		return;
	}
	fault->address = context[0];
	fault->code = context[2];
	fault->new_pages = 0;
	fault->under_way = 1;
}

/* To the processor, a page under PROT_NONE is absent. */
DTL_INLINE int breaks_protection(u64 address, u64 code)
{
	u64 vma;

	return code & FAULT_PRESENT || ((vma = dtl_fault_vma(address)) && !(vma_flags(vma) & VM_ACCESS));
}

DTL_PROGRAM(dtl_vminfo_user_fault, u64 *context)
{
	struct enabling *probe = PROBE(ROW_PROT_FAULT);
	struct dtl_firing *f;

	if (!current_is_visible())
		return 0;
	if (DTL_CONST(follows_faults))
		begin_fault(context);
	if (probe && breaks_protection(context[0], context[2]) && (f = begin_event(DTL_HOOK_TRACEPOINT))) {
		set_argument(f, 0, 1);
		offer(f, probe, VALUE_ADDRESS, context[0]);
		finish_in_thread(f, context, probe);
	}
	return 0;
}

/* In a system call that touches the process's memory. A probe's own reads are never served. */
DTL_PROGRAM(dtl_vminfo_kernel_fault, u64 *context)
{
	u64 task = bpf_get_current_task();

	if (!DTL_KERNEL(u32, task + DTL_OFFSET(task_struct, pagefault_disabled)) && dtl_visible(task))
		begin_fault(context);
	return 0;
}

DTL_PROGRAM(dtl_vminfo_allocate, u64 *context)
{
	struct fault *fault;

	if (context[0] && context[2] & GFP_MOVABLE && (fault = own_fault(0)))
		fault->new_pages = 1 << (context[1] & 31);
	return 0;
}

struct code_search {
	u64 root;
	u64 found;
};

/* The bits of a node's number, below the highest, are the turns that lead to it from the root. */
DTL_STATIC(dtl_code_search_step, u64 step, struct code_search *s)
{
	u64 node = s->root, number = step + 1;

#pragma unroll
	for (int level = 0; level < 4; level++) {
		if (number <= 1 || !node)
			break;
		node = DTL_KERNEL(u64, node + (number & 1 ? DTL_OFFSET(rb_node, rb_right) :
							    DTL_OFFSET(rb_node, rb_left)));
		number >>= 1;
	}
	if (!node || !(vma_flags(node - DTL_OFFSET(vm_area_struct, shared)) & VM_EXEC))
		return 0;
	s->found = 1;
	return 1;
}

/*
 * Whether a file is a running program, or is mapped as code. Its mappings are in a balanced tree, by
 * offset, and a good share of a library's are code. So the top of the tree is enough to find one.
 */
DTL_IMPORT(dtl_is_code, u64 mapping);
DTL_FUNCTION(dtl_is_code, u64 mapping)
{
	struct code_search search = {DTL_KERNEL(u64, mapping + DTL_OFFSET(address_space, i_mmap))};

	if (DTL_KERNEL(s32, mapping_host(mapping) + DTL_OFFSET(inode, i_writecount)) < 0)
		return 1;
	if (search.root)
		bpf_loop(TOP_MAPPINGS, DTL_CALLBACK(dtl_code_search_step), &search, 0);
	return search.found;
}

DTL_PROGRAM(dtl_vminfo_transfer, u64 *context)
{
	u64 bio = context[0], kind, pages;
	u32 row;
	int out;

	if (!current_is_visible() || in_stacked_driver())
		return 0;
	kind = dtl_bio_kind(bio);
	if (kind != BIO_CACHED && kind != BIO_SWAPPED)
		return 0;
	out = is_write(bio_flags(bio));
	if (kind == BIO_SWAPPED)
		row = out ? ROW_ANONPGOUT : ROW_ANONPGIN;
	else if (dtl_is_code(folio_mapping(dtl_bio_folio(bio))))
		row = out ? ROW_EXECPGOUT : ROW_EXECPGIN;
	else
		row = out ? ROW_FSPGOUT : ROW_FSPGIN;
	pages = (bio_bytes(bio) + DTL_CONST(page_bytes) - 1) / DTL_CONST(page_bytes);
	tally(context, PROBE(out ? ROW_PGOUT : ROW_PGIN), 1);
	tally(context, PROBE(out ? ROW_PGPGOUT : ROW_PGPGIN), pages);
	tally(context, PROBE(row), pages);
	return 0;
}

DTL_INLINE void tally_reclaimed(u64 *context)
{
	if (context[1])
		tally(context, PROBE(ROW_SCAN), context[1]);
	if (context[2])
		tally(context, PROBE(ROW_DFREE), context[2]);
}

/* A batch of the pages that were used longest ago, all of files or all anonymous. */
DTL_PROGRAM(dtl_vminfo_shrink, u64 *context)
{
	if (!current_is_visible())
		return 0;
	tally_reclaimed(context);
	if (context[2] && !(u32)context[5])
		tally(context, PROBE(ROW_ANONFREE), context[2]);
	return 0;
}

/* Since Linux 6.13: pages that were picked by their addresses, as with MADV_PAGEOUT. */
DTL_PROGRAM(dtl_vminfo_page_out, u64 *context)
{
	if (current_is_visible())
		tally_reclaimed(context);
	return 0;
}

DTL_INLINE u64 folio_pages(u64 folio)
{
	if (!(DTL_KERNEL(u64, folio + DTL_OFFSET(folio, flags)) >> DTL_CONST(page_head) & 1))
		return 1;
	if (DTL_OFFSET(folio, _folio_nr_pages) != DTL_MISSING)
		return DTL_KERNEL(u32, folio + DTL_OFFSET(folio, _folio_nr_pages));
	return 1ull << (DTL_KERNEL(u8, folio + DTL_OFFSET(folio, _flags_1)) & 63);
}

/* Pages also leave the cache when a file is cut short or deleted, but then not under PF_MEMALLOC. */
DTL_PROGRAM(dtl_vminfo_evict, u64 *context)
{
	u64 task = bpf_get_current_task(), folio = context[0];

	if (task_flags(task) & PF_MEMALLOC && dtl_visible(task))
		tally(context, PROBE(dtl_is_code(folio_mapping(folio)) ? ROW_EXECFREE : ROW_FSFREE),
		      folio_pages(folio));
	return 0;
}

DTL_PROGRAM(dtl_vminfo_kswapd, u64 *context)
{
	if (current_is_visible())
		tally(context, PROBE(ROW_PGRRUN), 1);
	return 0;
}
