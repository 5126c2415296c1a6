/*
 * Finds the kernel's own record of a mapping.
 *
 * bpf_find_vma fails whenever another thread holds the mapping lock, and works once per
 * interrupt. So this reads the maple tree of mappings without a lock, and checks what it finds.
 */
#ifndef DTL_VMA_H
#define DTL_VMA_H

#include "dtl.h"
#include "walk_words.h"

#define MODULE_VDSO 1
#define MODULE_UNKNOWN ((1 << (WORD_BITS - WORD_MODULE_SHIFT)) - 1) /* ids have run out */

#define END_SLOTS 32 /* more than there are reasons for a walk to end */
#define WANTED_SLOTS 16

/* What the unwinder counts; dtl/collect/stacks.py reads it. */
struct walk_totals {
	u64 modules, stacks, snapshot_chunks, drops;
	u64 freed_stacks, freed_snapshot_chunks; /* Python counts these, and the next */
	u64 placements; /* and the times that it has retired ids; see mapping_keys.h */
	u64 runtimes_passed; /* bit n: a walk for machine frames has been through runtime n */
	u64 ends[END_SLOTS];
	u64 wanted[WANTED_SLOTS]; /* the keys of trees that walks have missed; Python clears them */
};

#define WALK_TOTALS ((struct walk_totals *)DTL_DATA(walk_totals))

/*
 * From the kernel's maple_tree.h. A node is aligned to its size, and a pointer to it carries its
 * kind in bits 3 to 6. It holds its parent, its pivots, and then one more slot than pivots.
 */
#define MAPLE_NODE_BYTES 256ull
#define MAPLE_KIND(entry) ((entry) >> 3 & 15)
#define MAPLE_PIVOTS 15
#define MAPLE_GAP_PIVOTS 9
#define MAPLE_STEPS 32 /* several attempts at a tree of a few levels */
enum { MAPLE_LEAF = 1, MAPLE_RANGE, MAPLE_GAP_RANGE };

struct vma_search {
	u64 mm, address;
	u64 node; /* 0 to start from the root */
	u64 first, last; /* the addresses that the node, and in the end the result, covers */
	u64 vma; /* the result; 0 for a hole */
	u64 found;
	u64 parent, pivots[MAPLE_PIVOTS]; /* a copy of the start of the node at hand */
};

/* Goes down one level. A tree that is being changed sends the search back to the root. */
DTL_INLINE u64 vma_search_step(struct vma_search *s)
{
	u64 entry = s->node, node, kind, pivots, slot, first = s->first;

	s->node = 0;
	if (!entry) {
		entry = DTL_KERNEL(u64, s->mm + DTL_OFFSET(mm_struct, mm_mt) +
						DTL_OFFSET(maple_tree, ma_root));
		first = 0;
		s->last = -1;
	}
	node = entry & -MAPLE_NODE_BYTES;
	kind = MAPLE_KIND(entry);
	if (bpf_probe_read_kernel(&s->parent, 8 + sizeof(s->pivots), node))
		return 0;
	if ((s->parent & -MAPLE_NODE_BYTES) == node) /* the mark of a node that has been replaced */
		return 0;
	pivots = kind == MAPLE_GAP_RANGE ? MAPLE_GAP_PIVOTS : MAPLE_PIVOTS;
	for (slot = 0; slot < MAPLE_PIVOTS && slot < pivots; slot++) {
		u64 pivot = s->pivots[slot];

		if (!pivot)
			break;
		if (pivot >= s->address) {
			s->last = pivot;
			break;
		}
		first = pivot + 1;
	}
	s->first = first;
	entry = DTL_KERNEL(u64, node + 8 * (1 + pivots + slot));
	if (kind != MAPLE_LEAF) {
		s->node = entry;
		return 0;
	}
	if (entry && (DTL_KERNEL(u64, entry + DTL_OFFSET(vm_area_struct, vm_mm)) != s->mm ||
		      DTL_KERNEL(u64, entry + DTL_OFFSET(vm_area_struct, vm_start)) != s->first ||
		      DTL_KERNEL(u64, entry + DTL_OFFSET(vm_area_struct, vm_end)) != s->last + 1))
		return 0;
	s->vma = entry;
	s->found = 1;
	return 1;
}

DTL_INLINE void vma_search_begin(struct vma_search *s, u64 mm, u64 address)
{
	s->mm = mm;
	s->address = address;
	s->node = s->vma = s->found = 0;
}

#endif
