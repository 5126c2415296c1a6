/*
 * The address of a target's thread-local variable. dtl/providers/pid/thread_locals.py finds the
 * way to it. A library's place is read at each hit from its own GOT, as its own code does, since
 * the loader has yet to choose that place when the library's probes are set.
 */
#include "firing.h"

enum tls_way {
	TLS_NONE,
	TLS_FIXED, /* the offset is from the thread pointer */
	TLS_INITIAL_EXEC, /* the slot has some variable's distance from the thread pointer */
	TLS_DYNAMIC, /* the slot has the module's index in the thread's vector of blocks */
	TLS_DESCRIPTOR, /* the word after the slot has such a distance, or leads to an index */
};

/* `how` has the way, this flag, and above that the offset of the variable that the slot is for. */
#define TLS_MUSL 0x80
#define TLS_ANCHOR_SHIFT 8

#define FARTHEST_STATIC (4 << 20) /* the heap starts no lower */
#define UNALLOCATED ((u64)-1)
#define SLOT_LISTS 4

DTL_INLINE u64 word_at(u64 address)
{
	u64 word;

	DTL_READ_USER(&word, sizeof(word), address); /* a read that fails leaves zeros */
	return word;
}

DTL_IMPORT(dtl_tls_generation, u64 slots, u64 index);
DTL_IMPORT(dtl_tls_block, u64 pointer, u64 index, u64 is_musl, u64 slots);

/* When glibc gave a module its index; 0 if that is not known. `slots` points to the first list. */
DTL_FUNCTION(dtl_tls_generation, u64 slots, u64 index)
{
	u64 list = word_at(slots); /* its length, the next list, and a generation and a map for each */

#pragma unroll
	for (int n = 0; n < SLOT_LISTS; n++) {
		u64 length = word_at(list);

		if (index < length)
			return word_at(list + 16 + 16 * index);
		index -= length;
		list = word_at(list + 8);
	}
	return 0;
}

/* A module's block in this thread, or 0. */
DTL_FUNCTION(dtl_tls_block, u64 pointer, u64 index, u64 is_musl, u64 slots)
{
#ifdef DTL_AARCH64
	u64 vector = word_at(is_musl ? pointer - 8 : pointer), block;
#else
	u64 vector = word_at(pointer + 8), block;
#endif

	if (!index || index > word_at(is_musl ? vector : vector - 16))
		return 0;
	if (is_musl)
		return word_at(vector + 8 * index);
	/* glibc updates a vector lazily, so an old one can still have the block of an unloaded module. */
	if (slots && dtl_tls_generation(slots, index) > word_at(vector))
		return 0;
	block = word_at(vector + 16 * index);
	return block == UNALLOCATED ? 0 : block;
}

/* 0 if the running thread has no copy. */
DTL_FUNCTION(dtl_thread_local, u64 how, u64 slot, u64 offset, u64 slots)
{
	u64 way = how & (TLS_MUSL - 1), anchor = how >> TLS_ANCHOR_SHIFT;
	u64 pointer = dtl_thread_pointer(bpf_get_current_task()), found;

	if (!pointer || way == TLS_NONE)
		return 0;
	if (way == TLS_FIXED)
		return pointer + offset;
	if (!(found = word_at(way == TLS_DESCRIPTOR ? slot + 8 : slot)))
		return 0;
	if (way == TLS_INITIAL_EXEC || (way == TLS_DESCRIPTOR && (s64)found < FARTHEST_STATIC))
		return pointer + found - anchor + offset;
	if (way == TLS_DESCRIPTOR)
		found = word_at(found + 8) == anchor ? word_at(found) : 0;
	found = dtl_tls_block(pointer, found, how & TLS_MUSL, slots);
	return found ? found + offset : 0;
}
