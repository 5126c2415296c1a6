/*
 * What print() copies of a value that has strings, vectors and the like: the value, and what its
 * pointers lead to.
 *
 * The copy is a word with its own size, and then blocks. The first block is the value. Each later
 * one names the pointer that led to it, so Python needs only the type to read them.
 */
#ifndef DTL_CAPTURE_LAYOUT_H
#define DTL_CAPTURE_LAYOUT_H

#include "dtl.h"

/* The elements follow, padded to whole words. */
struct dtl_block {
	u64 address; /* in the target */
	u32 origin; /* where the pointer lies, from the start of the copy */
	u32 size;
	u32 stride;
	s16 skip; /* that of the link; one pointer can lead to several blocks */
	u16 plan; /* the first link of each element */
	u32 depth;
	u32 failed; /* the address could not be read, and the size is 0 */
};

enum dtl_link_kind {
	DTL_LINK_END, /* of a plan. Link 0 is one, so plan 0 follows nothing */
	DTL_LINK_JUMP, /* over `next` links */
	DTL_LINK_TEST, /* the same, unless the bits at `at` are `value` */
	DTL_LINK_FIXED, /* `at` points to `most` elements */
	DTL_LINK_COUNTED, /* their number is at the offset `value` */
	DTL_LINK_BOUNDED, /* the address past the last is there */
	DTL_LINK_NAME, /* `at` has a distance of 32 bits from the start of Go's types */
	DTL_LINK_BASE, /* `at` points to a vtable, which at `skip` has the distance to a base class */
};

/* One step of the plan for a type. */
struct dtl_link {
	u8 kind;
	u8 shift;
	u8 spare_bits; /* of 64, above those that are tested */
	u8 depth; /* what following it adds */
	u16 next; /* the plan for the elements */
	u16 stride;
	u32 at;
	s16 skip; /* added to the pointer */
	u16 most;
	u64 value;
};

#endif
