/*
 * The life of a speculation. Any thread may write to it while another closes it, and none can
 * wait. So `state` has a reference count of the threads that are inside it, the visitors, and the
 * last to leave a closed speculation commits or discards it.
 */
#include "speculate.h"

#define ACTIVE (1ull << 63)
#define ENDING (1ull << 60)
#define CLOSED (DTL_COMMITTED | DTL_DISCARDED)
#define VISITORS (ENDING - 1)

struct speculation {
	u64 state;
	u64 asked; /* bytes, those that did not fit included */
	u64 filled;
	u64 records;
};

DTL_INLINE struct speculation *find(u64 id)
{
	u32 index = id - 1;

	if (id - 1 >= DTL_CONST(speculations))
		return NULL;
	return bpf_map_lookup_elem(DTL_MAP(speculations), &index);
}

/* A buffer starts with room for the header that makes all of it one record. */
DTL_INLINE u64 buffer_of(u64 id)
{
	return (id - 1) * (sizeof(struct dtl_header) + DTL_CONST(specsize));
}

DTL_STATIC(dtl_speculation_try, u64 index, u64 *found)
{
	struct speculation *it = find(index + 1);

	if (!it || DTL_SHARED(it->state) || __sync_val_compare_and_swap(&it->state, 0, ACTIVE))
		return 0;
	*found = index + 1;
	return 1;
}

/* The lowest of that many ids that is free, or 0. */
DTL_FUNCTION(dtl_speculation_new, u64 count)
{
	u64 found = 0;

	bpf_loop(count, DTL_CALLBACK(dtl_speculation_try), &found, 0);
	if (!found)
		dtl_drop(DTL_DROP_SPECULATION);
	return found;
}

DTL_FUNCTION(dtl_speculation_leave, u64 id)
{
	struct speculation *it = find(id);
	struct dtl_header *buffer;
	u64 state, filled;

	if (!it)
		return 0;
	state = __sync_fetch_and_add(&it->state, -1) - 1;
	if (!(state & CLOSED) || state & (VISITORS | ENDING))
		return 0;
	if (__sync_val_compare_and_swap(&it->state, state, state | ENDING) != state)
		return 0;
	buffer = (void *)dtl_speculation_bytes(buffer_of(id));
	filled = it->filled;
	if (state & DTL_COMMITTED && buffer && filled && filled <= DTL_CONST(specsize)) {
		buffer->layout = DTL_COMMIT_RECORD;
		dtl_ring_send(buffer, sizeof(*buffer) + filled, it->records);
	}
	it->asked = it->filled = it->records = 0;
	/* Other threads may have raised the count meanwhile, so subtract the flags; do not store 0. */
	return __sync_fetch_and_add(&it->state, -(state | ENDING));
}

/* Counts a visitor, who must leave again. True if the speculation is open. */
DTL_INLINE int visit(struct speculation *it)
{
	return (__sync_fetch_and_add(&it->state, 1) & ~VISITORS) == ACTIVE;
}

/* Where to write. Unless that is DTL_NO_ROOM, the caller is a visitor. */
DTL_FUNCTION(dtl_speculation_reserve, u64 id, u64 size)
{
	struct speculation *it = find(id);

	if (!it)
		return DTL_NO_ROOM;
	if (visit(it)) {
		u64 start = __sync_fetch_and_add(&it->asked, size);

		if (start + size <= DTL_CONST(specsize)) {
			__sync_fetch_and_add(&it->filled, size);
			__sync_fetch_and_add(&it->records, 1);
			return buffer_of(id) + sizeof(struct dtl_header) + start;
		}
		dtl_drop(DTL_DROP_SPECULATIVE);
	}
	dtl_speculation_leave(id);
	return DTL_NO_ROOM;
}

DTL_FUNCTION(dtl_speculation_close, u64 id, u64 verdict)
{
	struct speculation *it = find(id);

	if (!it)
		return 0;
	if (visit(it))
		__sync_fetch_and_or(&it->state, verdict);
	return dtl_speculation_leave(id);
}
