/*
 * Whose self-> variables a firing sees: the running goroutine's, or else the thread's.
 *
 * Go never frees a `g`, and gives a dead goroutine's to a later one. So a block of variables is
 * kept under the address of the `g`, and is stamped with the id of the goroutine that it is for.
 */
#ifndef DTL_SELF_H
#define DTL_SELF_H

#include "script.h"

/* A row of go_processes, by pid. dtl/live/goroutines.py writes it. */
struct dtl_go_process {
	u64 serial; /* for struct dtl_owner, with room for a count of execs in DTL_EXEC_BITS */
	u64 code_bytes; /* of the program, by which an exec of another is noticed */
	u64 tls_offset; /* of the current g from the thread pointer; 0 if it is not known yet */
	u64 tls_slot; /* or else the address at which the loader puts that offset */
	u64 g_m, g_goid, g_startpc, m_curg; /* offsets of members */
};

#define DTL_EXEC_BITS 8

/* What f->goroutine_state says, once it is not 0. */
#define DTL_LOOKED 1
#define DTL_HAS_GOID 2 /* f->goroutine is the running one */
#define DTL_HAS_SELF 4 /* f->goroutine owns the variables */

/* The key of a goroutine's block is the part of struct dtl_owner that comes before the goid. */
#define DTL_BLOCK_KEY_BYTES 16

/* In self_support.h. */
DTL_IMPORT(dtl_find_goroutine, struct dtl_firing *f);
DTL_IMPORT(dtl_find_owner, struct dtl_firing *f, u64 follows_goroutines, u64 create);

/* The constant is 0 where no Go program can be met, and the verifier then drops the rest. */
DTL_INLINE u64 dtl_goroutine_state(struct dtl_firing *f)
{
	return DTL_CONST(meets_go) ? dtl_find_goroutine(f) : 0;
}

/* The running thread's block of variables. The kernel frees it with the thread. */
DTL_INLINE u8 *dtl_thread(void *map, u64 create)
{
	return bpf_task_storage_get(map, bpf_get_current_task_btf(), NULL, create);
}

/*
 * Gives 0 if the variables are the thread's. Otherwise the goroutine's block, if there is one, now
 * holds nothing of an earlier goroutine's. The stamp follows its `size` bytes of variables.
 */
DTL_INLINE u64 dtl_prepare_block(struct dtl_firing *f, void *map, u64 size, u64 create)
{
	u8 *block;

	if (!(dtl_goroutine_state(f) & DTL_HAS_SELF) || !(f = dtl_as_map_value(f)))
		return 0;
	block = create ? dtl_element(map, &f->goroutine) : bpf_map_lookup_elem(map, &f->goroutine);
	if (block && *(u64 *)(block + size) != f->goroutine.goid) {
		dtl_zero(block, size);
		*(u64 *)(block + size) = f->goroutine.goid;
	}
	return 1;
}

/* Puts the owner into an array's key. Its first word is 0 if the thread has no number. */
DTL_INLINE void dtl_write_owner(struct dtl_firing *f, void *key, u64 follows_goroutines, u64 create)
{
	dtl_find_owner(f, follows_goroutines, create);
	dtl_copy(key, &f->owner, sizeof(f->owner));
}

#endif
