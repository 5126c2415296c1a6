/* Turns a firing into that of the ERROR probe, and back. */
#ifndef DTL_ERROR_H
#define DTL_ERROR_H

#include "script.h"

/* The arguments are those of DTrace's ERROR. */
DTL_INLINE void dtl_enter_error(struct dtl_firing *f, u64 fault, u64 epid)
{
	DTL_SCRIPT->interrupted = (u64)f->bad_args << 32 | f->probe;
	dtl_copy(DTL_SCRIPT->interrupted_args, f->arg, sizeof(f->arg));
	dtl_zero(f->arg, sizeof(f->arg));
	f->arg[1] = epid;
	f->arg[2] = DTL_SCRIPT->fault_action;
	f->arg[3] = -1;
	f->arg[4] = fault & 0xff;
	f->arg[5] = DTL_SCRIPT->fault_value;
	f->bad_args = 0;
	f->probe = DTL_CONST(error_probe);
}

DTL_INLINE void dtl_leave_error(struct dtl_firing *f)
{
	DTL_FORGET(); /* or the addresses that dtl_enter_error used would wait on the stack */
	dtl_copy(f->arg, DTL_SCRIPT->interrupted_args, sizeof(f->arg));
	f->bad_args = DTL_SCRIPT->interrupted >> 32;
	f->probe = DTL_SCRIPT->interrupted;
}

#endif
