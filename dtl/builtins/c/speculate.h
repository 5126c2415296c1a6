/*
 * Speculations. Each has a buffer, in which records wait for commit() or discard().
 * speculate_support.h has the rules of its life.
 */
#ifndef DTL_SPECULATE_H
#define DTL_SPECULATE_H

#include "record.h"

#define DTL_COMMITTED (1ull << 62)
#define DTL_DISCARDED (1ull << 61)
#define DTL_NO_ROOM ((u64)-1)

DTL_IMPORT(dtl_speculation_new, u64 count);
DTL_IMPORT(dtl_speculation_reserve, u64 id, u64 size);
DTL_IMPORT(dtl_speculation_leave, u64 id);
DTL_IMPORT(dtl_speculation_close, u64 id, u64 verdict);

/* All the buffers, end to end, and then room for one more record to satisfy the verifier. */
DTL_INLINE u8 *dtl_speculation_bytes(u64 offset)
{
	u32 only = 0;
	u8 *all = bpf_map_lookup_elem(DTL_MAP(speculated), &only);

	if (!all || offset >= DTL_CONST(speculated_bytes))
		return NULL;
	DTL_OPAQUE(offset); /* keeps the addition after the check, as Linux 6.1 demands */
	return all + offset;
}

/* In a buffer, each record follows a word that holds its size. */
DTL_INLINE void dtl_speculate(u64 id, void *record, u64 size)
{
	u64 offset = dtl_speculation_reserve(id, size + 8);
	u8 *place = dtl_speculation_bytes(offset);

	if (!place)
		return;
	*(u64 *)place = size;
	bpf_probe_read_kernel(place + 8, size, (u64)record);
	dtl_speculation_leave(id);
}

#endif
