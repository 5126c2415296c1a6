/* Follows the links of a value's type, nearest first, until the depth or the room is used up. */
#ifndef DTL_CAPTURE_H
#define DTL_CAPTURE_H

#include "capture_layout.h"
#include "script.h"

/* All but the last three are offsets in the firing's memory. */
struct dtl_capturing {
	u64 copy;
	u64 links;
	u64 limit;
	u64 end; /* of the blocks so far */
	u64 block; /* whose pointers are being followed */
	u64 element;
	u64 link;
	u64 deepest;
	u64 go_types;
};

/* No routine for strings runs meanwhile, so their memory is free. */
#define DTL_CAPTURING ((struct dtl_capturing *)DTL_SCRIPT->digits)
_Static_assert(sizeof(struct dtl_capturing) <= sizeof(((struct dtl_script *)0)->digits), "");

/* The caller has filled the first block, and set the first three members and the last two. */
DTL_IMPORT(dtl_capture, struct dtl_firing *f);

#endif
