/*
 * Aggregations. A row is a few words in a hash map, changed only by atomics, and all zeros at
 * first. Its key starts with the current epoch. printa(), clear() and trunc() close the epoch,
 * and the session takes a closed epoch's rows once the firings in flight have ended. So no row
 * is read while it can change, and no count is lost or seen twice.
 */
#ifndef DTL_AGGREGATE_H
#define DTL_AGGREGATE_H

#include "fire.h"
#include "record.h"

#define DTL_AGGREGATION_BITS 16
#define DTL_SIGN (1ull << 63)
#define DTL_EXTREME_TRIES 64
#define DTL_AVG_WORDS 3 /* the count, and a sum of 128 bits */
#define DTL_STDDEV_WORDS 5 /* and a sum of squares of 128 bits */

/* The epoch that a firing has closed for one aggregation. */
struct dtl_cut {
	u64 firing; /* the count of the firing's claim; stale in any later firing */
	u64 epoch;
};

DTL_INLINE u64 dtl_key_head(u64 aggregation, struct dtl_cut *cut)
{
	u64 epoch = DTL_SHARED(DTL_OUTPUT->cuts) + DTL_SHARED(DTL_OUTPUT->snapshots);

	cut->firing = 0;
	return epoch << DTL_AGGREGATION_BITS | aggregation;
}

DTL_INLINE u64 dtl_close_epoch(void)
{
	u64 cuts = __sync_fetch_and_add(&DTL_OUTPUT->cuts, 1);

	return cuts + DTL_SHARED(DTL_OUTPUT->snapshots);
}

/*
 * The epoch up to which an action sees an aggregation. In `printa(@); clear(@);` both get the same
 * one, or clear() would discard counts that printa() never showed. A firing takes a new epoch only
 * if it has itself added to the aggregation since.
 */
DTL_INLINE u64 dtl_cut(struct dtl_firing *f, struct dtl_cut *cut, u64 closed)
{
	u64 firing = *dtl_claim_of(f->slot);

	if (cut->firing != firing) {
		cut->firing = firing;
		cut->epoch = closed;
	}
	return cut->epoch;
}

/* The row for the key at that offset in the firing's memory, or NULL with the loss counted. */
DTL_INLINE u64 *dtl_find_row(struct dtl_firing *f, void *map, u64 offset)
{
	u64 *row;
	u8 *key;

	f = dtl_as_map_value(f);
	if (!f)
		return NULL;
	key = (u8 *)f->memory + offset;
	row = bpf_map_lookup_elem(map, key);
	if (row)
		return row;
	/* If another thread gets there first, its row will do. */
	bpf_map_update_elem(map, key, DTL_OUTPUT->blank_row, BPF_NOEXIST);
	row = bpf_map_lookup_elem(map, key);
	if (!row)
		dtl_drop(DTL_DROP_AGGREGATION);
	return row;
}

#ifdef DTL_SHARD
/* In a large script, a copy of that in every clause would be half of the compiler's work. */
DTL_IMPORT(dtl_shared_row, struct dtl_firing *f, void *map, u64 offset);
#if DTL_SHARD == 0
DTL_STATIC(dtl_shared_row, struct dtl_firing *f, void *map, u64 offset)
{
	return (u64)dtl_find_row(f, map, offset);
}
#endif
#define dtl_row(f, map, offset) ((u64 *)dtl_shared_row(f, map, offset))
#else
#define dtl_row dtl_find_row
#endif

/*
 * An aggregation with no keys and no buckets has one row in an epoch, which can lie in a slot and
 * need no hashing. While the slot is taken, by an epoch that the session has yet to drain or by
 * another aggregation, the row is in the hash map.
 */
struct dtl_slot {
	u64 taken; /* 1 + the head of the row's key; 0 when free, and the row is then all zeros */
	u64 row[7];
};

DTL_INLINE u64 *dtl_slot_row(struct dtl_firing *f, void *map, u64 offset, struct dtl_slot *slot)
{
	u64 ours = 1 + *(u64 *)((u8 *)f->memory + offset);
	u64 taken = DTL_SHARED(slot->taken) ?: __sync_val_compare_and_swap(&slot->taken, 0, ours);

	return !taken || taken == ours ? slot->row : dtl_row(f, map, offset);
}

DTL_INLINE void dtl_count(u64 *row)
{
	__sync_fetch_and_add(row, 1);
}

DTL_INLINE void dtl_sum(u64 *row, u64 value)
{
	__sync_fetch_and_add(row, value);
}

/* An exchange fails only when another thread has raised the row, so few tries are needed. */
DTL_INLINE void dtl_raise_to(u64 *row, u64 rank)
{
#pragma nounroll
	for (u64 tries = 0; tries < DTL_EXTREME_TRIES; tries++) {
		u64 seen = DTL_SHARED(*row);

		if (seen >= rank || __sync_val_compare_and_swap(row, seen, rank) == seen)
			return;
	}
	dtl_drop(DTL_DROP_AGGREGATION);
}

/*
 * A new row is all zeros. So max and min map each value to an unsigned number that is greater the
 * better the value is, and 0 for the worst; dtl/collect/draining.py maps it back.
 */
DTL_INLINE void dtl_max(u64 *row, u64 value)
{
	dtl_raise_to(row, value ^ DTL_SIGN);
}

DTL_INLINE void dtl_min(u64 *row, u64 value)
{
	dtl_raise_to(row, ~value ^ DTL_SIGN);
}

DTL_INLINE u64 dtl_magnitude(u64 value)
{
	u64 sign = (s64)value >> 63;

	return (value ^ sign) - sign;
}

DTL_INLINE u64 dtl_with_sign_of(u64 magnitude, u64 value)
{
	u64 sign = (s64)value >> 63;

	return (magnitude ^ sign) - sign;
}

/* Adds to a number of 128 bits. A sum of timestamps would overflow 64 at once. */
DTL_INLINE void dtl_add_wide(u64 *sum, u64 low, u64 high)
{
	high += __sync_fetch_and_add(&sum[0], low) + low < low;
	if (high)
		__sync_fetch_and_add(&sum[1], high);
}

DTL_INLINE void dtl_avg(u64 *row, u64 value)
{
	dtl_count(row);
	dtl_add_wide(row + 1, value, (s64)value >> 63);
}

DTL_INLINE void dtl_stddev(u64 *row, u64 value)
{
	u64 size = dtl_magnitude(value), high = size >> 32, low = (u32)size;
	u64 cross = high * low, square = low * low + (cross << 33);

	dtl_avg(row, value);
	dtl_add_wide(row + 3, square, high * high + (cross >> 31) + (square < low * low));
}

/* The marks of buckets, as in dtl/abi/scales.py. */

DTL_INLINE u64 dtl_quantize_mark(u64 value)
{
	u64 bits = dtl_magnitude(value);

	bits -= bits >> 63; /* the most negative value shares the bucket above it */
	bits |= bits >> 1;
	bits |= bits >> 2;
	bits |= bits >> 4;
	bits |= bits >> 8;
	bits |= bits >> 16;
	bits |= bits >> 32;
	return dtl_with_sign_of(bits - (bits >> 1), value);
}

DTL_INLINE u64 dtl_lquantize_mark(s64 value, s64 base, s64 limit, u64 step)
{
	if (value < base)
		return base - 1;
	return value >= limit ? limit : value - (u64)(value - base) % step;
}

DTL_INLINE u64 dtl_llquantize_mark(u64 value, u64 factor, u64 floor, u64 ceiling, u64 steps)
{
	u64 size = dtl_magnitude(value), start = floor, width;

	if (size < floor)
		return 0;
	if (size >= ceiling)
		return dtl_with_sign_of(ceiling, value);
	/* Without a branch, so that the verifier follows one path and not one for each magnitude. */
#pragma nounroll
	for (u64 power = floor * factor; power < ceiling; power *= factor) {
		u64 reached = (power - 1 - size) >> 63; /* not a mask, at which newer ones branch */

		DTL_OPAQUE(reached);
		start += (power - start) * reached;
	}
	width = start * factor / steps ?: 1;
	size -= size % width;
	return dtl_with_sign_of(size > start ? size : start, value);
}

#endif
